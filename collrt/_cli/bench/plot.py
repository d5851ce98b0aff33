"""The report as a picture: one panel per operation, one row per rank count and dtype."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from .report import Report, Row, mean_lead, ranks_text, size_text

COLUMNS = 4
TICKS = 5
SUBJECT_COLOUR = "#D55E00"
PEER_COLOURS = ("#0072B2", "#009E73", "#56B4E9", "#8064A2", "#CC79A7", "#E69F00", "#000000")
TITLES = {"openmpi": "Open MPI", "mpich": "MPICH", "intelmpi": "Intel MPI", "gloo": "Gloo", "mpi": "MPI"}


def _colours(report: Report) -> dict[str, str]:
    return {report["subject"]: SUBJECT_COLOUR, **dict(zip(report["peers"], PEER_COLOURS, strict=False))}


def _time_text(microseconds: float, _position: object = None) -> str:
    for unit, scale in (("s", 1e6), ("ms", 1e3)):
        if microseconds >= scale:
            return f"{microseconds / scale:.3g} {unit}"
    return f"{microseconds:.3g} µs"


def _curves(axes: Any, report: Report, rows: list[Row]) -> None:
    def curve(costs: list[float | None], **style: Any) -> None:
        if points := [(row["bytes"], cost) for row, cost in zip(rows, costs, strict=True) if cost]:
            axes.plot(*zip(*points, strict=True), **style)

    for label, colour in _colours(report).items():
        style = {"lw": 2.6, "ms": 5, "zorder": 3} if label == report["subject"] else {"lw": 1.3, "ms": 3}
        costs = [row["microseconds"].get(label) for row in rows]
        curve(costs, label=TITLES.get(label, label), color=colour, marker="o", **style)
    curve([row["copy_microseconds"] for row in rows], label="memory copy", color="0.5", linestyle=":")
    axes.set(xscale="log", yscale="log")
    ticks = [row["bytes"] for row in rows][:: -(-len(rows) // TICKS)]
    axes.set_xticks(ticks, map(size_text, ticks), fontsize=9)
    axes.yaxis.set_major_formatter(_time_text)
    low, high = axes.get_ylim()
    if high < 10 * low:  # or no power of ten, and so no label, might fall on the axis
        axes.set_ylim(low / 3.2, high * 3.2)
    axes.minorticks_off()
    axes.grid(color="0.92")


def _bars(axes: Any, report: Report, row: Row) -> None:
    costs, colours = row["microseconds"], _colours(report)
    names = [TITLES.get(label, label) for label in costs]
    bars = axes.bar(names, list(costs.values()), color=[colours[label] for label in costs])
    axes.bar_label(bars, map(_time_text, costs.values()), fontsize=9)
    axes.tick_params(axis="x", labelsize=8)
    axes.set_yticks([])
    axes.margins(y=0.25)


def draw(report: Report, path: Path) -> None:
    groups: dict[tuple[int, str], dict[str, list[Row]]] = {}
    for row in report["cases"]:
        groups.setdefault((row["ranks"], row["dtype"]), {}).setdefault(row["op"], []).append(row)
    most = max(map(len, groups.values()))
    columns, lines = min(COLUMNS, most), -(-most // COLUMNS)
    inches = max(7, 3.3 * columns), 3 * lines * len(groups) + 1
    figure = Figure(figsize=inches, layout=ConstrainedLayoutEngine(h_pad=0.1))
    legend = {}
    for group, ((ranks, dtype), panels) in enumerate(groups.items()):
        for index, (op, rows) in enumerate(panels.items()):
            axes = figure.add_subplot(lines * len(groups), columns, group * lines * columns + index + 1)
            if op == "barrier" or (len(rows) == 1 and not dtype):
                _bars(axes, report, rows[0])
            else:
                _curves(axes, report, rows)
            axes.set_title(op, fontsize=11, fontweight="bold")
            axes.spines[["top", "right"]].set_visible(False)
            if index % columns == 0:
                axes.set_ylabel(f"{ranks_text(ranks)}, {dtype}".rstrip(", "), fontsize=11)
            if lead := mean_lead(rows):
                text = f"lead {lead:.1f}\N{MULTIPLICATION SIGN}"
                axes.annotate(text, (0.04, 0.96), xycoords=axes, va="top", c=SUBJECT_COLOUR, weight="bold")
            legend.update({line.get_label(): line for line in axes.get_lines()})
    machine = report["machine"]
    title = f"Time per call, lower is better ({machine['cpu']}, {machine['cores']} cores)"
    if report["summary"]:
        title += f"\nLead: the fastest peer's time over that of {report['subject']}, as a geometric mean"
    figure.suptitle(title, fontsize=11)
    if legend:
        figure.legend(legend.values(), map(str, legend), loc="outside lower center", ncols=6, frameon=False)
    figure.savefig(path, dpi=130)

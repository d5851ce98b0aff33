"""From single measurements to the report: medians, leads, and the table that shows them."""

import os
import platform
import re
import statistics
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Report = dict[str, Any]  # exactly what --json writes
Row = dict[str, Any]


def size_text(size: int) -> str:
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size and size % (1 << shift) == 0:
            return f"{size >> shift} {unit}"
    return f"{size} B"


def ranks_text(ranks: int) -> str:
    return f"{ranks} rank{'s' * (ranks != 1)}"


def _machine() -> dict[str, Any]:
    found = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    cpu = found[1] if found else platform.machine()
    cores = len(os.sched_getaffinity(0))
    return {"cpu": cpu, "cores": cores, "kernel": platform.release(), "python": platform.python_version()}


def mean_lead(rows: Iterable[Row]) -> float | None:
    leads = [row["lead"] for row in rows if row["lead"]]
    return statistics.geometric_mean(leads) if leads else None


class Measurements:
    def __init__(self, subject: str, peers: list[str], reduction: str) -> None:
        self.subject, self.peers, self.reduction = subject, peers, reduction
        self.times: dict[tuple[int, str, str, int], dict[str, list[float]]] = defaultdict(dict)
        self.bus_bytes: dict[tuple[int, str, str, int], float] = {}
        self.versions: dict[str, str] = {}
        self.notes: list[str] = []

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def add(self, label: str, ranks: int, result: dict[str, Any]) -> None:
        self.versions[label] = result["version"]
        key = (ranks, result["op"], result["dtype"], result["bytes"])
        times = self.times[key]
        if "unsupported" in result:
            self.note(f"{label} cannot run {result['op']} on {result['dtype']}: {result['unsupported']}")
        else:
            times.setdefault(label, []).append(result["microseconds"])
            self.bus_bytes[key] = result["bus_bytes"]

    def _row(self, key: tuple[int, str, str, int]) -> Row:
        ranks, op, dtype, size = key
        medians = {label: statistics.median(times) for label, times in self.times[key].items()}
        rivals = [medians[peer] for peer in self.peers if peer in medians]
        copies = self.times.get((ranks, "copy", dtype, size), {}).get(self.subject)
        return {
            "ranks": ranks,
            "op": op,
            "dtype": dtype,
            "bytes": size,
            "microseconds": medians,
            "rounds": self.times[key],
            "bus_gb_per_s": {label: self.bus_bytes[key] / cost / 1e3 for label, cost in medians.items()},
            "copy_microseconds": statistics.median(copies) if copies else None,
            "lead": min(rivals) / medians[self.subject] if rivals and self.subject in medians else None,
        }

    def report(self) -> Report:
        rows = [self._row(key) for key in self.times if key[1] != "copy"]
        summary = []
        for ranks in dict.fromkeys(row["ranks"] for row in rows):
            if judged := [row for row in rows if row["ranks"] == ranks and row["lead"]]:
                worst = min(row["lead"] for row in judged)
                summary.append({"ranks": ranks, "mean_lead": mean_lead(judged), "worst_lead": worst})
        return {
            "machine": _machine(),
            "subject": self.subject,
            "peers": self.peers,
            "versions": self.versions,
            "reduction": self.reduction,
            "cases": rows,
            "summary": summary,
            "notes": self.notes,
        }


def _cells(report: Report, row: Row) -> list[str]:
    subject, peers, costs = report["subject"], report["peers"], row["microseconds"]
    figures = [costs.get(subject), row["bus_gb_per_s"].get(subject), row["copy_microseconds"]]
    if peers:
        figures += [*map(costs.get, peers), row["lead"]]
    case = [row["op"], row["dtype"], size_text(row["bytes"])]
    return case + [f"{figure:.2f}" if figure else "-" for figure in figures]


def table(report: Report) -> str:
    subject, peers = report["subject"], report["peers"]
    header = ["op", "dtype", "size", subject, "bus GB/s", "copy", *([*peers, "lead"] if peers else [])]
    summaries = {entry["ranks"]: entry for entry in report["summary"]}
    blocks, legend = [], f"; lead = fastest peer / {subject}" if peers else ""
    for ranks in dict.fromkeys(row["ranks"] for row in report["cases"]):
        grid = [header, *(_cells(report, row) for row in report["cases"] if row["ranks"] == ranks)]
        if not grid[1][1]:  # a suite's programs have no dtype, bandwidth or copy
            grid = [[cells[0], *cells[2:4], *cells[6:]] for cells in grid]
        widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
        lines = [f"{ranks_text(ranks)}, microseconds a call{legend}"]
        for cells in grid:
            lines.append("  ".join((c.ljust if i < 2 else c.rjust)(widths[i]) for i, c in enumerate(cells)))
        if entry := summaries.get(ranks):
            mean, worst = entry["mean_lead"], entry["worst_lead"]
            lines.append(f"{ranks_text(ranks)}: geometric mean lead {mean:.2f}, worst case {worst:.2f}")
        blocks.append("\n".join(lines))
    if report["notes"]:
        blocks.append("\n".join(f"note: {note}" for note in report["notes"]))
    return "\n\n".join(blocks)

"""A layout drawn as text."""

import itertools
from collections import defaultdict

from .._ndarray.arguments import Shape
from ._layout import Layout
from ._mesh import everyone


def draw(layout: Layout, shape: Shape) -> str:
    """A grid of the last two axes for each block of the axes before them."""
    holders = defaultdict(list)
    for rank in everyone(layout.mesh):
        holders[layout.pieces(rank)].append(str(rank))
    spans = [
        [f"{start}:{stop}" for start, stop in itertools.pairwise(layout.edges(axis, length))]
        for axis, length in enumerate(shape)
    ]
    missing = max(0, 2 - len(shape))
    *leading, rows, columns = [[""]] * missing + spans
    lines = []
    for block in itertools.product(*(range(len(along)) for along in leading)):
        if block:
            lines.append(f"[{', '.join(along[i] for along, i in zip(leading, block, strict=True))}, :, :]")
        cells = [
            [",".join(holders[(*block, row, column)[missing:]]) for column in range(len(columns))]
            for row in range(len(rows))
        ]
        lines += _grid(rows, columns, cells)
    if layout.partial:
        names = ", ".join(layout.mesh.axis_names[axis] for axis in layout.partial)
        lines.append(f"partial {layout.op} over {names}")
    return "\n".join(lines)


def _grid(rows: list[str], columns: list[str], cells: list[list[str]]) -> list[str]:
    margin = max(map(len, rows))
    width = max(map(len, itertools.chain(columns, *cells))) + 2

    def line(label: str, texts: list[str], bar: str) -> str:
        inside = bar.join(text.center(width) for text in texts)
        return f"{label:>{margin}} {bar}{inside}{bar}".rstrip()

    rule = line("", ["-" * width] * len(columns), "+")
    lines = [line("", columns, " "), rule] if any(columns) else [rule]
    for label, texts in zip(rows, cells, strict=True):
        lines += [line(label, texts, "|"), rule]
    return lines

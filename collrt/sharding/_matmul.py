"""The matrix product.

Each mesh axis is given to one index of the product (a batch axis, the rows, the contraction or the columns),
the left operand choosing first. The operands move to match, and each rank multiplies its pieces. A mesh axis
on the contraction leaves a partial sum, so the caller can choose between all-reduce and reduce-scatter.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ._arguments import Shape, as_array
from ._layout import Layout, MeshAxes, Part
from ._operands import local_operand, parts_among, shape_of
from ._placements import is_reducible

Label = int | str | None  # a batch axis of the result, an index of the matrices, or a stretched axis


def matmul(left: Any, right: Any) -> Part:
    parts = parts_among([left, right])
    lead = next((part for part in parts if part.layout.cutting), parts[0])
    mesh = lead.layout.mesh
    left_labels, right_labels, lengths = _label(shape_of(left), shape_of(right))
    labelled = [(left, left_labels), (right, right_labels)]
    samples = [np.zeros(1, (x.local if isinstance(x, Part) else x).dtype) for x in (left, right)]
    dtype = np.asarray(np.matmul(*samples)).dtype

    cuts: dict[Label, MeshAxes] = {None: ()} if is_reducible(dtype, "sum") else {None: (), "inner": ()}
    for operand, labels in labelled:
        if isinstance(operand, Part) and operand.layout.mesh == mesh:
            for label, axes in zip(labels, operand.layout.cuts, strict=True):
                free = tuple(axis for axis in axes if not any(axis in taken for taken in cuts.values()))
                if free:
                    cuts.setdefault(label, free)

    pieces = [local_operand(x, [cuts.get(label, ()) for label in labels], lead) for x, labels in labelled]
    layout = Layout(
        mesh, tuple(cuts.get(label, ()) for label in lengths), tuple(sorted(cuts.get("inner", ())))
    )
    return Part(as_array(np.matmul(*pieces), "the product"), tuple(lengths.values()), layout, lead.rank)


def _label(left: Shape, right: Shape) -> tuple[list[Label], list[Label], dict[Label, int]]:
    """The labels of both operands' axes, and the result's axes with their lengths."""
    if not left or not right:
        raise ValueError(
            f"a matrix product needs an axis on each side, but the shapes are {left} and {right}"
        )
    inner = right[-2:][0]
    if left[-1] != inner:
        raise ValueError(f"shapes {left} and {right} do not multiply: {left[-1]} columns, {inner} rows")
    batch = np.broadcast_shapes(left[:-2], right[:-2])
    lengths: dict[Label, int] = dict(enumerate(batch))

    def batch_labels(shape: Shape) -> list[Label]:
        own = shape[:-2]
        return [axis if n == batch[axis] else None for axis, n in enumerate(own, len(batch) - len(own))]

    left_labels: list[Label] = ["inner"]
    right_labels: list[Label] = ["inner"]
    if len(left) > 1:
        left_labels = [*batch_labels(left), "rows", "inner"]
        lengths["rows"] = left[-2]
    if len(right) > 1:
        right_labels = [*batch_labels(right), "inner", "columns"]
        lengths["columns"] = right[-1]
    return left_labels, right_labels, lengths

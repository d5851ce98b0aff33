"""Scans and sorts, which keep the shape, along any axis."""

import functools
from typing import Any

import numpy as np

from .._ndarray.arguments import as_axis
from ._array import JaggedArray, implements, implements_each
from ._reductions import without_nan
from ._segments import Rows, by_position, map_segments, per_segment, sort_segments


def _along(
    dense: Any, segmented: Any, j: JaggedArray, axis: int | None, gives_indices: bool = False
) -> JaggedArray:
    """An operation that keeps the shape: `dense(values, axis)` or `segmented(rows, layout)`."""
    axis = j.ragged_axis if axis is None else as_axis(axis, j.ndim)
    layout = j._layout.compact
    if axis == j.ragged_axis:
        return j._from_rows(segmented(j._packed_rows(), layout), layout)
    if axis:
        return j._like(dense(j._packed_values(), axis - 1))
    order, columns = by_position(layout)
    result = segmented(j._packed_rows()[order], columns)
    if gives_indices:  # count all items, not only those that reach a position
        starts = per_segment(np.repeat(columns.offsets[:-1], columns.lengths), result)
        result = layout.item_numbers()[order][starts + result]
    rows = np.empty_like(result)
    rows[order] = result
    return j._from_rows(rows, layout)


@implements(".accumulate")
def accumulate(ufunc: np.ufunc, j: JaggedArray, axis: int | None = None, dtype: Any = None) -> JaggedArray:
    def scan(values: Rows, axis: int = 1) -> Rows:
        return ufunc.accumulate(values, axis, dtype)

    fill = ufunc.identity if ufunc in (np.add, np.multiply) else None  # so that the padding cannot overflow
    return _along(scan, lambda rows, layout: map_segments(scan, rows, layout, fill), j, axis)


def _nan_scan(ufunc: np.ufunc, j: JaggedArray, *args: Any, **options: Any) -> JaggedArray:
    return accumulate(ufunc, j._like(without_nan(j._packed_values(), ufunc.identity)), *args, **options)


implements("cumsum")(functools.partial(accumulate, np.add))
implements("cumprod")(functools.partial(accumulate, np.multiply))
implements("nancumsum")(functools.partial(_nan_scan, np.add))
implements("nancumprod")(functools.partial(_nan_scan, np.multiply))


@implements_each("sort argsort")
def _sort(
    function: Any, j: JaggedArray, axis: int | None = -1, kind: Any = None, *, stable: Any = None
) -> JaggedArray:
    kind = "stable" if stable or function is np.argsort else kind
    segmented = functools.partial(sort_segments, function, kind=kind)
    return _along(lambda x, axis: function(x, axis, kind), segmented, j, axis, function is np.argsort)

"""Reductions along any axis.

Along an axis of fixed length they are NumPy's own, on the values. Along the ragged axis or axis 0 they
work on segments.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .._ndarray.arguments import as_axes, is_half
from ._array import FUNCTIONS, JaggedArray, implements, implements_each
from ._building import checked_fill
from ._layout import Layout, first
from ._segments import Rows, buckets, by_position, per_segment, reduce_segments, sort_segments


def without_nan(rows: Rows, value: float) -> Rows:
    return np.where(rows != rows, np.array(value, rows.dtype), rows) if rows.dtype.kind in "fcV" else rows


def _require_rows(layout: Layout, what: str, remedy: str = "") -> None:
    if (item := first(layout.lengths == 0)) is not None:
        raise ValueError(f"item {item} is empty and has no {what}{remedy}")


def _reduce_with(
    ufunc: np.ufunc, rows: Rows, layout: Layout, dtype: Any = None, *, initial: Any = None
) -> Rows:
    if ufunc.identity is None and initial is None:
        _require_rows(layout, ufunc.__name__, "; pass initial= to give it one")
    wanted = ufunc.reduce(np.ones(1, rows.dtype), dtype=dtype, keepdims=True).dtype
    accumulator = np.float32 if ufunc is np.add and is_half(wanted) else dtype
    result = reduce_segments(ufunc, rows, layout, accumulator)
    if initial is not None:
        start = np.array(checked_fill(initial, result.dtype), result.dtype)
        ufunc(start, result, out=result)
        result[layout.lengths == 0] = start
    return result.astype(wanted, copy=False)


def _moments(skip_nan: bool, rows: Rows, layout: Layout, dtype: Any) -> tuple[Rows, Rows]:
    """The means, in float32 at least, and how many elements each has. An empty item's mean is NaN."""
    wanted = np.ones(1, rows.dtype).mean(dtype=dtype, keepdims=True).dtype
    counts = reduce_segments(np.add, rows == rows, layout) if skip_nan else per_segment(layout.lengths, rows)
    accumulator = np.float32 if is_half(wanted) else None if wanted.kind == "m" else wanted
    sums = reduce_segments(np.add, without_nan(rows, 0) if skip_nan else rows, layout, accumulator)
    with np.errstate(invalid="ignore", divide="ignore"):
        return (sums / counts).astype(sums.dtype, copy=False), counts


def _mean(skip_nan: bool, rows: Rows, layout: Layout, dtype: Any = None) -> Rows:
    wanted = np.ones(1, rows.dtype).mean(dtype=dtype, keepdims=True).dtype
    return _moments(skip_nan, rows, layout, dtype)[0].astype(wanted, copy=False)


def _variance(
    skip_nan: bool, root: bool, rows: Rows, layout: Layout, dtype: Any = None, *, ddof: float = 0
) -> Rows:
    """In two passes, so that a large offset costs no precision."""
    means, counts = _moments(skip_nan, rows, layout, dtype)
    squares = abs(rows - np.repeat(means, layout.lengths, axis=0)) ** 2
    sums = reduce_segments(np.add, np.where(rows == rows, squares, 0) if skip_nan else squares, layout)
    with np.errstate(invalid="ignore", divide="ignore"):
        variance = sums / np.where(counts > ddof, counts - ddof, np.nan if skip_nan else 0)
    wanted = np.ones(1, rows.dtype).var(dtype=dtype, keepdims=True).dtype
    return np.asarray(np.sqrt(variance) if root else variance, wanted)


def _arg(find: Any, rows: Rows, layout: Layout) -> Rows:
    _require_rows(layout, find.__name__)
    result = np.empty((layout.count, *rows.shape[1:]), np.intp)
    for bucket in buckets(layout):
        result[bucket.segments] = find(bucket.padded(rows), axis=1)
    return result


def _quantile(skip_nan: bool, fraction: float | None, rows: Rows, layout: Layout) -> Rows:
    """The median for None. An empty item gives NaN."""
    sample = np.ones(1, rows.dtype)
    wanted = np.asarray(np.median(sample) if fraction is None else np.quantile(sample, fraction)).dtype
    if not rows.size:
        return np.full((layout.count, *rows.shape[1:]), np.nan, wanted)
    ordered, valid = sort_segments(np.sort, rows, layout, None), reduce_segments(np.add, rows == rows, layout)
    place = np.maximum(valid - 1, 0) * (0.5 if fraction is None else fraction)
    starts = np.minimum(per_segment(layout.offsets[:-1], rows), len(rows) - 1)
    low, high = (np.take_along_axis(ordered, starts + f(place).astype(int), 0) for f in (np.floor, np.ceil))
    weight = place % 1
    with np.errstate(invalid="ignore"):
        result = np.where(low == high, low, low * (1 - weight) + high * weight)
    has_answer = (valid > 0) & (skip_nan | (valid == per_segment(layout.lengths, rows)))
    return np.where(has_answer, result, np.nan).astype(wanted)


def _reduce(
    dense: Any, segmented: Any, j: Any, axis: Any = None, *args: Any, keepdims: bool = False, **options: Any
) -> Any:
    """`dense` is NumPy's function, and `segmented` does the same for each segment."""
    ragged = j.ragged_axis
    axes = (ragged,) if axis is None else as_axes(axis, j.ndim)
    if (0 in axes) == (ragged in axes):
        within = tuple(each - 1 for each in axes if each)
        along = within[0] if len(within) == 1 else within
        values = dense(j._packed_values(), along, *args, keepdims=keepdims, **options)
        if 0 in axes:
            return values[None] if keepdims else values
        return j._like(values, ragged if keepdims else ragged - sum(each < ragged for each in axes))
    rows, layout = j._packed_rows(), j._layout.compact
    if 0 in axes:
        order, layout = by_position(layout)
        rows = rows[order]
    fixed = [each for each in range(1, j.ndim) if each != ragged]
    if merged := [1 + fixed.index(each) for each in axes if each in fixed]:
        rows = np.moveaxis(rows, merged, range(1, 1 + len(merged)))
        width = math.prod(rows.shape[1 : 1 + len(merged)])
        rows = rows.reshape(len(rows) * width, *rows.shape[1 + len(merged) :])
        layout = Layout.packed(layout.lengths * width)
    result = segmented(rows, layout, *args, **options)
    if 0 in axes:
        if dense in _ARG_FUNCTIONS:  # count all items, not only those that reach a position
            result = j._layout.compact.item_numbers()[order][per_segment(layout.offsets[:-1], rows) + result]
        result = np.moveaxis(result, 0, sum(each < ragged and each not in axes for each in fixed))
    return np.expand_dims(result, axes) if keepdims else result


def _nanarg(find: Any, worst: float, rows: Rows, layout: Layout) -> Rows:
    _require_rows(layout, find.__name__)
    if not reduce_segments(np.logical_or, rows == rows, layout).all():
        raise ValueError("All-NaN slice encountered")
    return _arg(find, without_nan(rows, worst), layout)


_ARG_FUNCTIONS = {
    np.argmin: functools.partial(_arg, np.argmin),
    np.argmax: functools.partial(_arg, np.argmax),
    np.nanargmin: functools.partial(_nanarg, np.argmin, math.inf),
    np.nanargmax: functools.partial(_nanarg, np.argmax, -math.inf),
}
_UFUNCS = {np.sum: np.add, np.prod: np.multiply, np.nanmin: np.fmin, np.nanmax: np.fmax}
_UFUNCS |= dict.fromkeys([np.min, np.amin], np.minimum) | dict.fromkeys([np.max, np.amax], np.maximum)
_SEGMENTED: dict[Any, Callable[..., Rows]] = {
    **{function: functools.partial(_reduce_with, ufunc) for function, ufunc in _UFUNCS.items()},
    np.all: lambda rows, layout: _reduce_with(np.logical_and, rows.astype(bool), layout),
    np.any: lambda rows, layout: _reduce_with(np.logical_or, rows.astype(bool), layout),
    np.count_nonzero: lambda rows, layout: _reduce_with(np.add, rows.astype(bool), layout),
    np.nansum: lambda rows, *args, **options: _reduce_with(np.add, without_nan(rows, 0), *args, **options),
    np.nanprod: lambda x, *args, **options: _reduce_with(np.multiply, without_nan(x, 1), *args, **options),
    np.ptp: lambda x, layout: _reduce_with(np.maximum, x, layout) - _reduce_with(np.minimum, x, layout),
    np.mean: functools.partial(_mean, False),
    np.nanmean: functools.partial(_mean, True),
    np.var: functools.partial(_variance, False, False),
    np.std: functools.partial(_variance, False, True),
    np.nanvar: functools.partial(_variance, True, False),
    np.nanstd: functools.partial(_variance, True, True),
    np.median: functools.partial(_quantile, False, None),
    np.nanmedian: functools.partial(_quantile, True, None),
}
for _function, _segmented in _SEGMENTED.items():
    FUNCTIONS[_function] = functools.partial(_reduce, _function, _segmented)


@implements_each("argmin argmax nanargmin nanargmax")
def _arg_along(function: Any, j: JaggedArray, axis: int | None = None, *, keepdims: bool = False) -> Any:
    axis = axis if axis is None else operator.index(axis)
    return _reduce(function, _ARG_FUNCTIONS[function], j, axis, keepdims=keepdims)


@implements("quantile")
def quantile(j: JaggedArray, q: float, axis: Any = None, *, keepdims: bool = False) -> Any:
    if np.ndim(q):
        raise TypeError("a JaggedArray's quantile takes one q at a time")

    def dense(x: Rows, axis: Any, keepdims: bool) -> Any:
        return np.quantile(x, q, axis, keepdims=keepdims)

    return _reduce(dense, functools.partial(_quantile, False, q), j, axis, keepdims=keepdims)


implements("percentile")(lambda j, q, *args, **options: quantile(j, q / 100, *args, **options))


@implements("linalg.norm")
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord is not None and (np.iterable(axis) or ord not in (1, 2, np.inf)):
        raise TypeError(
            "a JaggedArray has the norms 1, 2 and inf along one axis, and the default along several"
        )
    sizes = abs(x if x.dtype.kind in "fcV" else x.astype(float))
    if ord == np.inf:
        return sizes.max(axis, keepdims=keepdims, initial=0)
    total = (sizes if ord == 1 else sizes * sizes).sum(axis, keepdims=keepdims)
    return total if ord == 1 else np.sqrt(total)


@implements(".reduce")
def reduce(ufunc: np.ufunc, j: JaggedArray, axis: Any = None, **options: Any) -> Any:
    return _reduce(ufunc.reduce, functools.partial(_reduce_with, ufunc), j, axis, **options)

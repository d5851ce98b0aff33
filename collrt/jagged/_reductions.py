"""Reductions of each item's rows. `rows` holds the items end to end along its first axis."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._layout import Layout, first


def item_sums(rows: NDArray[Any], layout: Layout) -> NDArray[Any]:
    if _is_half(rows.dtype):
        return _reduce(np.add, rows, layout, np.float32).astype(rows.dtype.type)
    return _reduce(np.add, rows, layout, None)


def item_means(rows: NDArray[Any], layout: Layout) -> NDArray[Any]:
    half = _is_half(rows.dtype)
    sums = _reduce(np.add, rows, layout, np.float32 if half else np.float64 if _is_whole(rows) else None)
    with np.errstate(invalid="ignore", divide="ignore"):  # An empty item's mean is NaN.
        means: NDArray[Any] = sums / layout.lengths.reshape(-1, *[1] * (rows.ndim - 1))
    return means.astype(rows.dtype.type if half else sums.dtype, copy=False)


def item_maxima(rows: NDArray[Any], layout: Layout, initial: Any) -> NDArray[Any]:
    if initial is None and (item := first(layout.lengths == 0)) is not None:
        raise ValueError(f"item {item} is empty and has no maximum; pass initial= to give it one")
    maxima = _reduce(np.maximum, rows, layout, None)
    if initial is not None:
        floor = np.array(initial, maxima.dtype)
        maxima[layout.lengths == 0] = floor
        np.maximum(maxima, floor, out=maxima)
    return maxima


def _is_half(dtype: np.dtype[Any]) -> bool:
    return dtype.name in ("float16", "bfloat16")


def _is_whole(rows: NDArray[Any]) -> bool:
    return rows.dtype.kind in "biu"


def _reduce(ufunc: np.ufunc, rows: NDArray[Any], layout: Layout, dtype: Any) -> NDArray[Any]:
    """Empty items get zeros: `reduceat` would give them the next item's first row."""
    starts = layout.offsets[:-1]
    if layout.min_length > 0:
        return ufunc.reduceat(rows, starts, axis=0, dtype=dtype)
    filled = layout.lengths > 0
    reduced = ufunc.reduceat(rows, starts[filled], axis=0, dtype=dtype)
    result = np.zeros((layout.count, *rows.shape[1:]), reduced.dtype)
    result[filled] = reduced
    return result

"""Values and a layout from the three forms in which users hold uneven data."""

import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._api.arrays import to_ndarray
from ._layout import Layout, checked_lengths, first, per_item


def checked_ragged_axis(ragged_axis: int, ndim: int) -> int:
    """The ragged axis of a batch with `ndim` axes, counted from the front."""
    axis = operator.index(ragged_axis)
    axis += ndim if axis < 0 else 0
    if not 1 <= axis < ndim:
        raise ValueError(
            f"ragged_axis={ragged_axis} is not an axis of the items: the batch has {ndim} axes, "
            "and axis 0 counts the items"
        )
    return axis


def concatenated(arrays: Iterable[Any], dtype: Any, ragged_axis: int | None) -> tuple[Any, Layout, int]:
    """The values, layout and ragged axis of a batch that holds copies of `arrays`."""
    given = list(arrays)
    # An empty Python list has neither a dtype nor a trailing shape to disagree with.
    items = {
        index: _as_item(item, index, dtype)
        for index, item in enumerate(given)
        if not isinstance(item, list | tuple) or item
    }
    lengths = np.zeros(len(given), np.int64)
    if not items:
        axis = checked_ragged_axis(1 if ragged_axis is None else ragged_axis, max(2, (ragged_axis or 0) + 1))
        return np.empty((0,) * axis, dtype), Layout.packed(lengths), axis
    _require_one_dtype(given, items)
    shapes = _shapes(items)
    differs = shapes != shapes[0]
    if ragged_axis is None:
        ragged_axis = 1 + int(differs[differs.any(axis=1).argmax()].argmax())
    axis = checked_ragged_axis(ragged_axis, shapes.shape[1] + 1)
    indices = list(items)
    if (odd := first(np.delete(differs, axis - 1, axis=1).any(axis=1))) is not None:
        raise ValueError(
            f"item {indices[odd]} has shape {items[indices[odd]].shape} and item {indices[0]} has shape "
            f"{items[indices[0]].shape}, but items may differ only along their axis {axis - 1}"
        )
    lengths[indices] = shapes[:, axis - 1]
    dtypes = {item.dtype for item in items.values()}
    # Named where possible, because concatenate would change the byte order.
    values = np.concatenate(list(items.values()), axis - 1, dtype=dtypes.pop() if len(dtypes) == 1 else None)
    return np.ascontiguousarray(values), Layout.packed(lengths), axis


def _as_item(item: Any, index: int, dtype: Any) -> NDArray[Any]:
    try:
        array = to_ndarray(item, f"item {index}", dtype)
    except ValueError as error:
        raise ValueError(f"item {index} is not an array: {error}") from None
    if array.dtype.hasobject:
        raise TypeError(f"item {index} holds Python objects, which cannot share one buffer")
    if array.ndim == 0:
        raise ValueError(f"item {index} is a scalar, but an item needs an axis to be ragged along")
    return array


def _require_one_dtype(given: list[Any], items: dict[int, NDArray[Any]]) -> None:
    """Strings may differ in width, and Python lists of numbers, whose dtype is a guess, in type."""
    model = next((index for index in items if not isinstance(given[index], list | tuple)), next(iter(items)))
    expected = items[model].dtype
    for index, item in items.items():
        if item.dtype == expected:
            continue
        kinds = {item.dtype.kind, expected.kind}
        if kinds in ({"S"}, {"U"}) or (isinstance(given[index], list | tuple) and kinds <= set("biufc")):
            continue
        raise TypeError(
            f"item {index} has dtype {item.dtype}, but item {model} has {expected}; "
            "pass dtype= to convert them"
        )


def _shapes(items: dict[int, NDArray[Any]]) -> NDArray[np.int64]:
    head, model = next(iter(items.items()))
    for index, item in items.items():
        if item.ndim != model.ndim:
            raise ValueError(f"item {index} has shape {item.shape}, but item {head} has shape {model.shape}")
    return np.array([item.shape for item in items.values()], np.int64)


def unpadded(padded: Any, lengths: Any, ragged_axis: int) -> tuple[Any, Layout, int]:
    """The values, layout and ragged axis of a batch that holds the start of each entry of `padded`."""
    padded = to_ndarray(padded, "padded")
    axis = checked_ragged_axis(ragged_axis, padded.ndim)
    count, width = len(padded), padded.shape[axis]
    layout = Layout.packed(checked_lengths(lengths, np.full(count, width)))
    rows = np.moveaxis(padded, axis, 1)[layout.padding_mask(width)]
    return np.ascontiguousarray(np.moveaxis(rows, 0, axis - 1)), layout, axis


def narrowed(dense: Any, starts: Any, lengths: Any) -> tuple[Any, Layout, int]:
    """The values, layout and ragged axis of a batch that views one stretch of each entry of `dense`."""
    dense = to_ndarray(dense, "dense")
    if dense.ndim < 2:
        raise ValueError(f"dense needs an axis of items and one to narrow, but has shape {dense.shape}")
    count, width = dense.shape[:2]
    if dense.size and min(count, width) > 1 and dense.strides[0] != width * dense.strides[1]:
        raise ValueError(
            "narrow makes no copy, so the first two axes of dense must be laid out as in a C-ordered "
            "array; pass np.ascontiguousarray(dense)"
        )
    starts, lengths = (np.full(count, given) if np.ndim(given) == 0 else given for given in (starts, lengths))
    starts = per_item(starts, "starts", count)
    if (item := first((starts < 0) | (starts > width))) is not None:
        raise ValueError(f"item {item} starts at {starts[item]}, outside its {width} rows")
    lengths = checked_lengths(lengths, width - starts)
    offsets = np.zeros(count + 1, np.int64)
    if count:
        offsets[:-1] = starts + width * np.arange(count)
        offsets[-1] = offsets[-2] + lengths[-1]
    values = dense.reshape(count * width, *dense.shape[2:])
    return values, Layout.checked(offsets, lengths, len(values)), 1


def checked_fill(fill: Any, dtype: np.dtype[Any]) -> Any:
    """NumPy would turn NaN, 0.5 or -1 into some other integer without a word."""
    if dtype.kind in "biu":
        with np.errstate(invalid="ignore"):
            if not np.array_equal(np.asarray(fill).astype(dtype), fill):
                raise ValueError(f"{fill!r} is not a value of dtype {dtype}")
    return fill

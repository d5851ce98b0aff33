"""Reading and assigning. The first entry of an index selects items, and the rest index each of those."""

import operator
from typing import Any, NamedTuple

import numpy as np

from .._api.arrays import to_ndarray
from ._array import JaggedArray, implements
from ._layout import Indices, Layout, first

_ALL = slice(None)


class _Selection(NamedTuple):
    """Rows of `source.values`: those of new items, or without a layout a dense block for each item."""

    source: JaggedArray
    rows: Indices
    layout: Layout | None


def _is_integer(key: Any) -> bool:
    if isinstance(key, np.ndarray):
        return key.ndim == 0 and key.dtype.kind in "iu"
    return isinstance(key, int | np.integer) and not isinstance(key, bool)


def _is_basic(entry: Any) -> bool:
    return entry is None or isinstance(entry, slice) or _is_integer(entry)


def _split_key(j: JaggedArray, key: Any) -> tuple[Any, list[Any], int]:
    """The entry for the items, the entries within them, and which of those is for the ragged axis."""
    entries = list(key) if isinstance(key, tuple) else [key]
    if entries and isinstance(entries[0], JaggedArray):
        entries[:0] = [_ALL] * j.ragged_axis
    spare = j.ndim - sum(entry is not None and entry is not ... for entry in entries)
    dots = [place for place, entry in enumerate(entries) if entry is ...] or [len(entries)]
    if spare < 0 or len(dots) > 1:
        raise IndexError(f"too many indices or ellipses for shape {j.shape}")
    entries[dots[0] : dots[0] + 1] = [_ALL] * spare
    items, *inner = entries
    if items is None:
        raise IndexError("no axis can come before axis 0, which counts the items")
    arrays = [place for place, entry in enumerate(inner) if not _is_basic(entry)]
    advanced = [place for place, entry in enumerate(inner) if place in arrays or _is_integer(entry)]
    if len(arrays) > 1 or (arrays and advanced[-1] - advanced[0] >= len(advanced)):
        raise IndexError("an index within the items takes one array, with any integers next to it")
    return items, inner, [place for place, entry in enumerate(inner) if entry is not None][j.ragged_axis - 1]


def _select(j: JaggedArray, items: Any, inner: list[Any], place: int) -> JaggedArray | _Selection:
    """A view if the selection is one."""
    entry, basic = inner[place], [each if _is_basic(each) else _ALL for each in inner]
    basic[place] = _ALL
    axis = 1 + sum(not _is_integer(each) for each in inner[:place])
    source = j._trusted(j.values[tuple(basic)], j._layout, axis)
    starts, lengths = j.offsets[:-1][items], j.lengths[items]
    if lengths.ndim != 1:
        raise IndexError("items are selected by an integer, a slice, or a one-dimensional list or mask")
    if isinstance(entry, JaggedArray):
        return _Selection(source, *_rows_by_jagged(starts, lengths, entry))
    if not isinstance(entry, slice):
        is_blank = isinstance(entry, list) and not entry
        index = np.asarray(entry, np.intp) if is_blank else to_ndarray(entry, "an index")
        if not isinstance(items, slice):  # two arrays pair up, as in NumPy
            if index.ndim > 1 or (index.ndim and axis > 1):
                raise IndexError("arrays of items and of rows pair up only if both are flat and adjacent")
            return _Selection(source, starts + within(index, lengths), None)
        column = (_ALL, *[None] * index.ndim)
        return _Selection(source, starts[column] + within(index, lengths[column]), None)
    begins, counts, step = (0, lengths, 1) if entry == _ALL else _slice_each(entry, lengths)
    if step == 1 and isinstance(items, slice) and items.step in (None, 1):
        low = items.indices(len(j))[0]
        offsets = j.offsets[low : low + len(lengths) + 1].copy()
        values = source.values[source._along(slice(int(offsets[0]), int(offsets[-1])))]
        offsets -= offsets[0]
        offsets[:-1] += begins
        has_gaps = not np.array_equal(np.diff(offsets), counts)
        return j._trusted(values, Layout(offsets, counts if has_gaps else None), axis)
    layout = Layout.packed(np.array(counts))
    return _Selection(source, np.repeat(starts + begins, counts) + step * layout.positions(), layout)


def _slice_each(entry: slice, lengths: Indices) -> tuple[Any, Indices, int]:
    """`slice.indices` for many lengths: where each slice begins, how many rows it has, and its step."""
    longest = int(lengths.max(initial=0)) + 1
    step = max(-longest, min(longest, entry.indices(0)[2]))
    lowest, highest = (0, lengths) if step > 0 else (-1, lengths - 1)

    def end(given: Any, default: Any) -> Any:
        if given is None:
            return default
        given = max(-longest, min(longest, operator.index(given)))
        return np.clip(lengths + given if given < 0 else given, lowest, highest)

    start = end(entry.start, lowest if step > 0 else highest)
    stop = end(entry.stop, highest if step > 0 else lowest)
    return start, np.maximum(0, -((start - stop) // step)), step


def within(index: Any, lengths: Indices) -> Indices:
    """Positions counted from the start of their items."""
    if index.dtype.kind not in "iu":
        raise IndexError(f"rows are selected by integers, a slice or a JaggedArray, not by {index.dtype}")
    try:
        index, lengths = np.broadcast_arrays(index, lengths)
    except ValueError:
        raise IndexError(f"{index.size} positions do not pair up with {lengths.size} items") from None
    if (odd := first(((index < -lengths) | (index >= lengths)).ravel())) is not None:
        raise IndexError(f"row {index.flat[odd]} is out of range for an item of length {lengths.flat[odd]}")
    index = index.astype(np.int64)
    positions: Indices = np.where(index < 0, index + lengths, index)
    return positions


def _rows_by_jagged(starts: Indices, lengths: Indices, index: JaggedArray) -> tuple[Indices, Layout]:
    if index.ndim != 2 or len(index) != len(lengths):
        raise IndexError(
            f"a jagged index needs one list for each of {len(lengths)} items, not shape {index.shape}"
        )
    values, layout = index._packed_values(), index._layout.compact
    if values.dtype != bool:
        rows = within(values if values.size else values.astype(np.int64), np.repeat(lengths, layout.lengths))
        return rows + np.repeat(starts, layout.lengths), layout
    if (item := first(layout.lengths != lengths)) is not None:
        raise IndexError(f"the mask of item {item} has length {layout.lengths[item]}, not {lengths[item]}")
    return layout.rows_from(starts)[values], Layout.packed(index.sum())


def _take(selection: JaggedArray | _Selection) -> Any:
    if isinstance(selection, JaggedArray):
        return selection
    source, rows, layout = selection
    values = source.values.take(rows, source.ragged_axis - 1)
    if layout is None:
        return np.moveaxis(values, source.ragged_axis - 1, 0)
    return source._trusted(values, layout, source.ragged_axis)


def _fixed_axis_array(items: Any, inner: list[Any], place: int) -> tuple[int, Any] | None:
    """An array that indexes an axis of fixed length, and that axis in the selection's items."""
    for position, entry in enumerate(inner):
        if position != place and not _is_basic(entry):
            if isinstance(entry, JaggedArray) or np.ndim(entry) != 1 or not isinstance(items, slice):
                raise IndexError("an axis of fixed length takes a flat array, after a slice of the items")
            return sum(not _is_integer(each) for each in inner[:position]), entry
    return None


def _elements(j: JaggedArray, mask: JaggedArray) -> tuple[tuple[Indices, ...], Layout]:
    """The index into the values of what a mask of the whole shape selects, item by item in C order."""
    if mask.shape != j.shape or mask.dtype != bool:
        raise IndexError(f"a mask of {mask.dtype} and shape {mask.shape} does not fit shape {j.shape}")
    found, axis, layout = list(np.nonzero(mask._packed_values())), j.ragged_axis - 1, j._layout.compact
    items = layout.item_numbers()[found[axis]]
    found[axis] = layout.rows_from(j.offsets[:-1])[found[axis]]
    order = np.argsort(items, kind="stable")
    return tuple(index[order] for index in found), Layout.packed(np.bincount(items, minlength=len(j)))


@implements(".getitem")
def getitem(j: JaggedArray, key: Any) -> Any:
    if _is_integer(key):
        return j._item(key)
    if isinstance(key, tuple) and key and _is_integer(key[0]):
        return j._item(key[0])[key[1:]]
    if isinstance(key, JaggedArray) and key.ndim > 2:
        index, layout = _elements(j, key)
        return j._trusted(j.values[index], layout, 1)
    parts = _split_key(j, key)
    array, result = _fixed_axis_array(*parts), _take(_select(j, *parts))
    if array is None:
        return result
    key = (*[_ALL] * array[0], array[1])
    if isinstance(result, JaggedArray):
        return result._like(result._packed_values()[key])
    return result[(_ALL, *key)]


@implements(".setitem")
def setitem(j: JaggedArray, key: Any, value: Any) -> None:
    if not isinstance(value, (JaggedArray, int, float, complex, str, bytes)):
        value = to_ndarray(value, "the value", j.dtype if isinstance(value, (list, tuple)) else None)
    if _is_integer(key) or (isinstance(key, tuple) and key and _is_integer(key[0])):
        item, *rest = key if isinstance(key, tuple) else (key,)
        j._item(item)[tuple(rest)] = value
        return
    if isinstance(key, JaggedArray) and key.ndim > 2:
        index, _ = _elements(j, key)
        j.values[index] = _unshared(getitem(j, key)._operand(value), j)
        return
    parts = _split_key(j, key)
    selection = _select(j, *parts)
    if (array := _fixed_axis_array(*parts)) is not None:  # change a copy of the whole rows
        changed, key = _take(selection).copy(), (*[_ALL] * array[0], array[1])
        if isinstance(changed, JaggedArray):
            changed.values[key] = changed._operand(value)
        else:
            changed[(_ALL, *key)] = value
        value = changed
    if isinstance(selection, JaggedArray):
        selection.values[selection._along(selection._layout.rows())] = _unshared(selection._operand(value), j)
        return
    source, rows, layout = selection
    if layout is None:
        block = _take(selection)
        block[...] = value
        value = np.moveaxis(block, 0, source.ragged_axis - 1)
    else:
        value = _unshared(source._trusted(source.values, layout, source.ragged_axis)._operand(value), j)
    source.values[source._along(rows)] = value


def _unshared(value: Any, j: JaggedArray) -> Any:
    """NumPy 1 would read rows that it has just overwritten."""
    return value.copy() if isinstance(value, np.ndarray) and np.may_share_memory(value, j.values) else value

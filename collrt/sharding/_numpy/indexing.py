"""Reading and assigning by NumPy's index forms. Integers and slices make a view, and arrays index that."""

import operator
from typing import Any, NamedTuple

import numpy as np

from ..._api.operation import raise_shared
from ..._ndarray.arguments import Shape, as_array, as_axis
from .._array import ShardedArray, read_only, wrap
from .._creation import join
from .._dispatch import implements, unsupported
from .._geometry import BasicKey
from . import routing
from .operands import aligned, all_sharded, along, lead_among, operand, positions, replaced, shard, sharded
from .reshaping import flat, reshape
from .tiles import assign, assignable
from .views import field, moveaxis, select


class _Key(NamedTuple):
    basic: BasicKey
    arrays: list[Any]  # integer arrays and masks
    axes: list[int]  # those of the view that the arrays index
    position: int  # where their broadcast shape stands in the result
    is_scalar: bool


def _entry(entry: Any) -> Any:
    if entry is None or entry is ... or type(entry) in (slice, int):
        return entry
    if isinstance(entry, ShardedArray):
        array = entry if entry.ndim else entry.full()
    else:
        is_blank = isinstance(entry, (list, tuple)) and not np.size(entry)
        array = np.asarray(entry, np.intp) if is_blank else as_array(entry, "an index")
    if array.dtype.kind not in "biu":
        raise IndexError(
            f"an index is an integer, a slice, ..., None, an integer array or a mask, not {array.dtype}"
        )
    return int(array) if not array.ndim and array.dtype != bool else array


def _width(entry: Any) -> int:
    """How many axes an entry indexes."""
    if entry is None or entry is ...:
        return 0
    return 1 if type(entry) in (slice, int) or entry.dtype != bool else int(entry.ndim)


def _parse(key: Any, shape: Shape) -> _Key:
    entries = [_entry(entry) for entry in (key if isinstance(key, tuple) else (key,))]
    spare, ellipses = len(shape) - sum(map(_width, entries)), sum(entry is ... for entry in entries)
    if spare < 0:
        raise IndexError(f"too many indices: shape {shape} has {len(shape)} axes, not {len(shape) - spare}")
    if ellipses > 1:
        raise IndexError("an index can have only one ellipsis")
    basic: list[Any] = []
    axes: list[int] = []
    arrays, advanced = [], []
    axis = ndim = 0  # in the array, and in the view
    for place, entry in enumerate(entries if ellipses else [*entries, ...]):
        lengths = shape[axis : axis + (spare if entry is ... else _width(entry))]
        if entry is None or entry is ...:
            new: list[Any] = [None] if entry is None else list(map(range, lengths))
        elif type(entry) is slice:
            new = [range(*entry.indices(lengths[0]))]
        elif type(entry) is int:
            _require_within(entry, entry, axis, lengths[0])
            basic.append(entry % lengths[0])
            advanced.append((place, ndim))
            new = []
        else:
            if entry.dtype == bool and entry.shape != lengths:
                raise IndexError(f"a mask of shape {entry.shape} does not match {lengths} at axis {axis}")
            if entry.dtype != bool and entry.size:
                _require_within(int(entry.min()), int(entry.max()), axis, lengths[0])
            new = list(map(range, lengths)) or [None]  # True and False are masks of a new axis
            arrays.append(entry if entry.ndim else entry[None])
            axes += range(ndim, ndim + len(new))
            advanced.append((place, ndim))
        basic += new
        axis, ndim = axis + len(lengths), ndim + len(new)
    is_adjacent = bool(advanced) and advanced[-1][0] - advanced[0][0] == len(advanced) - 1
    return _Key(tuple(basic), arrays, axes, advanced[0][1] if is_adjacent else 0, not ndim and not ellipses)


def _require_within(lowest: int, highest: int, axis: int, length: int) -> None:
    if lowest < -length or highest >= length:
        odd = highest if highest >= length else lowest
        raise IndexError(f"index {odd} is out of bounds for axis {axis} with size {length}")


def _is_field(key: Any) -> bool:
    return isinstance(key, str) or (isinstance(key, list) and bool(key) and isinstance(key[0], str))


def _integer_arrays(key: _Key) -> tuple[list[Any], Shape]:
    indices = [index for x in key.arrays for index in (np.nonzero(x) if x.dtype == bool else [x])]
    try:
        return indices, np.broadcast_shapes(*(index.shape for index in indices))
    except ValueError:
        raise IndexError(f"index arrays of shapes {[x.shape for x in indices]} do not broadcast") from None


def _sole_mask(key: _Key) -> Any:
    return key.arrays[0] if len(key.arrays) == 1 and key.arrays[0].dtype == bool else None


@implements(".getitem")
def getitem(a: ShardedArray, index: Any) -> Any:
    if _is_field(index):
        return field(a, index)
    key = _parse(index, a.shape)
    view = select(a, key.basic)
    if not key.arrays:
        return read_only(view.full())[()] if key.is_scalar else view
    view = moveaxis(view, key.axes, range(len(key.axes)))
    if (mask := _sole_mask(key)) is not None:
        rows = reshape(view, (mask.size, *view.shape[mask.ndim :])) if mask.ndim > 1 else view
        return moveaxis(_rows_where(rows, flat(mask)), 0, key.position)
    indices, shape = _integer_arrays(key)
    return moveaxis(routing.gather(view, indices, shape), *_leading(key, shape))


def _leading(key: _Key, shape: Shape) -> tuple[range, range]:
    return range(len(shape)), range(key.position, key.position + len(shape))


def _rows_where(a: ShardedArray, mask: Any) -> ShardedArray:
    local, geometry = shard(a)
    own = aligned(mask, geometry.like(mask.shape, geometry.layout.cuts[:1]))
    return wrap(*join(local.compress(own, 0) if local.flags.c_contiguous else local[own], geometry, 0))


@implements(".setitem")
def setitem(a: ShardedArray, index: Any, value: Any) -> None:
    if _is_field(index):
        return assign(field(a, index), value)
    key = _parse(index, a.shape)
    view = select(a, key.basic)
    if not key.arrays:
        return assign(view, value)
    value = assignable(value, a.dtype, None)
    if (mask := _sole_mask(key)) is not None and not value.ndim:
        view = moveaxis(view, key.axes, range(len(key.axes)))
        return np.copyto(view, value, "unsafe", mask[(..., *[None] * (view.ndim - mask.ndim))])
    _write(view, key, value, operator.setitem)


def update_at(ufunc: np.ufunc, a: Any, index: Any, *values: Any) -> None:
    """`ufunc.at`."""
    if not isinstance(a, (np.ndarray, ShardedArray)):
        raise TypeError(f"the first operand of {ufunc.__name__}.at must be an array")
    a = sharded(a, lead_among([a, *values, *(index if isinstance(index, tuple) else [index])]))
    key = _parse(index, a.shape)
    view = select(a, key.basic)
    if not key.arrays:
        ufunc(view, *values, out=view, casting="unsafe")
    elif values:
        value = as_array(values[0], "the value") if np.isscalar(values[0]) else operand(values[0])
        _write(view, key, value, ufunc.at, ufunc)
    else:
        _write(view, key, np.zeros(()), lambda local, indices, _: ufunc.at(local, indices))


def _write(view: ShardedArray, key: _Key, value: Any, write: Any, ufunc: np.ufunc | None = None) -> None:
    view = moveaxis(view, key.axes, range(len(key.axes)))
    indices, shape = _integer_arrays(key)
    rest = view.shape[len(indices) :]
    value = assignable(value, view.dtype, (*rest[: key.position], *shape, *rest[key.position :]))
    if value.ndim:
        value = value[(*[None] * (len(shape) + len(rest) - value.ndim), ...)]
        value = moveaxis(value, *_leading(key, shape)[::-1])
    if not (ufunc and routing.accumulate(view, indices, shape, value, ufunc)):
        routing.scatter(view, indices, shape, value, write)


@implements("take")
def take(a: ShardedArray, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Any:
    a, axis = (flat(a), 0) if axis is None else (a, as_axis(axis, a.ndim))
    indices = operand(np.asarray(indices, np.intp) if isinstance(indices, (int, list, tuple)) else indices)
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode is 'raise', 'wrap' or 'clip', not {mode!r}")
    indices = indices.astype(np.intp, casting="same_kind", copy=False)
    if mode != "raise" and a.shape[axis]:
        indices = indices % a.shape[axis] if mode == "wrap" else np.clip(indices, 0, a.shape[axis] - 1)
    taken = a[along(axis, indices)[:-1]]
    return taken.copy() if not indices.ndim else taken


def _along_axis_key(a: ShardedArray, indices: ShardedArray, axis: int) -> tuple[Any, ...]:
    if indices.ndim != a.ndim:
        raise ValueError(f"indices of shape {indices.shape} need as many axes as shape {a.shape}")
    if indices.dtype.kind not in "iu":
        raise IndexError(f"indices must be integers, not {indices.dtype}")
    cuts, axis = indices._geometry.layout.cuts, as_axis(axis, a.ndim)
    return tuple(
        indices
        if each == axis
        else positions(indices._own, length, cuts[each])[(..., *[None] * (a.ndim - each - 1))]
        for each, length in enumerate(a.shape)
    )


@implements("take_along_axis")
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    arr, indices = all_sharded(arr, indices)
    arr, axis = (flat(arr), 0) if axis is None else (arr, axis)
    key, axis = _along_axis_key(arr, indices, axis), as_axis(axis, arr.ndim)
    if arr._own.layout.cuts[axis] or replaced(indices.shape, axis, 0) != replaced(arr.shape, axis, 0):
        return arr[key]
    local, geometry = shard(arr)
    _parse(along(axis, indices), arr.shape)  # all ranks check the bounds together
    geometry = geometry.like(indices.shape, geometry.layout.cuts)
    return wrap(np.take_along_axis(local, indices._shard_under(geometry), axis), geometry)


@implements("put_along_axis")
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    if not isinstance(arr, ShardedArray) or axis is None:
        unsupported("put_along_axis into a plain or flattened array", "assign to an indexed ShardedArray")
    arr[_along_axis_key(arr, all_sharded(arr, indices)[1], axis)] = values


@implements("compress")
def compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    condition, a = all_sharded(condition, a)
    a, axis = (flat(a), 0) if axis is None else (a, as_axis(axis, a.ndim))
    if condition.ndim != 1:
        raise ValueError(f"the condition must have one axis, not shape {condition.shape}")
    mask, length = condition.astype(bool, copy=False), a.shape[axis]
    if len(mask) > length and mask[length:].any():
        raise IndexError(f"the condition selects elements beyond the {length} of axis {axis}")
    return a[along(axis, slice(len(mask)))][along(axis, mask[:length])]


implements("extract")(lambda condition, arr: compress(np.ravel(condition), arr))


@implements("flatnonzero")
def flatnonzero(a: ShardedArray) -> ShardedArray:
    local, geometry = shard(flat(a))
    found = np.flatnonzero(local)
    found += geometry.span[0][0]
    return wrap(*join(found, geometry, 0))


@implements("unravel_index")
def unravel_index(indices: ShardedArray, shape: Any) -> tuple[Any, ...]:
    if indices.size and not 0 <= indices.min() <= indices.max() < np.prod(shape):
        raise_shared(ValueError(f"an index is out of bounds for shape {shape}"))
    local, geometry = shard(indices)
    found = np.unravel_index(local.ravel(), shape) if local.size else np.empty((np.size(shape), 0), np.intp)
    return tuple(wrap(index.reshape(local.shape), geometry) for index in found)


@implements("nonzero")
def nonzero(a: ShardedArray) -> tuple[Any, ...]:
    if not a.ndim:
        raise ValueError("nonzero needs an array with an axis")
    return (flatnonzero(a),) if a.ndim == 1 else unravel_index(flatnonzero(a), a.shape)


implements("argwhere")(lambda a: np.stack(nonzero(a if a.ndim else a[None]), axis=1)[:, : a.ndim])


@implements("diagonal")
def diagonal(a: ShardedArray, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    matrices, down, right = moveaxis(a, (axis1, axis2), (-2, -1)), max(0, -offset), max(0, offset)
    length = max(0, min(matrices.shape[-2] - down, matrices.shape[-1] - right))
    steps = positions(matrices._own, length, matrices._own.layout.mesh_axes((-2, -1)))
    return a._alias(matrices[..., steps + down, steps + right], is_copy=True)


@implements("diag")
def diag(v: ShardedArray, k: int = 0) -> Any:
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ValueError(f"diag takes one or two axes, not shape {v.shape}")
    result = np.zeros_like(v[:, None], shape=(len(v) + abs(k),) * 2)
    steps = positions(v._own, len(v), v._geometry.layout.cutting)
    result[steps + max(0, -k), steps + max(0, k)] = v
    return result

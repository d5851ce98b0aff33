"""Reshaping.

The old and new axes fall into blocks of equal size, such as (6, 4) and (8, 3). If only a block's first axis
is cut, a rank's elements are one range of the flattened block. So a reshape is a move of boxes in the array
that has one axis for each block, or no move at all if the ranges end where the new rows do.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ..._api.operation import raise_shared
from ..._ndarray.arguments import Array, Shape, as_integer
from .. import _comm
from .._array import ShardedArray, wrap
from .._boxes import Box, is_empty
from .._dispatch import implements, unsupported
from .._geometry import Geometry
from .._layout import Layout
from .._mesh import everyone
from .._redistribute import move
from .operands import allowance, empty, spread
from .tiles import assign
from .views import expand_dims, squeeze, strides_of

Blocks = tuple[range, ...]  # the axes of each block


@implements("reshape")
def reshape(
    a: ShardedArray, shape: Any = None, order: str = "C", *, newshape: Any = None, copy: Any = None
) -> Any:
    given = newshape if shape is None else shape
    lengths = [as_integer(length, "each length") for length in (given if np.iterable(given) else [given])]
    new = np.broadcast_to(False, a.size).reshape(lengths).shape
    if order == "F":
        return reshape(a.T, new[::-1], copy=copy).T
    if order != "C":
        unsupported(f"order={order!r}, which depends on the memory layout,", 'pass "C" or "F"')
    if a.size == 0:
        return empty(_spread_over(a._own, new), a.dtype)
    core, kept = squeeze(a), tuple(length for length in new if length != 1)
    strides = _strides_of_view(core, kept)
    result = None if strides is None else _as_view(core, kept)
    if result is None and copy is False:
        raise_shared(ValueError(f"reshaping {a.shape} to {new} moves elements, so it cannot be a view"))
    if result is None:
        result = _as_copy(core, kept, allowance(a._geometry))
        result = result if copy or strides is None else a._alias(result, is_copy=True)
    elif copy:
        result = result.copy()
    result._strides = None if copy else strides
    return expand_dims(result, [axis for axis, length in enumerate(new) if length == 1])


def flat(a: Any) -> Any:
    """The elements as a vector, for reading."""
    return a if a.ndim == 1 else a.reshape(-1)


@implements("ravel")
def ravel(a: ShardedArray, order: str = "C") -> Any:
    result = reshape(a, -1, order)
    return result if result.size < 2 or strides_of(result) == (1,) else result.copy()


def _strides_of_view(a: ShardedArray, shape: Shape) -> Shape | None:
    """None if NumPy would have to copy."""
    strides, (old, new) = strides_of(a), _blocks(a.shape, shape)
    if any(strides[axis - 1] != strides[axis] * a.shape[axis] for block in old for axis in block[1:]):
        return None
    pairs = zip(old, new, strict=True)
    return tuple(strides[was[-1]] * math.prod(shape[i + 1 : now.stop]) for was, now in pairs for i in now)


def _blocks(old: Shape, new: Shape) -> tuple[Blocks, Blocks]:
    """Neither shape has a length below 2."""
    sizes = [[math.prod(shape[:count]) for count in range(len(shape) + 1)] for shape in (old, new)]
    common = set(sizes[0]) & set(sizes[1])
    ends = [[count for count, size in enumerate(each) if size in common] for each in sizes]
    return tuple(map(range, ends[0], ends[0][1:])), tuple(map(range, ends[1], ends[1][1:]))


def _cut_first_axes(layout: Layout, old: Blocks, new: Blocks) -> Layout:
    pairs = zip(old, new, strict=True)
    return layout.with_cuts(layout.mesh_axes(was) if i == now[0] else () for was, now in pairs for i in now)


def _ranges(box: Box, shape: Shape, blocks: Blocks) -> Box:
    """The box of the array with flattened blocks."""
    rows = [math.prod(shape[block.start + 1 : block.stop]) for block in blocks]
    return tuple((box[b.start][0] * row, box[b.start][1] * row) for b, row in zip(blocks, rows, strict=True))


@functools.lru_cache(maxsize=256)
def _view_geometry(source: Geometry, shape: Shape) -> Geometry | None:
    """None unless each rank's elements are a box of the new shape too."""
    old, new = _blocks(source.shape, shape)

    def convert(box: Box) -> Box | None:
        if is_empty(box) or any(box[axis] != (0, source.shape[axis]) for block in old for axis in block[1:]):
            return None
        spans = [(0, length) for length in shape]
        for block, (start, stop) in zip(new, _ranges(box, source.shape, old), strict=True):
            row = math.prod(shape[block.start + 1 : block.stop])
            if start % row or stop % row:
                return None
            spans[block.start] = start // row, stop // row
        return tuple(spans)

    boxes = [box for box in map(source.box_of, source.layout.mesh.ranks) if box is not None]
    if any(convert(box) is None and not is_empty(box) for box in boxes):
        return None
    return source.mapped(shape, _cut_first_axes(source.layout, old, new), convert)


def _as_view(a: ShardedArray, shape: Shape) -> ShardedArray | None:
    if shape == a.shape:
        return a
    if _view_geometry(a._own, shape) is None:
        return None

    def derive(local: Array, source: Geometry) -> tuple[Array, Geometry]:
        target = _view_geometry(source, shape)
        assert target is not None
        return local.reshape(target.local_shape), target

    view = a._view(derive, None)
    if len(_blocks(a.shape, shape)[0]) == a.ndim:  # splitting an axis never needs a copy
        return view
    # Strides differ from rank to rank, and the result must be a view on all or on none.
    shared = np.array(not a._local.size or np.may_share_memory(view._local, a._local))
    _comm.all_reduce(shared, "min", everyone(a._geometry.layout.mesh))
    return view if shared else None


def _as_copy(a: ShardedArray, shape: Shape, limit: int) -> Any:
    """No rank holds more than `limit` elements of the array at once."""
    geometry = a._own
    old, new = _blocks(a.shape, shape)
    source = geometry.like(a.shape, _cut_first_axes(geometry.layout, old, old).cuts)
    target = geometry.like(shape, _cut_first_axes(geometry.layout, old, new).cuts)
    if max(source.largest, target.largest) <= limit or len(shape) == a.ndim == 1:
        merged = tuple(math.prod(a.shape[block.start : block.stop]) for block in old)
        held, wanted = _merged(source, merged, old), _merged(target, merged, new)
        local = a._shard_under(source).reshape(held.local_shape)
        local = move(local, held, wanted, copy=np.may_share_memory(local, a._local))
        return wrap(local.reshape(target.local_shape), target)
    if a.ndim > 1 and len(shape) > 1:
        return _as_copy(_as_copy(a, (a.size,), limit), shape, limit)
    # The first axis is shorter than the mesh, so its few rows go one by one.
    result = empty(_spread_over(geometry, shape), a.dtype)
    line, rows = (a, result) if a.ndim == 1 else (result, a)
    size = rows.size // len(rows)
    for index, row in enumerate(rows):
        run = line[index * size : (index + 1) * size]
        into, values = (row, run) if a.ndim == 1 else (run, row)
        assign(into, _as_copy(values, into.shape, limit))
    return result


@functools.lru_cache(maxsize=256)
def _merged(geometry: Geometry, merged: Shape, blocks: Blocks) -> Geometry:
    layout = geometry.layout.with_cuts(map(geometry.layout.mesh_axes, blocks))
    return geometry.mapped(merged, layout, lambda box: _ranges(box, geometry.shape, blocks))


def _spread_over(source: Geometry, shape: Shape) -> Geometry:
    whole = source.like(shape, [()] * len(shape)).layout
    return source.like(shape, spread(whole, shape, source.layout.cutting, range(len(shape))).cuts)

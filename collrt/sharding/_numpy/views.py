"""Views: each rank keeps its elements, and only the geometry changes."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np

from .._arguments import Array, as_axes, as_axis, as_integer, as_shape
from .._array import ShardedArray, wrap
from .._dispatch import implements
from .._geometry import BasicKey, Geometry, selected, transposed
from .operands import aligned, all_sharded, along, axes_of, stretched


def select(a: ShardedArray, key: BasicKey) -> ShardedArray:
    def derive(local: Array, source: Geometry) -> tuple[Array, Geometry]:
        view, index = selected(source, key)
        return view.fitted(np.empty(0, local.dtype) if index is None else local[index]), view

    return a._view(derive)


@implements(np.transpose)
def transpose(a: ShardedArray, axes: Any = None) -> ShardedArray:
    order = tuple(range(a.ndim))[::-1] if axes is None else as_axes(axes, a.ndim)
    if len(order) != a.ndim:
        raise ValueError(f"{axes!r} does not order all the axes of shape {a.shape}")
    return a._view(
        lambda local, source: (local.transpose(order) if order else local, transposed(source, order))
    )


@implements(np.moveaxis)
def moveaxis(a: ShardedArray, source: Any, destination: Any) -> ShardedArray:
    # NumPy moves the axes of an array whose lengths are their numbers.
    return transpose(a, np.moveaxis(np.empty(range(a.ndim)), source, destination).shape)


@implements(np.swapaxes)
def swapaxes(a: ShardedArray, axis1: int, axis2: int) -> ShardedArray:
    return transpose(a, np.empty(range(a.ndim)).swapaxes(axis1, axis2).shape)


implements(".matrix_transpose", "linalg.matrix_transpose")(lambda x: swapaxes(x, -1, -2))


@implements(np.expand_dims)
def expand_dims(a: ShardedArray, axis: Any) -> Any:
    ndim = a.ndim + np.size(axis)
    axes = as_axes(axis, ndim)
    return a[(*(None if each in axes else slice(None) for each in range(ndim)), ...)]


@implements(np.squeeze)
def squeeze(a: ShardedArray, axis: Any = None) -> Any:
    axes = [each for each in axes_of(axis, a.ndim) if axis is not None or a.shape[each] == 1]
    if any(a.shape[each] != 1 for each in axes):
        raise ValueError(f"cannot squeeze axis {axis} out of shape {a.shape}: its length is not 1")
    return a[(*(0 if each in axes else slice(None) for each in range(a.ndim)), ...)]


def _at_least(keys: list[Any], *arrays: Any) -> Any:
    views = tuple(a[keys[a.ndim]] if a.ndim < len(keys) else a for a in all_sharded(*arrays))
    return views[0] if len(views) == 1 else views


implements(np.atleast_1d)(functools.partial(_at_least, [None]))
implements(np.atleast_2d)(functools.partial(_at_least, [(None, None), None]))
implements(np.atleast_3d)(functools.partial(_at_least, [(None,) * 3, (None, ..., None), (..., None)]))


@implements(np.flip)
def flip(m: ShardedArray, axis: Any = None) -> Any:
    axes = axes_of(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if each in axes else 1) for each in range(m.ndim))]


implements(np.flipud)(lambda m: flip(m, 0))
implements(np.fliplr)(lambda m: flip(m, 1))


@implements(np.rot90)
def rot90(m: ShardedArray, k: int = 1, axes: Any = (0, 1)) -> Any:
    first, second = as_axes(axes, m.ndim)
    turned = flip(m, [(), (second,), (first, second), (first,)][k % 4])
    return swapaxes(turned, first, second) if k % 2 else turned


@implements(np.array_split)
def array_split(ary: ShardedArray, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    axis, inner = as_axis(axis, ary.ndim), indices_or_sections
    if not np.iterable(inner):
        if (count := as_integer(inner, "the number of sections")) < 1:
            raise ValueError(f"the number of sections must be at least 1, not {count}")
        size, longer = divmod(ary.shape[axis], count)
        inner = [index * size + min(index, longer) for index in range(1, count)]
    return [ary[along(axis, slice(*ends))] for ends in itertools.pairwise([0, *inner, None])]


@implements(np.split)
def split(ary: ShardedArray, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    pieces = array_split(ary, indices_or_sections, axis)
    if not np.iterable(indices_or_sections) and ary.shape[axis] % len(pieces):
        raise ValueError(f"length {ary.shape[axis]} does not split into {len(pieces)} equal parts")
    return pieces


implements(np.vsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, 0))
implements(np.hsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, min(1, ary.ndim - 1)))
implements(np.dsplit)(lambda ary, indices_or_sections: split(ary, indices_or_sections, 2))
implements(".unstack")(lambda x, *, axis=0: tuple(moveaxis(x, axis, 0)))


@implements(np.broadcast_to)
def broadcast_to(array: ShardedArray, shape: Any, subok: bool = False) -> ShardedArray:
    shape = as_shape(shape)
    if np.broadcast_shapes(array.shape, shape) != shape:
        raise ValueError(f"cannot broadcast shape {array.shape} to {shape}")
    geometry = stretched(array._own, shape)
    return wrap(np.broadcast_to(aligned(array, geometry), geometry.local_shape), geometry)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[ShardedArray, ...]:
    arrays = all_sharded(*args)
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    return tuple(broadcast_to(array, shape) for array in arrays)


def _reinterpreted(a: ShardedArray, change: Any) -> ShardedArray:
    """A view of part of each element. The terms of a Partial array would not reduce to it."""
    sample = change(np.empty(1, a.dtype))
    if sample.shape != (1,):
        raise TypeError(f"a view of a ShardedArray cannot change its shape, as one of {sample.dtype} would")
    a._finish_in_place()
    return wrap(change(a._local), a._own)


def field(a: ShardedArray, names: Any) -> ShardedArray:
    return _reinterpreted(a, lambda local: local[names])


@implements("view")
def view(a: ShardedArray, dtype: Any) -> ShardedArray:
    return (
        a._view(lambda *same: same)
        if np.dtype(dtype) == a.dtype
        else _reinterpreted(a, lambda x: x.view(dtype))
    )


@implements(np.real)
def real(val: ShardedArray) -> ShardedArray:
    return _reinterpreted(val, np.real) if val.dtype.kind == "c" else val


@implements(np.imag)
def imag(val: ShardedArray) -> ShardedArray:
    return _reinterpreted(val, np.imag)

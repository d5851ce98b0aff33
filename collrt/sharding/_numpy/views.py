"""Views: each rank keeps its elements, and only the geometry changes."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ..._ndarray.arguments import Array, Shape, as_axes, as_shape
from .._array import ShardedArray, wrap
from .._dispatch import FUNCTIONS, implements
from .._geometry import BasicKey, Geometry, operand_of, selected, transposed
from .operands import aligned, all_sharded, axes_of, stretched


def strides_of(a: ShardedArray) -> Shape:
    """In elements, as if the array lay in one piece. They decide whether NumPy's reshape gives a view."""
    return a._strides or tuple(math.prod(a.shape[axis + 1 :]) for axis in range(a.ndim))


def select(a: ShardedArray, key: BasicKey) -> ShardedArray:
    def derive(local: Array, source: Geometry) -> tuple[Array, Geometry]:
        view, index = selected(source, key)
        return view.fitted(np.empty(0, local.dtype) if index is None else local[index]), view

    old = iter(strides_of(a))
    steps = [(entry, 0 if entry is None else next(old)) for entry in key]
    strides = tuple(n * getattr(entry, "step", 0) for entry, n in steps if type(entry) is not int)
    return a._view(derive, strides)


@implements("transpose")
def transpose(a: ShardedArray, axes: Any = None) -> ShardedArray:
    order = tuple(range(a.ndim))[::-1] if axes is None else as_axes(axes, a.ndim)
    if len(order) != a.ndim:
        raise ValueError(f"{axes!r} does not order all the axes of shape {a.shape}")
    strides = tuple(map(strides_of(a).__getitem__, order))
    return a._view(lambda local, source: (local.transpose(order), transposed(source, order)), strides)


def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    """Of a sharded array or a plain one. NumPy moves the axes of an array whose lengths are their numbers."""
    return a.transpose(np.moveaxis(np.empty(range(a.ndim)), source, destination).shape)


@implements("swapaxes")
def swapaxes(a: ShardedArray, axis1: int, axis2: int) -> ShardedArray:
    return transpose(a, np.empty(range(a.ndim)).swapaxes(axis1, axis2).shape)


implements("matrix_transpose linalg.matrix_transpose")(lambda x: swapaxes(x, -1, -2))


@implements("expand_dims")
def expand_dims(a: ShardedArray, axis: Any) -> Any:
    ndim = a.ndim + np.size(axis)
    axes = as_axes(axis, ndim)
    return a[(*(None if each in axes else slice(None) for each in range(ndim)), ...)]


@implements("squeeze")
def squeeze(a: ShardedArray, axis: Any = None) -> Any:
    axes = [each for each in axes_of(axis, a.ndim) if axis is not None or a.shape[each] == 1]
    if any(a.shape[each] != 1 for each in axes):
        raise ValueError(f"cannot squeeze axis {axis} out of shape {a.shape}: its length is not 1")
    return a[(*(0 if each in axes else slice(None) for each in range(a.ndim)), ...)]


def _at_least(keys: list[Any], *arrays: Any) -> Any:
    views = tuple(a[keys[a.ndim]] if a.ndim < len(keys) else a for a in all_sharded(*arrays))
    return views[0] if len(views) == 1 else views


implements("atleast_1d")(functools.partial(_at_least, [None]))
implements("atleast_2d")(functools.partial(_at_least, [(None, None), None]))
implements("atleast_3d")(functools.partial(_at_least, [(None,) * 3, (None, ..., None), (..., None)]))


FUNCTIONS.inherit("moveaxis rollaxis flip array_split split vsplit hsplit dsplit unstack")
implements("flipud")(lambda m: np.flip(m, 0))
implements("fliplr")(lambda m: np.flip(m, 1))


@implements("rot90")
def rot90(m: ShardedArray, k: int = 1, axes: Any = (0, 1)) -> Any:
    first, second = as_axes(axes, m.ndim)
    turned = np.flip(m, [(), (second,), (first, second), (first,)][k % 4])
    return turned.swapaxes(first, second) if k % 2 else turned


@implements("broadcast_to")
def broadcast_to(array: ShardedArray, shape: Any, subok: bool = False) -> ShardedArray:
    shape = as_shape(shape)
    if np.broadcast_shapes(array.shape, shape) != shape:
        raise ValueError(f"cannot broadcast shape {array.shape} to {shape}")
    geometry = stretched(array._own, shape)
    result = wrap(np.broadcast_to(aligned(array, geometry), geometry.local_shape), geometry)
    own = [0 if length == 1 else step for length, step in zip(array.shape, strides_of(array), strict=True)]
    result._strides = (*[0] * (len(shape) - array.ndim), *own)
    return array._alias(result, is_copy=operand_of(geometry, array.shape) is not array._geometry)


@implements("broadcast_arrays")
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
    result = a._alias(wrap(change(a._local), a._own))
    result._strides = tuple(stride * (1 if sample.itemsize == a.itemsize else 2) for stride in strides_of(a))
    return result


def field(a: ShardedArray, names: Any) -> ShardedArray:
    return _reinterpreted(a, lambda local: local[names])


@implements(".view")
def view(a: ShardedArray, dtype: Any) -> ShardedArray:
    return a[...] if np.dtype(dtype) == a.dtype else _reinterpreted(a, lambda x: x.view(dtype))


implements("real")(lambda val: _reinterpreted(val, np.real) if val.dtype.kind == "c" else val)
implements("imag")(lambda val: _reinterpreted(val, np.imag))

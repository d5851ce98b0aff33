"""Sum, mean, minimum and maximum: each rank reduces its shard, then the ranks that share an axis combine."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import _native
from ._arguments import Array, as_array, as_axes
from ._boxes import box_shape
from ._layout import Layout, Part
from ._mesh import peers
from ._placements import is_reducible, kind_of
from ._ranks import group_of
from ._redistribute import resolve

_UFUNCS: dict[str, np.ufunc] = {"sum": np.add, "min": np.minimum, "max": np.maximum}


def reduce(part: Part, name: str, axis: Any, dtype: DTypeLike | None, keepdims: bool) -> Part:
    ndim = len(part.shape)
    axes = tuple(range(ndim)) if axis is None else as_axes(axis, ndim)
    count = math.prod(part.shape[each] for each in axes)
    op = "sum" if name == "mean" else name
    if op != "sum" and count == 0:
        raise ValueError(f"{name} of no elements: shape {part.shape} is empty along axes {axes}")
    # A trial on one element finds NumPy's result type, and raises its errors on every rank alike.
    options = {} if dtype is None else {"dtype": dtype}
    trial = getattr(np.zeros(1, part.local.dtype), name)(keepdims=True, **options)
    result_type = as_array(trial, f"the {name}").dtype
    is_half = op == "sum" and kind_of(result_type) == "f" and result_type.itemsize == 2

    part = resolve(part)
    local = _combine(part, op, axes, np.dtype(np.float32) if is_half else result_type)
    if name == "mean":
        # An array, since NumPy would round a Python integer to the sum's own precision.
        local = local / np.full((1,) * local.ndim, count)
    local = np.asarray(local).astype(result_type, copy=False)

    kept = [each for each in range(ndim) if keepdims or each not in axes]
    shape = tuple(1 if each in axes else part.shape[each] for each in kept)
    layout = Layout(part.layout.mesh, tuple(() if each in axes else part.layout.cuts[each] for each in kept))
    return Part(local if keepdims else local.squeeze(axes), shape, layout, part.rank)


def _combine(part: Part, op: str, axes: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """The finished reduction, with the reduced axes kept at length 1."""
    layout, ufunc = part.layout, _UFUNCS[op]
    members = peers(layout.mesh, part.rank, [mesh_axis for axis in axes for mesh_axis in layout.cuts[axis]])

    def contributes(rank: int) -> bool:
        return op == "sum" or all(box_shape(layout.box(part.shape, rank))[axis] for axis in axes)

    if contributes(part.rank):
        accumulator = dtype if op == "sum" and dtype.kind != "m" else None
        own = np.asarray(ufunc.reduce(part.local, axes, accumulator, keepdims=True), dtype)
    else:
        shape = [1 if axis in axes else length for axis, length in enumerate(part.local.shape)]
        own = np.full(shape, _loser(dtype, op), dtype) if is_reducible(dtype, op) else np.zeros(shape, dtype)
    if len(members) == 1:
        return own
    if is_reducible(dtype, op):
        _native.all_reduce(own, op, group=group_of(members))
        return own
    # Dates, long doubles and the order of complex numbers are known to NumPy alone.
    stack = np.empty((len(members), *own.shape), dtype)
    _native.all_gather(stack, own, group=group_of(members))
    return np.asarray(ufunc.reduce(stack[[contributes(member) for member in members]], axis=0))


def _loser(dtype: np.dtype[Any], op: str) -> bool | int | float:
    """What an empty shard offers to a minimum or maximum, to leave it unchanged."""
    if dtype.kind == "b":
        return op == "min"
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if op == "min" else np.iinfo(dtype).min
    return math.inf if op == "min" else -math.inf

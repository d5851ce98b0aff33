"""Reductions: each rank reduces its shard, then the ranks that share the reduced axes combine the results."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._api.operation import raise_shared
from ..._api.user_reductions import identity_of
from ..._ndarray.arguments import Array, as_array, as_axis, is_half, kind_of
from .. import _comm
from .._array import ShardedArray, wrap
from .._boxes import box_shape
from .._dispatch import implements, implements_each, unsupported
from .._geometry import Geometry, is_cut
from .._placements import is_reducible
from .operands import aligned, axes_of, can_uncut, map_elements, operand, shape_of, shard, uncut

Axes = tuple[int, ...]

# The ufuncs whose order does not matter, and the collective's reduction for those that have one.
ASSOCIATIVE: dict[np.ufunc, str | None] = {
    np.add: "sum",
    np.multiply: "prod",
    np.minimum: "min",
    np.maximum: "max",
    np.logical_and: "min",
    np.logical_or: "max",
    np.logical_xor: "bxor",
    np.bitwise_and: "band",
    np.bitwise_or: "bor",
    np.bitwise_xor: "bxor",
    **dict.fromkeys([np.fmin, np.fmax, np.logaddexp, np.logaddexp2, np.hypot, np.gcd]),
}
_GATHERED = 1 << 14  # elements that the combining step may always gather at once


def reduced(local: Any, source: Geometry, axes: Axes, keepdims: bool) -> ShardedArray:
    """The array whose shard is `local`, in which `axes` have length 1."""
    kept = [axis for axis in range(len(source.shape)) if keepdims or axis not in axes]
    shape = tuple(1 if axis in axes else source.shape[axis] for axis in kept)
    geometry = source.like(shape, (() if axis in axes else source.layout.cuts[axis] for axis in kept))
    return wrap(np.asarray(local).reshape(geometry.local_shape), geometry)


def finished(local: Any, source: Geometry, axis: Any, keepdims: bool) -> Any:
    """The same for a user's `axis`. A reduction of the whole array gives a NumPy scalar."""
    result = reduced(local, source, axes_of(axis, len(source.shape)), keepdims)
    return result._local[()] if axis is None and not keepdims else result


def _holds_some(geometry: Geometry, axes: Axes, rank: int) -> bool:
    return all(box_shape(geometry.layout.box(geometry.shape, rank))[axis] for axis in axes)


def _kept_shape(local: Array, axes: Axes) -> list[int]:
    return [1 if axis in axes else length for axis, length in enumerate(local.shape)]


def combine(own: Array, merge: Callable[[Array], Array], geometry: Geometry, axes: Axes, skip: bool) -> Array:
    """The general combining step: `merge` reduces the first axis of the ranks' stacked results.

    With `skip`, ranks that hold nothing along `axes` are left out.
    """
    members = geometry.peers(axes)
    present = [not skip or _holds_some(geometry, axes, member) for member in members]
    flat = own.reshape(-1)
    step = max(_GATHERED, flat.size) // len(members) + 1
    for start in range(0, flat.size if len(members) > 1 else 0, step):
        flat[start : start + step] = merge(_comm.stacked(flat[start : start + step], members)[present])
    return flat.reshape(own.shape)


def reduce_with(
    ufunc: np.ufunc,
    a: ShardedArray,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    """`ufunc.reduce`."""
    axes = axes_of(axis, a.ndim)
    options = {} if initial is None else {"initial": initial}
    if ufunc.identity is None and initial is None and not math.prod(a.shape[each] for each in axes):
        name = ASSOCIATIVE.get(ufunc) or ufunc.__name__
        raise ValueError(f"{name} of no elements: shape {a.shape} is empty along axes {axes}")
    # A trial on one element finds NumPy's result type, and raises its errors on every rank alike.
    mask: Any = where is True or [True]
    trial = ufunc.reduce(np.ones(1, a.dtype), 0, dtype, keepdims=True, where=mask, **options)
    result_type = as_array(trial, "the result").dtype
    work_type = np.dtype(np.float32) if ufunc is np.add and is_half(result_type) else result_type
    if ufunc not in ASSOCIATIVE and not can_uncut(a, axes):
        unsupported(f"{ufunc.__name__}.reduce along an axis that is cut")
    geometry = a._own.resolved() if ufunc in ASSOCIATIVE else uncut(a._own, axes)
    local, members = a._shard_under(geometry), geometry.peers(axes)
    if where is not True:
        options["where"] = aligned(_fitting(where, a), geometry)
    if ufunc.identity is not None and geometry.rank != members[0]:
        options.pop("initial", None)  # it counts once
    op = ASSOCIATIVE.get(ufunc)
    is_native = op is not None and is_reducible(work_type, op)
    may_lack = ufunc.identity is None and initial is None
    if may_lack and not _holds_some(geometry, axes, geometry.rank):
        own = np.zeros(_kept_shape(local, axes), work_type)
        if is_native:
            own[...] = identity_of(ufunc, work_type)
    else:
        is_default = work_type.kind in "mM" or (dtype is None and work_type == result_type)
        total = ufunc.reduce(local, axes, None if is_default else work_type, keepdims=True, **options)
        own = np.asarray(total, work_type)
    if op and is_native:
        _comm.all_reduce(own, op, members)
    else:  # dates, long doubles and the order of complex numbers are known to NumPy alone
        own = combine(own, ufunc.reduce, geometry, axes, may_lack)
    return finished(own.astype(result_type, copy=False), geometry, axis, keepdims)


def _fitting(mask: Any, a: ShardedArray) -> Any:
    mask = operand(mask)
    if np.broadcast_shapes(shape_of(mask), a.shape) != a.shape:
        raise ValueError(f"where has shape {shape_of(mask)}, which does not broadcast to {a.shape}")
    return mask


_UFUNCS = {"sum": np.add, "prod": np.multiply, "nanmin": np.fmin, "nanmax": np.fmax}
for _names, _ufunc in (_UFUNCS | {"min amin": np.minimum, "max amax": np.maximum}).items():
    implements(_names)(functools.partial(reduce_with, _ufunc))
implements("ptp")(lambda a, *args, **options: np.subtract(a.max(*args, **options), a.min(*args, **options)))
implements("all")(lambda a, axis=None, **options: reduce_with(np.logical_and, a, axis, bool, **options))
implements("any")(lambda a, axis=None, **options: reduce_with(np.logical_or, a, axis, bool, **options))
implements("nansum")(lambda a, *args, **options: np.sum(without_nan(a, 0), *args, **options))
implements("nanprod")(lambda a, *args, **options: np.prod(without_nan(a, 1), *args, **options))


def may_hold_nan(a: ShardedArray) -> bool:
    return kind_of(a.dtype) in "fc"


def without_nan(a: ShardedArray, value: float) -> Any:
    if not may_hold_nan(a):
        return a
    return map_elements(lambda local: np.where(np.isnan(local), np.array(value, a.dtype), local), a)


@implements("count_nonzero")
def count_nonzero(a: ShardedArray, axis: Any = None, *, keepdims: bool = False) -> Any:
    axes, (local, geometry) = axes_of(axis, a.ndim), shard(a)
    counts = np.array(np.count_nonzero(local, None if axis is None else axes), np.intp)
    _comm.all_reduce(counts, "sum", geometry.peers(axes))
    result = reduced(counts, geometry, axes, keepdims)
    return type(np.count_nonzero(False))(counts) if axis is None and not keepdims else result


@implements_each("argmin argmax")
def _arg(find: Any, a: ShardedArray, axis: int | None = None, *, keepdims: bool = False) -> Any:
    """Each rank finds its best element and that one's global index. Among equals the first wins."""
    axes = axes_of(None if axis is None else as_axis(axis, a.ndim), a.ndim)
    if not math.prod(a.shape[each] for each in axes):
        raise ValueError(f"{find.__name__} of no elements: shape {a.shape} is empty along axes {axes}")
    find(np.zeros(1, a.dtype))
    local, geometry = shard(a)
    if axis is not None and not is_cut(geometry, axes):
        return reduced(find(local, axis), geometry, axes, keepdims)
    best = np.zeros(_kept_shape(local, axes), [("value", a.dtype), ("index", np.intp)])
    if local.size and axis is None:
        place = np.unravel_index(find(local), local.shape) if a.ndim else ()
        starts = [start + offset for (start, _), offset in zip(geometry.span, place, strict=True)]
        best["value"], best["index"] = local[place], np.ravel_multi_index(starts, a.shape) if a.ndim else 0
    elif local.size:
        found = find(local, axis, keepdims=True)
        best["value"] = np.take_along_axis(local, found, axis)
        best["index"] = found + geometry.span[axes[0]][0]

    def merge(stack: Array) -> Array:
        stack = np.take_along_axis(stack, np.argsort(stack["index"], axis=0), 0)
        return np.take_along_axis(stack, find(stack["value"], 0, keepdims=True), 0)[0]  # type: ignore[no-any-return]

    indices = combine(best, merge, geometry, axes, skip=True)["index"].copy()
    return finished(indices, geometry, axis, keepdims)


@implements_each("nanargmin nanargmax")
def _nanarg(function: Any, a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
    if may_hold_nan(a) and a.size and np.any(np.all(np.isnan(a), axis)):
        raise_shared(ValueError("All-NaN slice encountered"))
    find, worst = (np.argmin, math.inf) if function is np.nanargmin else (np.argmax, -math.inf)
    return _arg(find, without_nan(a, worst), axis, keepdims=keepdims)

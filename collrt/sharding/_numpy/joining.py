"""Joining, rolling, padding and repeating: each fills a new array by assigning to views of it."""

import functools
import itertools
from typing import Any

import numpy as np

from ..._api.operation import raise_shared
from ..._ndarray.arguments import as_array, as_axis, as_shape
from .._array import ShardedArray, wrap
from .._creation import join
from .._dispatch import implements, implements_each, unsupported
from .operands import aligned, all_sharded, along, can_uncut, empty, lead_among, map_lanes, replaced, shard
from .reshaping import flat, reshape
from .tiles import assign
from .views import broadcast_to, expand_dims


@implements("concatenate")
def concatenate(arrays: Any, axis: int | None = 0, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    pieces = all_sharded(*arrays)
    if axis is None:
        pieces, axis = [flat(piece) for piece in pieces], 0
    if not pieces[0].ndim:
        raise ValueError("arrays without an axis cannot be concatenated")
    axis = as_axis(axis, pieces[0].ndim)
    for piece in pieces:
        if piece.ndim <= axis or replaced(piece.shape, axis, 0) != replaced(pieces[0].shape, axis, 0):
            raise ValueError(f"shapes {pieces[0].shape} and {piece.shape} must differ only along axis {axis}")
    trial = np.concatenate([np.empty(0, piece.dtype) for piece in pieces], dtype=dtype, casting=casting)
    lead = lead_among(pieces)
    shape = replaced(lead.shape, axis, sum(piece.shape[axis] for piece in pieces))
    result, start = empty(lead.like(shape, lead.layout.cuts), as_array(trial, "the result").dtype), 0
    for piece in pieces:
        assign(result[along(axis, slice(start, start := start + piece.shape[axis]))], piece)
    return result


@implements("stack")
def stack(arrays: Any, axis: int = 0, **options: Any) -> Any:
    pieces = all_sharded(*arrays)
    if len({piece.shape for piece in pieces}) > 1:
        raise ValueError(f"arrays to stack must have one shape, not {[piece.shape for piece in pieces]}")
    return concatenate([expand_dims(piece, axis) for piece in pieces], axis, **options)


@implements_each("vstack hstack dstack column_stack")
def _stack_along(function: Any, tup: Any, **options: Any) -> Any:
    at_least, axis = _STACKS[function]
    pieces = [at_least(piece) for piece in all_sharded(*tup)]
    return concatenate(pieces, min(axis, pieces[0].ndim - 1), **options)


_STACKS: Any = {np.vstack: (np.atleast_2d, 0), np.hstack: (np.atleast_1d, 1), np.dstack: (np.atleast_3d, 2)}
_STACKS[np.column_stack] = lambda x: x if x.ndim > 1 else np.atleast_2d(x).T, 1
implements("append")(lambda arr, values, axis=None: concatenate([arr, values], axis))


@implements("delete")
def delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    arr, _ = all_sharded(arr, obj if isinstance(obj, ShardedArray) else 0)
    arr, axis = (flat(arr), 0) if axis is None else (arr, as_axis(axis, arr.ndim))
    keep = empty(arr._own.like([arr.shape[axis]], [arr._geometry.layout.cuts[axis]]), bool)
    keep[...] = True
    keep[obj] = False
    return arr[along(axis, keep)]


@implements("roll")
def roll(a: ShardedArray, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        rolled, geometry = reshape(roll(flat(a), shift, 0), a.shape), a._own.resolved()
        return wrap(rolled._shard_under(geometry), geometry)
    shifts = [0] * a.ndim
    for amount, each in np.broadcast(shift, axis):
        shifts[as_axis(each, a.ndim)] += int(amount)
    a = wrap(*shard(a))
    moves = []
    for amount, length in zip(shifts, a.shape, strict=True):
        k = amount % max(1, length)
        moves.append([np.s_[:-k, k:], np.s_[-k:, :k]] if k else [np.s_[:, :]])
    result = empty(a._geometry, a.dtype)
    for block in itertools.product(*moves):
        assign(result[(*(new for _, new in block), ...)], a[(*(old for old, _ in block), ...)])
    return result


_PAD_SOURCES = {  # where in an axis of length n the value for position i comes from
    "edge": lambda i, n: np.clip(i, 0, n - 1),
    "wrap": lambda i, n: i % n,
    "symmetric": lambda i, n: np.minimum(i % (2 * n), (-1 - i) % (2 * n)),
    "reflect": lambda i, n: np.minimum(i % max(1, 2 * n - 2), -i % max(1, 2 * n - 2)),
}
_PAD_STATISTICS: dict[str, Any] = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}


@implements("pad")
def pad(array: ShardedArray, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    if isinstance(pad_width, dict):
        by_axis = {as_axis(axis, array.ndim): width for axis, width in pad_width.items()}
        pad_width = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(array.ndim)]
    widths = np.broadcast_to(pad_width, (array.ndim, 2))
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ValueError(f"pad_width must be integers that are not negative, not {pad_width!r}")
    # On a tiny array, NumPy checks the mode and its options.
    np.pad(np.ones([min(1, n) for n in array.shape], array.dtype), np.minimum(widths, 1), mode, **options)
    if mode not in ("constant", "empty") and (options or mode not in {**_PAD_SOURCES, **_PAD_STATISTICS}):
        return _pad_lanes(array, widths, mode, options)
    inner = [slice(before, before + n) for (before, _), n in zip(widths.tolist(), array.shape, strict=True)]
    result: Any = np.empty_like(array, shape=np.add(array.shape, widths.sum(axis=1)))
    result[(*inner, ...)] = array
    constants = np.broadcast_to(options.get("constant_values", 0), (array.ndim, 2))
    for axis, length in enumerate(array.shape if mode != "empty" and result.size else ()):
        # Earlier axes are padded by now, and later ones not yet.
        lanes = np.moveaxis(result[(*[slice(None)] * (axis + 1), *inner[axis + 1 :])], axis, 0)
        body, (before, after) = lanes[inner[axis]], widths[axis].tolist()
        for side, (start, stop) in enumerate([(-before, 0), (length, length + after)]):
            if start == stop:
                continue
            if mode == "constant":
                values = constants[axis, side]
            elif mode in _PAD_SOURCES:
                values = lanes[_PAD_SOURCES[mode](np.arange(start, stop), length) + before]
            else:
                values = _PAD_STATISTICS[mode](body, axis=0, keepdims=True)
                values = values.round() if array.dtype.kind in "iu" else values
            lanes[before + start : before + stop] = values
    return result


def _pad_lanes(array: ShardedArray, widths: Any, mode: Any, options: dict[str, Any]) -> ShardedArray:
    padded = [axis for axis in range(array.ndim) if widths[axis].any()]
    if callable(mode) or not all(can_uncut(array, [axis]) for axis in padded):
        unsupported(f"pad with mode {mode!r} and {options} along an axis that must stay cut")
    for axis in padded:
        alone = widths * (np.arange(array.ndim) == axis)[:, None]
        array = map_lanes(functools.partial(np.pad, pad_width=alone, mode=mode, **options), array, axis)
    return array if padded else array.copy()


@implements("repeat")
def repeat(a: Any, repeats: Any, axis: int | None = None) -> ShardedArray:
    a, repeats = all_sharded(a, repeats)
    a, axis = (flat(a), 0) if axis is None else (a, as_axis(axis, a.ndim))
    if repeats.shape not in ((), (1,), (a.shape[axis],)) or (repeats.size and repeats.min() < 0):
        raise_shared(ValueError(f"repeats must be one count or {a.shape[axis]}, and not negative"))
    local, geometry = shard(a)
    counts = aligned(repeats, geometry.like([a.shape[axis]], [geometry.layout.cuts[axis]]))
    return wrap(*join(np.repeat(local, counts, axis), geometry, axis))


@implements("tile")
def tile(A: ShardedArray, reps: Any) -> Any:
    counts = as_shape(reps.full() if isinstance(reps, ShardedArray) else reps, "reps")
    result = A[(*[None] * (len(counts) - A.ndim), ...)]
    for axis, count in enumerate(counts, result.ndim - len(counts)):
        if count != 1:
            shape = (*result.shape[:axis], count, *result.shape[axis:])
            copies = broadcast_to(expand_dims(result, axis), shape)
            result = reshape(copies, replaced(result.shape, axis, count * result.shape[axis]), copy=True)
    return result if set(counts) - {1} else result.copy()

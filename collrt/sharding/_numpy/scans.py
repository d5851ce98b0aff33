"""Running sums and their relatives, and differences."""

import functools
from typing import Any

import numpy as np

from ..._ndarray.arguments import as_array, as_axis
from .. import _comm
from .._array import ShardedArray, wrap
from .._dispatch import implements, implements_each, unsupported
from .._geometry import is_cut
from .operands import along, axes_of, can_uncut, map_lanes, operand, replaced, shape_of, shard
from .reductions import ASSOCIATIVE, without_nan
from .reshaping import flat


def accumulate(ufunc: np.ufunc, a: ShardedArray, axis: int = 0, dtype: Any = None) -> ShardedArray:
    """`ufunc.accumulate`. Each rank scans its shard, then adds the total of the shards before it."""
    axis = as_axis(axis, a.ndim)
    members = a._own.ordered_peers(axis)
    # Along a short axis, the ranks' totals would outweigh a shard.
    is_short = a.shape[axis] < len(members) ** 2
    if not is_cut(a._geometry, [axis]) or ((is_short or ufunc not in ASSOCIATIVE) and can_uncut(a, [axis])):
        return map_lanes(lambda local: ufunc.accumulate(local, axis, dtype), a, axis)
    if ufunc not in ASSOCIATIVE:
        unsupported(f"{ufunc.__name__}.accumulate along an axis that is cut")
    local, geometry = shard(a)
    own = as_array(ufunc.accumulate(local, axis, dtype), "the result")
    last = own.take([-1], axis) if own.shape[axis] else np.zeros(replaced(own.shape, axis, 1), own.dtype)
    totals, edges = _comm.stacked(last, members), geometry.layout.edges(axis, a.shape[axis])
    before = [piece for piece in range(members.index(geometry.rank)) if edges[piece] < edges[piece + 1]]
    if before:
        ufunc(functools.reduce(ufunc, totals[before]), own, out=own)
    return wrap(own, geometry)


@implements_each("cumsum cumprod nancumsum nancumprod")
def _running(function: Any, a: Any, axis: int | None = None, dtype: Any = None) -> ShardedArray:
    ufunc: Any = np.add if function.__name__.endswith("sum") else np.multiply
    a = without_nan(a, ufunc.identity) if function.__name__.startswith("nan") else a
    return accumulate(ufunc, flat(a) if axis is None or not a.ndim else a, axis or 0, dtype)


@implements("diff")
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if n < 0:
        raise ValueError(f"the order of a difference must not be negative, but is {n}")
    if n == 0:
        return a
    a = operand(a)
    axis = as_axis(axis, a.ndim)
    pieces = [operand(piece) for piece in (prepend, a, append) if piece is not None]
    if len(pieces) > 1:
        edge = replaced(a.shape, axis, 1)
        a = np.concatenate([x if shape_of(x) else np.broadcast_to(x, edge) for x in pieces], axis)
    step = np.not_equal if a.dtype == bool else np.subtract
    for _ in range(n):
        a = step(a[along(axis, slice(1, None))], a[along(axis, slice(-1))])
    return a


implements("ediff1d")(lambda ary: diff(flat(ary)))


@implements("gradient")
def gradient(f: Any, *spacings: Any, axis: Any = None) -> Any:
    axes = axes_of(axis, f.ndim)
    if any(map(np.ndim, spacings)) or len(spacings) not in (0, 1, len(axes)):
        unsupported("gradient with coordinates", "pass one spacing, or one for each axis")
    f = f if f.dtype.kind in "fc" else f.astype(float)
    slopes = []
    for each, spacing in zip(axes, (spacings or (1.0,)) * len(axes), strict=False):
        if f.shape[each] < 2:
            raise ValueError(f"a gradient needs two elements along axis {each}, but the shape is {f.shape}")
        slope, values = np.empty_like(f), np.moveaxis(f, each, 0)
        lanes = np.moveaxis(slope, each, 0)
        lanes[1:-1] = (values[2:] - values[:-2]) / (2.0 * spacing)
        lanes[:1] = (values[1:2] - values[:1]) / spacing
        lanes[-1:] = (values[-1:] - values[-2:-1]) / spacing
        slopes.append(slope)
    return slopes[0] if len(slopes) == 1 else tuple(slopes)

"""New sharded arrays, of which each rank makes only its own shard."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._ndarray.arguments import Array, as_array
from . import _comm
from ._array import ShardedArray, wrap
from ._boxes import index_of, runs
from ._creation import generate, geometry_of
from ._geometry import Geometry, slabs
from ._mesh import everyone
from ._operations import operation
from ._redistribute import move
from ._sharding import Sharding, checked_sharding


def _new(shape: Any, sharding: Sharding, dtype: Any, make: Callable[[Geometry], Array]) -> ShardedArray:
    geometry = geometry_of(shape, checked_sharding(sharding))
    if np.dtype(dtype).subdtype:
        raise TypeError(f"dtype {dtype!r} is an array itself, and would add axes to each shard")
    return wrap(generate(geometry, dtype, make), geometry, sharding)


def zeros(shape: Any, sharding: Sharding, dtype: DTypeLike = float) -> ShardedArray:
    """`np.zeros`, sharded."""
    return _new(shape, sharding, dtype, lambda geometry: np.zeros(geometry.local_shape, dtype))


def ones(shape: Any, sharding: Sharding, dtype: DTypeLike = float) -> ShardedArray:
    """`np.ones`, sharded."""
    return _new(shape, sharding, dtype, lambda geometry: np.ones(geometry.local_shape, dtype))


def full(
    shape: Any, fill_value: ArrayLike, sharding: Sharding, dtype: DTypeLike | None = None
) -> ShardedArray:
    """`np.full`, sharded. `fill_value` is a scalar, or an array that broadcasts to `shape`."""
    fill = as_array(fill_value, "fill_value")
    values = np.broadcast_to(fill if dtype is None else np.full(fill.shape, fill_value, dtype), shape)
    return _new(shape, sharding, values.dtype, lambda geometry: values[index_of(geometry.span)].copy())


def arange(*bounds: Any, sharding: Sharding | None = None, dtype: Any = None) -> ShardedArray:
    """`np.arange`, sharded: `arange([start,] stop[, step], sharding)`."""
    if sharding is None and bounds:
        bounds, sharding = bounds[:-1], bounds[-1]
    sharding = checked_sharding(sharding)
    if not 1 <= len(bounds) <= 3 or any(np.ndim(x) or np.asarray(x).dtype.kind not in "iuf" for x in bounds):
        raise TypeError(f"arange takes the real numbers [start,] stop[, step] and a sharding, not {bounds}")
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    dtype = np.arange(start * 0, stop * 0, step, dtype=dtype).dtype
    low, high, stride = (np.asarray(x).item() for x in (start, stop, step))
    length = max(0, math.ceil((high - low) / stride))
    # NumPy rounds the first two values to the dtype, and goes on by their difference.
    head = np.array([low, low + stride if length > 1 else low]).astype(dtype)

    def make(geometry: Geometry) -> Array:
        work = head.astype(np.float32) if head.dtype == np.float16 else head
        values: Array = np.arange(*geometry.span[0]).astype(work.dtype, copy=False)
        values *= work[1:] - work[:1]
        values += work[:1]
        known = head[slice(*geometry.span[0])]
        values[: len(known)] = known
        return values.astype(head.dtype, copy=False)

    return _new(length, sharding, dtype, make)


def random(shape: Any, sharding: Sharding, seed: Any = None, dtype: DTypeLike = float) -> ShardedArray:
    """The values of `np.random.default_rng(seed).random(shape, dtype)`, whatever the sharding.

    Without a seed, the ranks agree on a fresh one.
    """
    target, dtype = geometry_of(shape, checked_sharding(sharding)), np.dtype(dtype)
    if dtype not in (np.float32, np.float64):
        raise TypeError(f"random makes float32 or float64, not {dtype}")
    if not target.is_member:
        return zeros(shape, sharding, dtype)
    return wrap(operation("sharding.random", _draw, target, seed, dtype), target, sharding)


def _draw(target: Geometry, seed: Any, dtype: np.dtype[Any]) -> Array:
    if seed is None:
        seed, members = np.random.SeedSequence().generate_state(4), everyone(target.layout.mesh)
        _comm.broadcast(seed, members[0], members)
    bits = np.random.PCG64(seed)
    origin, generator = bits.state, np.random.Generator(bits)
    source = slabs(target.resolved(), dtype.itemsize)
    local = np.empty(source.local_shape, dtype)
    for place, start in runs(source.shape, source.span):
        # One step of the generator gives 8 bytes: one float64, or two float32.
        steps, skipped = divmod(start, 8 // dtype.itemsize)
        bits.state = origin
        bits.advance(steps)
        generator.random(skipped, dtype)
        generator.random(dtype=dtype, out=local.reshape(-1)[place])
    return move(local, source, target)

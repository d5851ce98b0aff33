"""Medians and quantiles: NumPy's own where the axes can be made whole, else a selection in each lane."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._ndarray.arguments import Array, kind_of
from .._array import ShardedArray
from .._dispatch import implements_each
from .operands import axes_of, can_uncut, uncut, whole_array
from .reductions import reduced
from .reshaping import flat
from .sorting import order_statistics
from .views import moveaxis

# Each method's position among n sorted values, counted from 0 (Hyndman and Fan, 1996).
_PICKED: dict[str, Callable[[int, Any], Any]] = {
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.around((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q) - 1,
    "closest_observation": lambda n, q: np.around(n * q) - 1,
}
_INTERPOLATED: dict[str, Callable[[int, Any], Any]] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: (np.floor((n - 1) * q) + np.ceil((n - 1) * q)) / 2,
    "averaged_inverted_cdf": lambda n, q: (np.ceil(n * q) + np.floor(n * q) - 1) / 2,
    "interpolated_inverted_cdf": lambda n, q: n * q - 1,
    "hazen": lambda n, q: n * q - 1 / 2,
    "weibull": lambda n, q: (n + 1) * q - 1,
    "median_unbiased": lambda n, q: (n + 1 / 3) * q - 2 / 3,
    "normal_unbiased": lambda n, q: (n + 1 / 4) * q - 5 / 8,
}


def _order_statistic(
    local: Any, of_lane: Any, skip_nan: bool, a: ShardedArray, axis: Any, keepdims: bool
) -> Any:
    """`local(x, axis)` is NumPy's function. `of_lane(values, n)` is the same for the n least of a vector."""
    axes = axes_of(axis, a.ndim)
    count = math.prod(a.shape[each] for each in axes)
    trial = np.asarray(local(np.ones(min(1, count), a.dtype), None))
    kept = [each for each in range(a.ndim) if each not in axes]
    if can_uncut(a, axes):
        geometry = uncut(a._own, axes)
        shard = a._shard_under(geometry)
        values = np.empty((*trial.shape, *(shard.shape[each] for each in kept)), trial.dtype)
        values[...] = local(shard, axes) if shard.size else trial[(..., *[None] * len(kept))]
    else:
        geometry = a._own.like(a.shape, [()] * a.ndim)
        lanes = moveaxis(a, kept, range(len(kept)))
        values = np.empty((*trial.shape, *lanes.shape[: len(kept)]), trial.dtype)
        for index in np.ndindex(lanes.shape[: len(kept)]):  # fewer lanes than ranks, or about as many
            lane = flat(lanes[(*index, ...)])
            valid = count - int(np.count_nonzero(np.isnan(lane))) if kind_of(a.dtype) in "fcmM" else count
            has_answer = valid == count or (skip_nan and valid)
            answer = of_lane(lane, valid) if has_answer else local(lane.max(keepdims=True).full(), None)
            values[(..., *index)] = answer
    front = trial.ndim
    stacked = geometry.like(trial.shape + a.shape, [()] * front + list(geometry.layout.cuts))
    result = reduced(values, stacked, tuple(front + each for each in axes), keepdims)
    return result._local[()] if axis is None and not keepdims else result


@implements_each("median nanmedian")
def _median(
    function: Any, a: ShardedArray, axis: Any = None, *, overwrite_input: bool = False, keepdims: bool = False
) -> Any:
    def of_lane(values: ShardedArray, count: int) -> Any:
        return np.median(order_statistics(values, np.arange((count - 1) // 2, count // 2 + 1)))

    return _order_statistic(function, of_lane, function is np.nanmedian, a, axis, keepdims)


@implements_each("quantile percentile nanquantile nanpercentile")
def _quantile(
    function: Any,
    a: Any,
    q: Any,
    axis: Any = None,
    *,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Any:
    q = whole_array(q)
    if not isinstance(a, ShardedArray):
        return function(a, q, axis, method=method, keepdims=keepdims)
    fractions = np.asarray(q, float) / (100 if "percentile" in function.__name__ else 1)

    def of_lane(values: ShardedArray, count: int) -> Array:
        places = np.clip({**_PICKED, **_INTERPOLATED}[method](count, fractions), 0, count - 1).ravel()
        below = places.astype(np.intp)
        pairs = order_statistics(values, np.column_stack([below, np.minimum(below + 1, count - 1)]))
        if method in _PICKED:
            return np.reshape(pairs[:, 0], fractions.shape)
        return np.reshape(list(map(np.quantile, pairs, places - below)), fractions.shape)

    def local(x: Array, axis: Any) -> Any:
        return function(x, q, axis, method=method)

    return _order_statistic(local, of_lane, "nan" in function.__name__, a, axis, keepdims)

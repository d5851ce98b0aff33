"""Means, variances and norms, in terms of the reductions."""

import math
from typing import Any

import numpy as np

from ..._api.operation import raise_shared
from ..._ndarray.arguments import Array, as_axes, is_half
from .._array import ShardedArray, wrap
from .._dispatch import implements, implements_each, unsupported
from .operands import aligned, all_sharded, axes_of, map_elements, operand, shard
from .reductions import Axes, finished, may_hold_nan


def _mean_and_count(a: ShardedArray, axes: Axes, dtype: Any, where: Any) -> tuple[Any, Any]:
    accumulator = None if a.dtype.kind == "m" else np.float32 if is_half(dtype) else dtype
    total = a.sum(axes, accumulator, keepdims=True, where=where)
    if where is True:
        # An array, since NumPy would round a Python integer to the sum's own precision.
        count = np.full((1,) * max(1, a.ndim), math.prod(a.shape[axis] for axis in axes))
    else:
        mask = wrap(np.broadcast_to(aligned(operand(where), a._geometry), a._local.shape), a._geometry)
        count = np.count_nonzero(mask, axes, keepdims=True)._local
    mean = (total._local / count).astype(total.dtype, copy=False).reshape(total._local.shape)
    return wrap(mean, total._geometry), count


def _ignoring_nan(a: ShardedArray, where: Any, skip_nan: bool) -> Any:
    return ~np.isnan(a) & where if skip_nan and may_hold_nan(a) else where


@implements_each("mean nanmean")
def _mean(
    function: Any, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True
) -> Any:
    result_type = np.ones(1, a.dtype).mean(dtype=dtype, keepdims=True).dtype
    axes, a = axes_of(axis, a.ndim), wrap(*shard(a))
    mean, _ = _mean_and_count(a, axes, result_type, _ignoring_nan(a, where, function is np.nanmean))
    return finished(mean._local.astype(result_type, copy=False), a._geometry, axis, keepdims)


@implements_each("var std nanvar nanstd")
def _variance(
    function: Any,
    a: ShardedArray,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
    correction: float | None = None,
    mean: Any = None,
) -> Any:
    """In two passes, the mean and then the squared deviations, so a large offset costs no precision."""
    sample, axes = np.ones(1, a.dtype), axes_of(axis, a.ndim)
    skip_nan, take_root = function in (np.nanvar, np.nanstd), function in (np.std, np.nanstd)
    result_type = sample.var(dtype=dtype, keepdims=True).dtype
    a = wrap(*shard(a))
    where = _ignoring_nan(a, where, skip_nan)
    found, count = _mean_and_count(a, axes, sample.mean(dtype=dtype, keepdims=True).dtype, where)
    deviations = (a - (found if mean is None else mean))._shard_under(a._geometry)
    squares = wrap(_squared(deviations, out=deviations), a._geometry).sum(axes, keepdims=True, where=where)
    freedom = count - (ddof if correction is None else correction)
    variance = squares._local / np.where(freedom > 0, freedom, np.nan if skip_nan and may_hold_nan(a) else 0)
    result = np.asarray(np.sqrt(variance) if take_root else variance, result_type)
    return finished(result, a._geometry, axis, keepdims)


def _squared(x: Array, out: Array | None = None) -> Any:
    return np.asarray(x.real**2 + x.imag**2 if x.dtype.kind == "c" else np.multiply(x, x, out=out))


@implements("average")
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    if weights is None:
        mean = a.mean(axis, keepdims=keepdims)
        return (mean, np.full_like(mean, a.size / mean.size)[()]) if returned else mean
    a, weights = all_sharded(a, weights)
    if weights.shape != a.shape:
        axes = () if axis is None else as_axes(axis, a.ndim)
        if weights.shape != tuple(a.shape[each] for each in axes):
            raise ValueError(
                f"weights of shape {weights.shape} fit neither shape {a.shape} nor its axis {axis}"
            )
        weights = np.moveaxis(weights[(..., *[None] * (a.ndim - len(axes)))], range(len(axes)), axes)
    dtype = np.result_type(a.dtype, weights.dtype, *(["f8"] if a.dtype.kind in "biu" else []))
    all_weights = map_elements(lambda x, w: np.broadcast_to(w, x.shape), a, weights)
    total = all_weights.sum(axis, dtype, keepdims=keepdims)
    if np.any(total == 0):
        raise_shared(ZeroDivisionError("the weights sum to zero"))
    result = np.multiply(a, weights, dtype=dtype).sum(axis, keepdims=keepdims) / total
    return (result, total) if returned else result


@implements("cov")
def cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Any:
    given = all_sharded(*([m] if y is None else [m, y]))
    if any(x.ndim > 2 for x in given):
        raise ValueError("cov takes arrays with at most two axes")
    pieces = [np.atleast_2d(x if rowvar else x.T) for x in given]
    rows: Any = pieces[0] if y is None else np.vstack(pieces)
    rows = rows - rows.mean(1, np.result_type(rows.dtype, float), keepdims=True)
    result = (rows @ rows.T.conj()) / max(0.0, rows.shape[1] - ((0 if bias else 1) if ddof is None else ddof))
    return result.squeeze()


@implements("corrcoef")
def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    covariance = cov(x, y, rowvar)
    if not covariance.ndim:
        return covariance / covariance
    deviation = np.sqrt(covariance.diagonal().real)
    result = covariance / deviation[:, None] / deviation
    return result if result.dtype.kind == "c" else result.clip(-1, 1)


def _extreme(sizes: Any, axes: Any, sign: float) -> Any:
    return sizes.max(axes, keepdims=True, initial=0) if sign > 0 else sizes.min(axes, keepdims=True)


@implements("linalg.norm")
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    axes = axes_of(axis, x.ndim)
    if len(axes) not in (1, 2) and (ord is not None or axis is not None):
        raise ValueError(f"a norm goes over one or two axes, not {len(axes)}")
    x = x if may_hold_nan(x) else x.astype(float)
    dtype = np.empty(0, x.dtype).real.dtype.newbyteorder("=")
    x = x.astype(np.float32) if is_half(dtype) else x
    if ord is None and axis is None and not keepdims and x.ndim:
        return np.sqrt(np.vdot(x, x).real).astype(dtype)
    if ord is None or (ord == 2 and len(axes) == 1) or (ord in ("fro", "f") and len(axes) == 2):
        result = np.sqrt(map_elements(_squared, x).sum(axes, keepdims=True))
    elif len(axes) == 2:
        if ord not in (1, -1, np.inf, -np.inf):
            unsupported(f"matrix norm with ord={ord!r}", "take it from np.linalg.svd(x, compute_uv=False)")
        summed, compared = axes if abs(ord) == 1 else axes[::-1]
        sums = abs(x).sum(summed, keepdims=True)
        result = _extreme(sums, compared, ord)
    elif isinstance(ord, str):
        raise ValueError(f"ord={ord!r} is no norm of vectors")
    elif math.isinf(ord):
        result = _extreme(abs(x), axes, ord)
    elif ord == 0:
        result = np.count_nonzero(x, axes, keepdims=True)
    else:
        result = (abs(x) ** ord).sum(axes, keepdims=True) ** (1 / ord)
    return finished(result._local.astype(dtype, copy=False), result._geometry, axis, keepdims)

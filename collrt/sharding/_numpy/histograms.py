"""Histograms and counts. The ranks agree on the bins, count their shards, and add up."""

import functools
from typing import Any

import numpy as np

from ..._api.operation import raise_shared
from ..._ndarray.arguments import Array
from .. import _comm
from .._array import ShardedArray, wrap
from .._dispatch import implements, unsupported
from .._geometry import Geometry
from .._placements import is_reducible
from .operands import aligned, all_sharded, lead_among, shard, whole_array
from .reductions import combine


def _summed(counts: Array, geometry: Geometry) -> Array:
    """The sum of the counts of all shards, as a plain array."""
    if is_reducible(counts.dtype, "sum"):
        _comm.all_reduce(counts, "sum", geometry.peers())
        return counts
    return combine(counts, np.add.reduce, geometry, tuple(range(len(geometry.shape))), skip=False)


def _shards_with(weights: Any, *arrays: Any) -> tuple[Geometry, list[Any]]:
    """The shards of arrays of one shape, and last that of their weights."""
    given = all_sharded(*arrays, *([] if weights is None else [weights]))
    if len({array.shape for array in given}) > 1:
        raise ValueError(f"the values and weights differ in shape: {[array.shape for array in given]}")
    geometry = lead_among(given).resolved()
    return geometry, [aligned(array, geometry) for array in given] + [None] * (weights is None)


def _extremes(local: Array, geometry: Geometry) -> Array:
    """An array that gives NumPy the same automatic range as the whole one."""
    a = wrap(local, geometry)
    return np.array([a.min(), a.max()] if a.size else [], local.dtype)


def _checked_bins(bins: Any) -> Any:
    if isinstance(bins, str):
        unsupported(f"histogram with bins={bins!r}", "pass their number or their edges")
    return whole_array(bins)


@implements("histogram_bin_edges")
def histogram_bin_edges(a: ShardedArray, bins: Any = 10, range: Any = None, weights: Any = None) -> Array:
    extremes, bins = _extremes(*shard(a)), _checked_bins(bins)
    with _comm.checked_alike():
        return np.histogram_bin_edges(extremes, bins, range)


@implements("histogram")
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    bins = _checked_bins(bins)
    geometry, (local, weights) = _shards_with(weights, a)
    if range is None and not np.ndim(bins) and geometry.largest:
        range = tuple(_extremes(local.view(np.uint8) if local.dtype == bool else local, geometry))
    with _comm.checked_alike():
        np.histogram_bin_edges([], bins, range)
    counts, edges = np.histogram(local, bins, range, weights=weights)
    counts = _summed(counts, geometry)
    return counts / np.diff(edges).astype(float) / counts.sum() if density else counts, edges


@implements("histogram2d")
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    shares_edges = np.iterable(bins) and len(bins) != 2  # type: ignore[arg-type]
    bins = [whole_array(bins)] * 2 if shares_edges else bins
    counts, edges = histogramdd([x, y], bins, range, density, weights)
    return counts, *edges


@implements("histogramdd")
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    columns = np.atleast_2d(sample.T) if hasattr(sample, "shape") else sample
    geometry, (*columns, weights) = _shards_with(weights, *columns)
    corners, bins = [_extremes(column, geometry) for column in columns], _checked_bins(bins)
    with _comm.checked_alike():
        edges = np.histogramdd(corners, bins, range)[1]
    counts = _summed(np.histogramdd(columns, edges, weights=weights)[0], geometry)
    if density:
        counts = functools.reduce(np.divide, np.ix_(*map(np.diff, edges)), counts) / counts.sum()
    return counts, edges


@implements("bincount")
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Array:
    geometry, (local, weights) = _shards_with(weights, x)
    if local.ndim != 1:
        raise_shared(ValueError(f"bincount takes one axis, not shape {geometry.shape}"))
    extremes = _extremes(local, geometry)
    with _comm.checked_alike():
        length = len(np.bincount(extremes, minlength=minlength))
    counts = np.bincount(local, weights, length)
    is_weighted = weights is not None and geometry.largest
    return _summed(counts.astype(float, copy=False) if is_weighted else counts, geometry)

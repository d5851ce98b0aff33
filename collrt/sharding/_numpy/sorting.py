"""Sorting and `unique`. An axis is made whole if the others can take the cut; else each lane is sorted over
all its ranks, with one exchange."""

from __future__ import annotations

import functools
import math
import operator
from collections import namedtuple
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _comm
from .._arguments import Array, as_axis
from .._array import ShardedArray, wrap
from .._dispatch import implements, unsupported
from .._geometry import Geometry
from .._placements import is_half
from .indexing import flatnonzero
from .operands import can_uncut, empty, map_lanes, shard
from .reshaping import ravel, reshape
from .splitters import splits_by_partition, splits_of_sorted
from .views import moveaxis


def _exchange(values: Array, splits: Array, geometry: Geometry) -> Array:
    members = geometry.ordered_peers(0)
    counts, me = np.diff(splits), members.index(geometry.rank)
    return _comm.exchange_rows(values, counts[me], counts[:, me], members)


def _splits(find: Callable[..., Array], keys: Array, geometry: Geometry) -> Array:
    members, edges = geometry.ordered_peers(0), np.array(geometry.layout.edges(0, geometry.shape[0]))
    return find(keys, edges, members, members.index(geometry.rank))


def _sort_lane(a: ShardedArray, stable: bool) -> ShardedArray:
    geometry = a._own.resolved()
    keys = a._shard_under(geometry, copy=True)
    if stable:
        keys.sort(kind="stable")
        keys = _exchange(keys, _splits(splits_of_sorted, keys, geometry), geometry)
    else:
        _comm.trade_in_place(keys, _splits(splits_by_partition, keys, geometry), geometry.ordered_peers(0))
    keys.sort(kind="stable" if stable else None)
    return wrap(keys, geometry)


def _argsort_lane(a: ShardedArray) -> ShardedArray:
    keys, geometry = shard(a)
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    splits = _splits(splits_of_sorted, keys, geometry)
    keys = _exchange(keys, splits, geometry)
    order += geometry.span[0][0]
    order = _exchange(order, splits, geometry)
    return wrap(order[np.argsort(keys, kind="stable")], geometry)


def _by_lanes(local: Any, lane: Any, a: ShardedArray, axis: int | None, dtype: Any, order: Any) -> Any:
    a, axis = (ravel(a), 0) if axis is None else (a, as_axis(axis, a.ndim))
    if is_half(a.dtype) and a.dtype.kind == "V":  # bfloat16 does not order NaN
        return _by_lanes(local, lane, a.astype(np.float32), axis, dtype, order).astype(dtype, copy=False)
    if can_uncut(a, [axis]):
        return map_lanes(lambda shard: local(shard, axis), a, axis)
    if order is not None:
        unsupported("sort with order along an axis that must stay cut", "index by the argsort of one field")
    if a.ndim == 1:
        return lane(a)
    result = empty(a._own.resolved(), dtype)
    sources, targets = moveaxis(a, axis, -1), moveaxis(result, axis, -1)
    for index in np.ndindex(sources.shape[:-1]):  # fewer lanes than ranks, or about as many
        values = sources[index]
        spread = values._geometry.like(values.shape, [a._geometry.layout.cutting])
        targets[index] = lane(wrap(values._shard_under(spread), spread))
    return result


def _kind(kind: Any, stable: Any) -> Any:
    np.empty(0).sort(kind=kind)
    return "stable" if stable or kind == "mergesort" else kind


@implements(np.sort)
def sort(
    a: ShardedArray, axis: int | None = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Any:
    kind = _kind(kind, stable)
    return _by_lanes(
        lambda x, axis: np.sort(x, axis, kind, order),
        lambda x: _sort_lane(x, kind == "stable"),
        a,
        axis,
        a.dtype,
        order,
    )


@implements(np.argsort)
def argsort(
    a: ShardedArray, axis: int | None = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Any:
    """Always stable, so that the result does not depend on the sharding."""
    _kind(kind, stable)
    return _by_lanes(
        lambda x, axis: np.argsort(x, axis, "stable", order),
        _argsort_lane,
        a if a.ndim else a[None],
        axis,
        np.intp,
        order,
    )


def _partition(function: Any, a: ShardedArray, kth: Any, axis: int | None = -1) -> Any:
    """A sorted array is partitioned at every position."""
    length = a.size if axis is None else a.shape[as_axis(axis, a.ndim)]
    if a.size and not all(-length <= operator.index(k) < length for k in np.ravel(kth)):
        raise ValueError(f"kth={kth} is out of bounds for length {length}")
    return function(a, axis)


implements(np.partition)(functools.partial(_partition, sort))
implements(np.argpartition)(functools.partial(_partition, argsort))


@implements(np.unique)
def unique(
    ar: ShardedArray,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    by_rows = axis is not None and ar.ndim > 1
    items: Any = moveaxis(ar, axis, 0) if axis is not None else ravel(ar)
    if by_rows:
        columns = reshape(items, (len(items), math.prod(items.shape[1:]))).T
        order: Any = np.lexsort(columns[::-1] if len(columns) else [np.zeros_like(items, shape=len(items))])
    else:
        order = argsort(items) if return_index or return_inverse else None
    values = sort(items) if order is None else items[order]
    is_first: Any = np.ones_like(values if order is None else order, bool)
    differs = values[1:] != values[:-1]
    is_first[1:] = differs.any(tuple(range(1, ar.ndim))) if by_rows else differs
    if equal_nan and not by_rows and (values.dtype.kind in "fcmM" or is_half(values.dtype)):
        is_first[1:] &= ~np.isnan(values[:-1])
    results: list[Any] = [moveaxis(values[is_first], 0, axis or 0)]
    if return_index:
        results.append(order[is_first])
    if return_inverse:
        inverse: Any = np.empty_like(order)
        inverse[order] = is_first.cumsum() - 1
        results.append(
            inverse
            if by_rows or np.__version__.startswith("1.")
            else reshape(inverse, ar.shape, copy=ar.ndim > 1 or None)
        )
    if return_counts:
        results.append(np.diff(flatnonzero(is_first), append=len(items)))
    return tuple(results) if len(results) > 1 else results[0]


_Counts = namedtuple("_Counts", "values counts")
_Inverse = namedtuple("_Inverse", "values inverse_indices")
_All = namedtuple("_All", "values indices inverse_indices counts")
implements(".unique_values")(lambda x: unique(x, equal_nan=False))
implements(".unique_counts")(lambda x: _Counts(*unique(x, return_counts=True, equal_nan=False)))
implements(".unique_inverse")(lambda x: _Inverse(*unique(x, return_inverse=True, equal_nan=False)))
implements(".unique_all")(lambda x: _All(*unique(x, True, True, True, equal_nan=False)))

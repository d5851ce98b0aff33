"""Work on the rows of each key: `partition_by` and `unique`, and `map_shards`, which runs the user's own."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._ndarray.arguments import Array, as_axis, is_half, kind_of
from .. import _comm, _creation
from .._array import ShardedArray, read_only, wrap
from .._dispatch import FUNCTIONS, implements, unsupported
from .._geometry import Geometry
from .._sharding import sharding_of
from .operands import all_sharded, shard
from .reshaping import flat, reshape
from .sorting import Merge, stable_order
from .splitters import splits_between_keys
from .views import moveaxis


def _alongside(x: ShardedArray, lead: Geometry) -> Array:
    """The rank's part of `x`, whose first axes are cut as those of `lead`."""
    cuts = (*lead.layout.cuts, *[()] * x.ndim)[: x.ndim]
    if any(cut and own != other for cut, own, other in zip(cuts, x.shape, lead.shape, strict=False)):
        raise TypeError(f"arrays of shapes {lead.shape} and {x.shape} differ along an axis that is cut")
    return x._shard_under(lead.like(x.shape, cuts))


@implements(".map_shards")
def map_shards(a: ShardedArray, fn: Callable[..., Any], *others: Any) -> Any:
    arrays = all_sharded(a, *others)
    partitioned = next((x._own for x in arrays if x._own.layout.uneven), a._own)
    lead = partitioned.like(a.shape, a._own.layout.cuts)
    shards = [read_only(_alongside(x, lead)) for x in arrays]
    results: list[Any] = []

    def first() -> Any:
        result = fn(*shards)
        is_many = isinstance(result, tuple) and result and all(getattr(x, "ndim", 0) for x in result)
        results.extend(result if is_many else ())
        return result[0] if is_many else result

    def joined(get_shard: Callable[[], Any]) -> ShardedArray:
        local, geometry = _creation.from_local(get_shard, sharding_of(lead.layout), None)
        return wrap(local if local.flags.writeable else local.copy(), geometry)

    head = joined(first)
    return (head, *(joined(x.view) for x in results[1:])) if results else head


def _sortable(keys: Array) -> Array:
    return keys.astype(np.float32) if keys.dtype.kind == "V" and is_half(keys.dtype) else keys


@implements(".partition_by")
def partition_by(a: ShardedArray, keys: Any, return_keys: bool) -> Any:
    a, keys = all_sharded(a, keys)
    if keys.ndim != 1 or keys.shape != a.shape[:1]:
        raise TypeError(f"shape {a.shape} needs one key for each row, not keys of shape {keys.shape}")
    local, geometry = shard(a)
    own, members = _sortable(_alongside(keys, geometry)), geometry.ordered_peers(0)
    order = stable_order(own)
    own = own.take(order)
    merge = Merge(own, splits_between_keys(own, members), members)
    target = geometry.with_pieces(0, _comm.stacked(np.array(len(merge.keys)), members))
    rows = wrap(merge.forward(local.take(order, 0)), target)
    if not return_keys:
        return rows
    line = target.like(keys.shape, target.layout.cuts[:1])
    return rows, wrap(merge.keys.astype(keys.dtype, copy=False), line)


@implements("unique")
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
    """Each rank finds its own distinct values. Only those travel, each to the rank that merges its like."""
    items: Any = flat(ar) if axis is None else moveaxis(ar, as_axis(axis, ar.ndim), 0)
    width, cutting = math.prod(items.shape[1:]), items._own.layout.cutting
    if not width:
        unsupported("unique of empty rows")
    geometry = items._own.like(items.shape, [cutting] + [()] * (items.ndim - 1))
    local = _sortable(items._shard_under(geometry))
    line, members, plain = geometry.like([len(items)], [cutting]), geometry.ordered_peers(0), local.dtype
    if items.ndim > 1:  # a row is compared as one record
        record = [(f"f{column}", plain) for column in range(width)]
        local = np.ascontiguousarray(local).reshape(len(local), width).view(record)[:, 0]
    found = np.unique(local, return_index, return_inverse, return_counts, equal_nan=equal_nan)  # type: ignore[call-overload]
    own, *more = found if isinstance(found, tuple) else [found]
    merge = Merge(own, splits_between_keys(own, members), members)
    keys, is_first = merge.keys, np.ones(len(merge.keys), bool)
    is_first[1:] = keys[1:] != keys[:-1]
    if equal_nan and kind_of(keys.dtype) in "fcmM":
        is_first[1:] &= ~np.isnan(keys[:-1])
    firsts = np.flatnonzero(is_first)

    def joined(values: Array) -> ShardedArray:
        return wrap(*_creation.join(values, geometry if values.ndim > 1 else line, 0))

    values = keys[firsts].view(plain).reshape(len(firsts), *items.shape[1:]).astype(ar.dtype, copy=False)
    results = [moveaxis(joined(values), 0, axis or 0)]
    if return_index:
        results.append(joined(merge.forward(more.pop(0) + line.span[0][0])[firsts]))
    if return_inverse:
        before = _comm.stacked(np.array(len(firsts)), members)[: members.index(line.rank)].sum()
        inverse = wrap(merge.back(is_first.cumsum() + (before - 1)).take(more.pop(0)), line)
        is_flat = axis is not None or np.__version__.startswith("1.")
        results.append(inverse if is_flat else reshape(inverse, ar.shape, copy=ar.ndim > 1 or None))
    if return_counts:
        results.append(joined(np.add.reduceat(merge.forward(more.pop(0)), firsts)))
    return tuple(results) if len(results) > 1 else results[0]


FUNCTIONS.inherit("unique_values unique_counts unique_inverse unique_all union1d")

"""Sorting and selecting. An axis is made whole if the others can take the cut; else each lane is sorted over
all its ranks, with one exchange."""

import functools
import operator
from typing import Any

import numpy as np

from ..._ndarray.arguments import Array, as_axis, is_half
from .. import _comm
from .._array import ShardedArray, wrap
from .._comm import Ranks
from .._creation import join
from .._dispatch import implements_each, unsupported
from .operands import can_uncut, empty, map_lanes, shard
from .reshaping import flat
from .splitters import splits_by_partition, splits_of_sorted, windows_around
from .tiles import assign
from .views import moveaxis

PACKED = 1 << 11  # keys from which `stable_order` packs them
GATHERED = 1 << 17  # keys among which every rank selects by itself
_MOST_PIVOTS = 4  # a partition makes two passes for each


def stable_order(keys: Array) -> Array:
    """`np.argsort(keys, kind="stable")` of a vector, several times as fast for numbers.

    The leading bits of each key and its position share one integer, which NumPy sorts with vector code.
    """
    kind, size = keys.dtype.kind, keys.itemsize
    if len(keys) < PACKED or kind not in "iuf" or size not in (4, 8) or not keys.dtype.isnative:
        return np.argsort(keys, kind="stable")
    codes = keys
    if kind == "f":  # as integers of the same order, with one zero, and one NaN above all
        with np.errstate(invalid="ignore"):
            codes, largest = (keys + 0).view(f"i{size}"), np.iinfo(f"i{size}").max
        if np.isnan(keys.max()):
            codes[np.isnan(keys)] = largest
        if codes.min() < 0:
            codes ^= (codes >> 8 * size - 1) & largest
    least, bits = codes.min(), len(keys).bit_length()
    dropped = max(0, (int(codes.max()) - int(least)).bit_length() + bits - 64)
    packed = np.subtract(codes, least, dtype=np.uint64, casting="unsafe")
    packed >>= np.uint64(dropped)
    packed <<= np.uint64(bits)
    packed |= np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    order: Array = (packed & np.uint64((1 << bits) - 1)).view(np.int64)
    if dropped:  # keys that the leading bits do not tell apart
        packed >>= np.uint64(bits)
        is_tie = np.concatenate([[False], packed[1:] == packed[:-1], [False]])
        tied = np.flatnonzero(is_tie[1:] | is_tie[:-1])
        order[tied] = (places := order[tied])[np.argsort(keys[places], kind="stable")]
    return order


class Merge:
    """Takes the members' sorted keys, cut at `splits`, to their stable order, and other values with them."""

    def __init__(self, keys: Array, splits: Array, members: Ranks) -> None:
        self._members, self._sent = members, np.diff(splits)
        self._received = _comm.exchange_counts(self._sent, members)
        self._arrived = _comm.exchange_rows(keys, self._sent, self._received, members)
        self._order = np.argsort(self._arrived, kind="stable")  # which merges runs that are sorted

    @functools.cached_property
    def keys(self) -> Array:
        return self._arrived.take(self._order)

    def forward(self, values: Array) -> Array:
        return _comm.exchange_rows(values, self._sent, self._received, self._members).take(self._order, 0)

    def back(self, values: Array) -> Array:
        arrived = np.empty_like(values)
        arrived[self._order] = values
        return _comm.exchange_rows(arrived, self._received, self._sent, self._members)


def _to_own_keys(a: ShardedArray) -> ShardedArray:
    """A copy in which each rank has the keys of its shard of the order, in no particular order."""
    keys, geometry = shard(a)
    keys, splits = splits_by_partition(keys, geometry)
    _comm.trade_in_place(keys, splits, geometry.ordered_peers(0))
    return wrap(keys, geometry)


def _sort_lane(a: ShardedArray, stable: bool) -> ShardedArray:
    if not stable or a.dtype.kind in "biu":  # equal integers cannot be told apart
        (result := _to_own_keys(a))._local.sort()
        return result
    keys, geometry = shard(a)
    keys, members = np.sort(keys, kind="stable"), geometry.ordered_peers(0)
    splits = splits_of_sorted(keys, geometry)[members.index(geometry.rank)]
    return wrap(Merge(keys, splits, members).keys, geometry)


def _argsort_lane(a: ShardedArray) -> ShardedArray:
    keys, geometry = shard(a)
    order, members = stable_order(keys), geometry.ordered_peers(0)
    keys = keys.take(order)
    order += geometry.span[0][0]
    splits = splits_of_sorted(keys, geometry)[members.index(geometry.rank)]
    return wrap(Merge(keys, splits, members).forward(order), geometry)


def order_statistics(a: Any, places: Array) -> Array:
    """`np.sort(a)[places]` of a vector. Only the keys near those places are kept, again and again."""
    (keys, geometry), (distinct, inverse) = shard(a), np.unique(places.ravel(), return_inverse=True)
    if len(a) > GATHERED and (windows := windows_around(distinct, keys, geometry, 1)):
        (limits, window), is_near, counts = windows, np.zeros(len(keys), bool), []
        for least, greatest in limits:
            below, through = keys < least, keys <= greatest
            is_near |= below < through
            counts.append((np.count_nonzero(below), np.count_nonzero(through)))
        low, high = _comm.stacked(np.array(counts), geometry.peers()).sum(axis=0).T
        is_right = ((low[window] <= distinct) & (distinct < high[window])).all()  # or the sample misled
        if is_right and (kept := np.cumsum(high - low))[-1] < len(a) // 2:
            nearer = (distinct + (kept - high)[window])[inverse].reshape(places.shape)
            return order_statistics(wrap(*join(keys.compress(is_near), geometry, 0)), nearer)
    if len(a) <= GATHERED and a.dtype.kind != "V":
        return np.sort(a.full())[places]
    return np.asarray(sort(np.sort, a)[places].full())


def _partition_lane(a: ShardedArray, kth: Array) -> ShardedArray:
    result = _to_own_keys(a)
    start, stop = result._geometry.span[0]
    result._local.partition(kth[(start <= kth) & (kth < stop)] - start)
    return result


def _argpartition_lane(a: ShardedArray, kth: Array) -> ShardedArray:
    """The places of the keys before, at and after each pivot go to their parts of the result."""
    pivots, (keys, geometry) = np.unique(order_statistics(a, kth)), shard(a)
    is_before = [compare(keys, x) for x in pivots[pivots == pivots] for compare in (np.less, np.less_equal)]
    if (pivots != pivots).any():  # NaN comes last
        is_before.append(keys == keys)
    result, start = empty(geometry, np.intp), 0
    for mask in is_before[0], *map(np.less, is_before, is_before[1:]), ~is_before[-1]:
        piece = np.flatnonzero(mask)
        piece += geometry.span[0][0]
        held = geometry.with_pieces(0, _comm.stacked(np.array(len(piece)), geometry.ordered_peers(0)))
        assign(result[start : (start := start + held.shape[0])], wrap(piece, held))
    return result


def _by_lanes(local: Any, lane: Any, a: ShardedArray, axis: int | None, dtype: Any, order: Any = None) -> Any:
    a, axis = (flat(a), 0) if axis is None else (a, as_axis(axis, a.ndim))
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


@implements_each("sort argsort")
def sort(
    function: Any, a: Any, axis: int | None = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> Any:
    """`argsort` is always stable, so that its result does not depend on the sharding."""
    np.empty(0).sort(kind=kind)
    if function is np.sort:
        kind = "stable" if stable or kind == "mergesort" else kind
        lane = functools.partial(_sort_lane, stable=kind == "stable")
        return _by_lanes(lambda x, axis: np.sort(x, axis, kind, order), lane, a, axis, a.dtype, order)

    def local(x: Array, axis: int) -> Array:
        if order is not None or not x.size or x.shape[axis] < PACKED:
            return np.argsort(x, axis, "stable", order)
        return stable_order(x) if x.ndim == 1 else np.apply_along_axis(stable_order, axis, x)

    return _by_lanes(local, _argsort_lane, a if a.ndim else a[None], axis, np.intp, order)


@implements_each("partition argpartition")
def partition(function: Any, a: Any, kth: Any, axis: int | None = -1) -> Any:
    length = a.size if axis is None else a.shape[as_axis(axis, a.ndim)]
    if a.size and not all(-length <= operator.index(k) < length for k in np.ravel(kth)):
        raise ValueError(f"kth={kth} is out of bounds for length {length}")
    kth, is_arg = np.unique(np.asarray(kth, np.intp) % max(1, length)), function is np.argpartition
    if a.dtype.kind not in "iuf" or not 0 < len(kth) <= _MOST_PIVOTS:  # sorted is partitioned everywhere
        return sort(np.argsort if is_arg else np.sort, a, axis)
    lane = functools.partial(_argpartition_lane if is_arg else _partition_lane, kth=kth)
    return _by_lanes(lambda x, axis: function(x, kth, axis), lane, a, axis, np.intp if is_arg else a.dtype)

"""Where each rank must split its keys so that, after one exchange, every rank has its shard of the order.

The splits are exact, also among equal keys, which go in the order of the ranks. So a sort needs no second
exchange to even out the shards, and skewed keys cannot pile up on one rank.
"""

from operator import attrgetter

import numpy as np

from ..._native import all_gather_object, partition
from ..._ndarray.arguments import Array
from .. import _comm
from .._comm import Ranks
from .._geometry import Geometry

PARTITIONED = 1 << 18  # keys in a shard from which partitioning pays
_PARTITIONED_TYPES = np.typecodes["AllInteger"] + "fd"
_MOST_WINDOWS = 7  # more would cover too much
_SAMPLES = 1 << 15  # from all ranks together
_SAMPLES_EACH = 32  # from each rank for each rank, which evens out the parts to about one in this many
_MARGIN = 400  # in samples: over four standard deviations of a sample's median
_MOST_ROUNDS = 256  # each discards a quarter of the keys at least


def splits_between_keys(keys: Array, members: Ranks) -> Array:
    """Where this rank's sorted keys for each member start, so that equal keys go to one. A sample decides."""
    step = int(_comm.stacked(np.array(len(keys)), members).sum()) // (_SAMPLES_EACH * len(members) ** 2) + 1
    pooled = np.sort(np.concatenate(all_gather_object(keys[step // 2 :: step], _comm.group_of(members))))
    targets = np.arange(1, len(members)) * len(pooled) // len(members)
    pooled = pooled[pooled == pooled]  # NaN equals nothing, and all of it stays together at the end
    if not len(pooled):
        return np.array([0] * len(members) + [len(keys)])
    pivots = pooled.take(targets, mode="clip")
    goes_left = pooled.searchsorted(pivots, "right") - targets < targets - pooled.searchsorted(pivots)
    inner = np.where(goes_left, keys.searchsorted(pivots, "right"), keys.searchsorted(pivots))
    return np.concatenate([[0], inner, [len(keys)]])


def splits_of_sorted(keys: Array, geometry: Geometry) -> Array:
    """Entry [i, j] is where member i's keys for member j start."""
    lengths = np.diff(geometry.layout.edges(0, geometry.shape[0]))
    low = np.zeros((len(lengths), len(lengths) - 1), np.intp)
    return _select(keys, low, low + lengths[:, None], geometry)


def splits_by_partition(keys: Array, geometry: Geometry) -> tuple[Array, Array]:
    """The same for unsorted keys: a rearranged copy of them, and its splits.

    A sample says roughly where the splits are. Only a window around each is sorted, so that the keys are
    sorted once, after the exchange, and not twice.
    """
    targets, members = np.array(geometry.layout.edges(0, geometry.shape[0])[1:-1]), geometry.ordered_peers(0)
    if windows := windows_around(targets, keys, geometry, PARTITIONED):
        given, keys = np.require(keys, None, ["C", "A"]), _comm.new_array(keys.shape, keys.dtype)
        own = np.array(_sort_windows(given, keys, windows[0]))[windows[1]]
        low, high = _comm.stacked(own, members).transpose(2, 0, 1)
        if ((low.sum(axis=0) <= targets) & (targets <= high.sum(axis=0))).all():  # or the sample misled
            return keys, _select(keys, low, high, geometry)
    keys = np.sort(keys)
    return keys, splits_of_sorted(keys, geometry)


def _select(keys: Array, low: Array, high: Array, geometry: Geometry) -> Array:
    """Narrow each member's window for each target, by the weighted median of the windows' medians."""
    edges, members = np.array(geometry.layout.edges(0, geometry.shape[0])), geometry.ordered_peers(0)
    targets, columns, me = edges[1:-1], np.arange(len(members) - 1), members.index(geometry.rank)
    for _ in range(_MOST_ROUNDS):
        if not (high > low).any():
            break
        middles = np.minimum((low[me] + high[me]) // 2, len(keys) - 1)
        medians = _comm.stacked(keys[middles] if len(keys) else np.zeros(len(targets), keys.dtype), members)
        order = np.argsort(medians, axis=0, kind="stable")
        weights = (high - low)[order, columns].cumsum(axis=0)
        pivots = medians[order[(2 * weights >= weights[-1]).argmax(axis=0), columns], columns]
        found = np.array([keys.searchsorted(pivots, "left"), keys.searchsorted(pivots, "right")])
        below, through = np.clip(_comm.stacked(found, members).swapaxes(0, 1), low, high)
        missing, ties = targets - below.sum(axis=0), through - below
        nearest = below + np.clip(missing - (ties.cumsum(axis=0) - ties), 0, ties)
        low, high = np.where(missing < 0, low, nearest), np.where(missing > ties.sum(axis=0), high, nearest)
    return np.column_stack([np.zeros(len(low), np.intp), low, np.diff(edges)])


def windows_around(places: Array, keys: Array, geometry: Geometry, least: int) -> tuple[Array, Array] | None:
    """The least and greatest key of windows that very probably hold these rising places of the order, and
    which window holds each. None if a shard has fewer than `least` keys, or windows would not pay."""
    edges, members = geometry.layout.edges(0, geometry.shape[0]), geometry.ordered_peers(0)
    suitable = keys.dtype.char in _PARTITIONED_TYPES and keys.dtype.isnative and len(places)
    if not suitable or np.diff(edges).min() < least:
        return None
    sample = keys[np.random.default_rng(len(keys)).integers(len(keys), size=_SAMPLES // len(members) + 1)]
    ends = (-np.inf, np.inf) if keys.dtype.kind == "f" else attrgetter("min", "max")(np.iinfo(keys.dtype))
    pooled = np.sort(np.append(_comm.stacked(sample, members), np.array(ends, keys.dtype)))
    middles = (places / edges[-1] * len(pooled)).astype(np.intp)
    low, high = (pooled.take(middles + side, mode="clip") for side in (-_MARGIN, _MARGIN))
    high[high != high] = ends[1]  # no window reaches into NaN
    starts = np.append(True, low[1:] > high[:-1])
    limits = np.column_stack([low[starts], high[np.roll(starts, -1)]])
    return (limits, starts.cumsum() - 1) if len(limits) <= _MOST_WINDOWS else None


def _sort_windows(keys: Array, out: Array, limits: Array, offset: int = 0) -> list[tuple[int, int]]:
    """Fill `out` with the keys, those of each window where a full sort would put them. Returns its spans."""
    if not len(limits):
        return []
    middle = len(limits) // 2
    low, high = partition(keys.copy() if keys is out else keys, out, limits[middle])
    before, after = out[:low], out[high:]
    out[low:high].sort()
    return [
        *_sort_windows(before, before, limits[:middle], offset),
        (offset + low, offset + high),
        *_sort_windows(after, after, limits[middle + 1 :], offset + high),
    ]

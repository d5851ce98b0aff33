"""Where each rank must split its keys so that, after one exchange, every rank has its shard of the order.

The splits are exact, also among equal keys, which go in the order of the ranks. So a sort needs no second
exchange to even out the shards, and skewed keys cannot pile up on one rank.
"""

from __future__ import annotations

import numpy as np

from ..._native import partition
from .. import _comm
from .._arguments import Array
from .._comm import Ranks

PARTITIONED = 1 << 18  # keys in a shard from which partitioning pays
_PARTITIONED_TYPES = np.typecodes["AllInteger"] + "fd"
_MOST_PARTS = 8  # with more, the windows around the splits cover too much
_SAMPLES = 1 << 14
_MARGIN = 200  # in samples: over three standard deviations of a sample's median
_MOST_ROUNDS = 256  # each discards a quarter of the keys at least


def splits_of_sorted(keys: Array, edges: Array, members: Ranks, me: int) -> Array:
    """Entry [i, j] is where member i's keys for member j start. `edges` bound the shards."""
    low = np.zeros((len(members), len(members) - 1), np.intp)
    return _with_ends(_select(keys, low, low + np.diff(edges)[:, None], edges[1:-1], members, me), edges)


def splits_by_partition(keys: Array, edges: Array, members: Ranks, me: int) -> Array:
    """The same for unsorted keys, which it rearranges.

    A sample says roughly where the splits are. Only a window around each is sorted, so that the keys are
    sorted once, after the exchange, and not twice.
    """
    suitable = keys.dtype.char in _PARTITIONED_TYPES and keys.dtype.isnative
    if suitable and 1 < len(members) <= _MOST_PARTS and np.diff(edges).min() >= PARTITIONED:
        limits, targets = _window_limits(keys, edges, members), edges[1:-1]
        if (limits[1:, 0] > limits[:-1, 1]).all():
            low, high = _comm.stacked(np.array(_sort_windows(keys, limits)), members).transpose(2, 0, 1)
            if ((low.sum(axis=0) <= targets) & (targets <= high.sum(axis=0))).all():  # or the sample misled
                return _with_ends(_select(keys, low, high, targets, members, me), edges)
    keys.sort()
    return splits_of_sorted(keys, edges, members, me)


def _with_ends(splits: Array, edges: Array) -> Array:
    return np.column_stack([np.zeros(len(splits), np.intp), splits, np.diff(edges)])


def _select(keys: Array, low: Array, high: Array, targets: Array, members: Ranks, me: int) -> Array:
    """Narrow each member's window for each target, by the weighted median of the windows' medians."""
    columns = np.arange(len(targets))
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
    return low


def _window_limits(keys: Array, edges: Array, members: Ranks) -> Array:
    """For each split, the least and greatest key of a window that very probably holds it."""
    sample = keys[np.random.default_rng(len(keys)).integers(len(keys), size=_SAMPLES)]
    pooled = np.sort(_comm.stacked(sample, members), axis=None)
    middles, margin = edges[1:-1] * len(pooled) // edges[-1], _MARGIN * len(members)
    limits: Array = pooled.take(middles[:, None] + np.array([-margin, margin]), mode="clip")
    return limits


def _sort_windows(keys: Array, limits: Array, offset: int = 0) -> list[tuple[int, int]]:
    """Put the keys of each window where a full sort would. Returns the windows' starts and stops."""
    if not len(limits):
        return []
    middle = len(limits) // 2
    low = partition(keys, limits[middle, :1], False)
    high = low + partition(keys[low:], limits[middle, 1:], True)
    keys[low:high].sort()
    return [
        *_sort_windows(keys[:low], limits[:middle], offset),
        (offset + low, offset + high),
        *_sort_windows(keys[high:], limits[middle + 1 :], offset + high),
    ]

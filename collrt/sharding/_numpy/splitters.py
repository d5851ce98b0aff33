"""Where each rank must split its keys so that, after one exchange, every rank has its shard of the order.

The splits are exact, also among equal keys, which go in the order of the ranks. So a sort needs no second
exchange to even out the shards, and skewed keys cannot pile up on one rank.
"""

from __future__ import annotations

import numpy as np

from .. import _comm
from .._arguments import Array
from .._comm import Ranks

PARTITIONED = 1 << 18  # keys in a shard from which partitioning pays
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
    if keys.dtype.kind in "iuf" and len(members) <= _MOST_PARTS and np.diff(edges).min() >= PARTITIONED:
        windows = _comm.stacked(_sort_windows(keys, edges, members), members)
        splits = _select(keys, windows[:, 0], windows[:, 1], edges[1:-1], members, me)
        if _are_exact(keys, splits, edges, members, me):
            return _with_ends(splits, edges)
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


def _sort_windows(keys: Array, edges: Array, members: Ranks) -> Array:
    """The windows' starts and stops. Each, with one more key on either side, ends up as in a full sort."""
    count = len(keys)
    sample = np.sort(keys[np.random.default_rng(count).integers(count, size=_SAMPLES)])
    pooled = np.sort(_comm.stacked(sample, members), axis=None)
    middles, margin = edges[1:-1] * len(pooled) // edges[-1], _MARGIN * len(members)
    low = sample.searchsorted(pooled.take(middles - margin, mode="clip"), "left") - _MARGIN
    high = sample.searchsorted(pooled.take(middles + margin, mode="clip"), "right") + _MARGIN
    windows: Array = np.clip(np.array([low, high]) * count // _SAMPLES, 0, count)
    bounds = np.clip(windows.T + np.array([-1, 1]), 0, count)
    if (np.diff(bounds.ravel()) <= 0).any() or np.diff(bounds).sum() > count // 2:
        keys.sort()
    else:
        _partition(keys, bounds, 0, count)
    return windows


def _partition(keys: Array, bounds: Array, start: int, stop: int) -> None:
    """One position at a time, since only then does NumPy use its vectorized selection."""
    if len(bounds):
        middle = len(bounds) // 2
        low, high = bounds[middle]
        if low > start:
            keys[start:stop].partition(low - start)
        if high < stop:
            keys[low:stop].partition(high - low)
        keys[low:high].sort()
        _partition(keys, bounds[:middle], start, low)
        _partition(keys, bounds[middle + 1 :], high, stop)


def _are_exact(keys: Array, splits: Array, edges: Array, members: Ranks, me: int) -> bool:
    """False if the sample misled: the counts are off, or a key before a split exceeds one after it."""
    around = _comm.stacked(keys.take([splits[me] - 1, splits[me]], mode="clip"), members)
    if (splits.sum(axis=0) != edges[1:-1]).any():
        return False
    for column, split in enumerate(splits.T):
        last = np.sort(around[split > 0, 0, column])[-1]
        first = np.sort(around[split < np.diff(edges), 1, column])[0]
        if not (last <= first or np.isnan(first)):
            return False
    return True

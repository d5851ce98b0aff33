"""Where the items of a jagged array lie among the rows of its values."""

from __future__ import annotations

import hashlib
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._api.arrays import to_ndarray

Indices = NDArray[np.int64]


class Layout:
    """Item i is `lengths[i]` rows from `offsets[i]`. Immutable, so arrays share one and its caches.

    The constructor trusts its arguments and keeps them; `checked` is for a user's.
    """

    def __init__(self, offsets: Indices, lengths: Indices | None = None) -> None:
        self.offsets = _frozen(offsets)
        self.count = len(offsets) - 1
        self.has_gaps = lengths is not None
        if lengths is not None:
            self.lengths = _frozen(lengths)

    @classmethod
    def packed(cls, lengths: Indices) -> Layout:
        """Items of these lengths, end to end from row 0."""
        offsets = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, out=offsets[1:])
        layout = cls(offsets)
        layout.lengths = _frozen(lengths)
        return layout

    @classmethod
    def checked(cls, offsets: Any, lengths: Any, rows: int) -> Layout:
        """A layout within `rows` rows, or an error that names the first bad item."""
        offsets = as_indices(offsets, "offsets")
        if len(offsets) == 0:
            raise ValueError("offsets needs one more entry than there are items, so at least one")
        if offsets[0] < 0:
            raise ValueError(f"item 0 starts at the negative offset {offsets[0]}")
        if (item := first(offsets[1:] < offsets[:-1])) is not None:
            raise ValueError(
                f"offsets must not decrease, but item {item} runs from {offsets[item]} to {offsets[item + 1]}"
            )
        if offsets[-1] > rows:
            item = first(offsets[1:] > rows) or 0
            end = offsets[min(item + 1, len(offsets) - 1)]
            raise ValueError(f"item {item} ends at offset {end}, beyond the {rows} rows of values")
        if lengths is None:
            return cls(offsets)
        room = np.diff(offsets)
        lengths = checked_lengths(lengths, room)
        return cls(offsets, None if np.array_equal(lengths, room) else lengths)

    @cached_property
    def lengths(self) -> Indices:
        return _frozen(np.diff(self.offsets))

    @cached_property
    def min_length(self) -> int:
        return int(self.lengths.min()) if self.count else 0

    @cached_property
    def max_length(self) -> int:
        return int(self.lengths.max(initial=0))

    @cached_property
    def digest(self) -> bytes:
        """Stands for the lengths, in every process."""
        return hashlib.sha256(self.lengths.data).digest()

    @property
    def compact(self) -> Layout:
        """The same lengths, end to end from row 0."""
        return self._repacked if self.has_gaps or self.offsets[0] else self

    @cached_property
    def _repacked(self) -> Layout:
        return Layout.packed(self.lengths)

    def rows(self) -> slice | Indices:
        """An index that selects the rows of all items, in order."""
        if self.has_gaps:
            return self.compact.rows_from(self.offsets[:-1])
        return slice(int(self.offsets[0]), int(self.offsets[-1]))

    def rows_from(self, starts: Indices) -> Indices:
        """For each row of this compact layout, where it lies if the items begin at `starts`."""
        rows = np.repeat(starts - self.offsets[:-1], self.lengths)
        rows += np.arange(len(rows))
        return rows

    def item_numbers(self) -> Indices:
        """For each row of this compact layout, its item."""
        return np.repeat(np.arange(self.count), self.lengths)

    def positions(self) -> Indices:
        """For each row of this compact layout, its place within its item."""
        return self.rows_from(np.zeros(self.count, np.int64))

    def padding_mask(self, width: int) -> NDArray[np.bool_]:
        """True where a batch padded to `width` holds an item's row."""
        return np.arange(width) < self.lengths[:, None]

    def same_lengths(self, other: Layout) -> bool:
        return self is other or np.array_equal(self.lengths, other.lengths)


def as_indices(numbers: Any, name: str) -> Indices:
    """A private int64 copy of a one-dimensional sequence of integers."""
    array = to_ndarray(numbers, name)
    if array.ndim != 1:
        raise ValueError(f"{name} must be one-dimensional, not of shape {array.shape}")
    if array.size and array.dtype.kind not in "iu":
        raise TypeError(f"{name} must be integers, not {array.dtype}")
    return array.astype(np.int64)


def per_item(numbers: Any, name: str, count: int) -> Indices:
    """One integer for each item."""
    indices = as_indices(numbers, name)
    if len(indices) != count:
        raise ValueError(f"{name} has {len(indices)} entries for {count} items")
    return indices


def checked_lengths(lengths: Any, room: Indices) -> Indices:
    """Lengths that fit into each item's `room`."""
    checked = per_item(lengths, "lengths", len(room))
    if (item := first(checked < 0)) is not None:
        raise ValueError(f"item {item} has the negative length {checked[item]}")
    if (item := first(checked > room)) is not None:
        raise ValueError(f"item {item} has length {checked[item]}, but there is room for {room[item]}")
    return checked


def first(mask: NDArray[np.bool_]) -> int | None:
    """The position of the first True."""
    return int(mask.argmax()) if mask.any() else None


def _frozen(array: Indices) -> Indices:
    array.flags.writeable = False
    return array

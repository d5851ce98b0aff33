"""Collectives on jagged arrays.

Each opens with a handshake that carries every rank's number of items and rows and a fingerprint of its
dtype and other axes. Items then travel as their rows and their end offsets. Offsets need only one
addition per peer on arrival, where lengths would need a difference before and a running sum after.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._api.arguments import alone, handshake, membership, position_of, raise_mismatch, split_sizes
from .._api.group import ProcessGroup
from .._api.objects import all_gather_object, broadcast_object
from .._api.reduce_op import ReduceOp
from ._array import JaggedArray
from ._layout import Indices, Layout, first


class _Kind(NamedTuple):
    """What ranks must agree on to put their items into one batch."""

    dtype: np.dtype[Any]
    row_shape: tuple[int, ...]
    ragged_axis: int

    def allocate(self, rows: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """New values, and the view of them that has the ragged axis first."""
        axis = self.ragged_axis - 1
        values = np.empty((*self.row_shape[:axis], rows, *self.row_shape[axis:]), self.dtype)
        return values, np.moveaxis(values, axis, 0) if axis else values

    def __str__(self) -> str:
        """Equal for kinds that fit together. The core converts byte orders, except within records."""
        dtype = self.dtype if self.dtype.fields else self.dtype.newbyteorder("=")
        sizes = [str(size) for size in self.row_shape]
        sizes.insert(self.ragged_axis - 1, "*")
        return f"{dtype} items of shape ({', '.join(sizes)})"


# What from_list([]) gives. A rank that has this and no rows does not know better, so it follows the others.
_UNKNOWN = _Kind(np.dtype(np.float64), (), 1)


class _Batch(NamedTuple):
    """This rank's items after the handshake, and what it learned of the others."""

    kind: _Kind
    rows: NDArray[Any]
    layout: Layout
    item_counts: list[int]
    row_counts: list[int]
    extras: list[int]


def all_gather(j: JaggedArray, group: ProcessGroup | None = None) -> JaggedArray:
    """Every rank's items, in rank order."""
    group, _ = membership(group)
    batch = _open("jagged.all_gather", _checked(j), group)
    offsets = np.empty(sum(batch.item_counts) + 1, np.int64)
    values, rows = batch.kind.allocate(sum(batch.row_counts))
    _native.all_gather(_split(offsets[1:], batch.item_counts), batch.layout.offsets[1:], group)
    _native.all_gather(_split(rows, batch.row_counts), batch.rows, group)
    layout = _joined(offsets, batch.item_counts, batch.row_counts, [0] * group.size)
    return JaggedArray._trusted(values, layout, batch.kind.ragged_axis)


def all_to_all(
    j: JaggedArray,
    input_split_sizes: Sequence[int] | NDArray[np.integer[Any]] | None,
    group: ProcessGroup | None = None,
) -> JaggedArray:
    """The items that each rank addressed to this one, in rank order.

    The first `input_split_sizes[0]` items of `j` go to the group's first rank, and so on. None splits evenly.
    """
    group, _ = membership(group)
    sent = split_sizes(input_split_sizes, "input_split_sizes", group.size, len(_checked(j)), "items")
    return _exchange(_open("jagged.all_to_all", j, group), np.array([0, *accumulate(sent)]), group)


def rebalance(j: JaggedArray, group: ProcessGroup | None = None) -> JaggedArray:
    """The same items in the same global order, spread so that the ranks hold about equally many values.

    No item is split: each goes to the rank in whose even share of the rows its middle lies.
    """
    group, rank = membership(group)
    batch = _open("jagged.rebalance", _checked(j), group)
    offsets, counts = batch.layout.offsets, batch.row_counts
    if not any(counts):  # All items are empty, so even out their number.
        offsets, counts = np.arange(len(offsets)), batch.item_counts
    before, total = sum(counts[:rank]), sum(counts)
    # Doubled, so that the middles are integers.
    middles = offsets[:-1] + offsets[1:]
    borders = [-(-2 * total * share // group.size) - 2 * before for share in range(1, group.size)]
    cuts = np.array([0, *np.searchsorted(middles, borders), len(middles)])
    return _exchange(batch, cuts, group)


def broadcast(j: JaggedArray | None, src: int, group: ProcessGroup | None = None) -> JaggedArray:
    """A copy of the `j` of world rank `src`. The other ranks may pass None."""
    group, rank = membership(group)
    root = position_of(src, "src", group)
    if group._fake and j is None:
        raise ValueError("the fake back end has no peer to take a shape from; pass a JaggedArray")
    source = _checked(j) if rank == root or group._fake else None
    handshake(f"jagged.broadcast(src={src})", [], group)
    mine = (
        None if source is None else (_packed_copy(source), source._layout.compact.offsets, source.ragged_axis)
    )
    values, offsets, ragged_axis = broadcast_object(mine, src, group)
    return JaggedArray._trusted(values, Layout(offsets), ragged_axis)


def all_reduce(j: JaggedArray, op: str | ReduceOp = "sum", group: ProcessGroup | None = None) -> JaggedArray:
    """The elementwise reduction of every rank's `j`. All must have the same lengths."""
    group, _ = membership(group)
    # A bad reduction must raise before the handshake is sent. Without a known dtype, try one it takes.
    dtype = j.dtype if _kind_of(_checked(j)) is not None else np.dtype("f8" if _is_average(op) else "i8")
    _native.all_reduce(np.empty(0, dtype), op, alone())
    batch = _open("jagged.all_reduce", j, group, _as_number(j._layout.digest))
    if len(set(batch.extras)) > 1:
        raise_mismatch(f"jagged.all_reduce: {_different_lengths(batch, group)}", group)
    values, rows = batch.kind.allocate(len(batch.rows))
    rows[...] = batch.rows
    _native.all_reduce(values, op, group)
    return JaggedArray._trusted(values, batch.layout, batch.kind.ragged_axis)


def _is_average(op: Any) -> bool:
    return isinstance(op, str) and op.lower() == "avg"


def _checked(j: Any) -> JaggedArray:
    if not isinstance(j, JaggedArray):
        raise TypeError(f"expected a JaggedArray, not {type(j).__name__}; JaggedArray.from_list makes one")
    return j


def _packed_copy(j: JaggedArray) -> NDArray[Any]:
    values = j._packed_values()
    return np.ascontiguousarray(values) if j._layout.has_gaps else values.copy()


def _kind_of(j: JaggedArray) -> _Kind | None:
    """None if `j` says nothing about it."""
    shape, axis = j.values.shape, j.ragged_axis
    kind = _Kind(j.dtype, shape[: axis - 1] + shape[axis:], axis)
    return None if kind == _UNKNOWN and j.values.size == 0 else kind


def _open(call: str, j: JaggedArray, group: ProcessGroup, extra: int = 0) -> _Batch:
    rows, mine = j._packed_rows(), _kind_of(j)
    kind = mine or _UNKNOWN
    numbers = [len(j), len(rows), _fingerprint(mine) if mine else 0, extra]
    item_counts, row_counts, fingerprints, extras = handshake(call, numbers, group).tolist()
    if len(set(fingerprints)) > 1:
        agreed = _agreed_kind(call, mine, group)
        if mine is None:
            kind, (_, rows) = agreed, agreed.allocate(0)
    return _Batch(kind, rows, j._layout.compact, item_counts, row_counts, extras)


@lru_cache(maxsize=256)
def _fingerprint(kind: _Kind) -> int:
    return _as_number(hashlib.sha256(str(kind).encode()).digest()) | 1  # 0 stands for unknown.


def _as_number(digest: bytes) -> int:
    return int.from_bytes(digest[:8], "little", signed=True)


def _agreed_kind(call: str, mine: _Kind | None, group: ProcessGroup) -> _Kind:
    kinds: list[_Kind | None] = all_gather_object(mine, group)
    known = [(rank, kind) for rank, kind in zip(group.ranks, kinds, strict=True) if kind is not None]
    model_rank, model = known[0]
    for rank, kind in known:
        if str(kind) != str(model):
            raise_mismatch(f"{call}: rank {model_rank} has {model}, but rank {rank} has {kind}", group)
    return model


def _different_lengths(batch: _Batch, group: ProcessGroup) -> str:
    odd = next(index for index, digest in enumerate(batch.extras) if digest != batch.extras[0])
    one, other = group.ranks[0], group.ranks[odd]
    if batch.item_counts[0] != batch.item_counts[odd]:
        return f"rank {one} has {batch.item_counts[0]} items, but rank {other} has {batch.item_counts[odd]}"
    ones, others = (broadcast_object(batch.layout.lengths, rank, group) for rank in (one, other))
    item = first(ones != others)
    return f"item {item} has length {ones[item]} on rank {one}, but {others[item]} on rank {other}"


def _exchange(batch: _Batch, cuts: Indices, group: ProcessGroup) -> JaggedArray:
    """Send the items from `cuts[k]` to `cuts[k + 1]` to the group's k-th rank."""
    row_cuts = batch.layout.offsets[cuts]
    sent = np.empty((group.size, 3), np.int64)
    sent[:, 0], sent[:, 1], sent[:, 2] = cuts[1:] - cuts[:-1], row_cuts[1:] - row_cuts[:-1], row_cuts[:-1]
    received = np.empty_like(sent)
    _native.all_to_all_single(received, sent, None, None, group)
    items_out, rows_out, _ = sent.T.tolist()
    items_in, rows_in, origins = received.T.tolist()
    offsets = np.empty(sum(items_in) + 1, np.int64)
    _native.all_to_all_single(offsets[1:], batch.layout.offsets[1:], items_in, items_out, group)
    layout = _joined(offsets, items_in, rows_in, origins)  # While the offsets are still in the cache.
    values, rows = batch.kind.allocate(sum(rows_in))
    _native.all_to_all_single(rows, batch.rows, rows_in, rows_out, group)
    return JaggedArray._trusted(values, layout, batch.kind.ragged_axis)


def _joined(offsets: Indices, item_counts: list[int], row_counts: list[int], origins: list[int]) -> Layout:
    """Turn each peer's end offsets, which count from its origin, into offsets of the joined values."""
    offsets[0] = start = 0
    for ends, rows, origin in zip(_split(offsets[1:], item_counts), row_counts, origins, strict=True):
        if start != origin:
            ends += start - origin
        start += rows
    return Layout(offsets)


def _split(array: NDArray[Any], counts: list[int]) -> list[NDArray[Any]]:
    return [array[start:stop] for start, stop in pairwise(accumulate(counts, initial=0))]

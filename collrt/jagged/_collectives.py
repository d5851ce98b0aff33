"""Collectives on jagged arrays.

With `async_op=True` each returns a Work, whose result is a list that holds what the call would return. Leave
the batch's values alone until it has ended.
"""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._api.arguments import alone, membership, position_of
from .._api.group import ProcessGroup
from .._api.init import resolve
from .._api.operation import end_group, start
from .._api.reduce_op import ReduceOp
from .._diagnostics.errors import MismatchError
from .._native import all_gather_object, broadcast_object
from ._array import JaggedArray
from ._layout import Layout, first

_Splits = Sequence[int] | NDArray[np.integer[Any]] | None
_EAGER_BYTES = 2048


class _Kind(NamedTuple):
    """What ranks must agree on to put their items into one batch."""

    dtype: np.dtype[Any]
    row_shape: tuple[int, ...]
    ragged_axis: int

    def __str__(self) -> str:
        """Equal for kinds that fit together. The core converts byte orders, except within records."""
        sizes = [str(size) for size in self.row_shape]
        sizes.insert(self.ragged_axis - 1, "*")
        return f"{_as_sent(self.dtype)} items of shape ({', '.join(sizes)})"


def all_gather(j: JaggedArray, group: ProcessGroup | None = None, async_op: bool = False) -> Any:
    """Every rank's items, in rank order."""
    return _operation("jagged.all_gather", group)(_exchange, "jagged.all_gather", j, ..., group, async_op)


def all_to_all(
    j: JaggedArray,
    input_split_sizes: _Splits,
    group: ProcessGroup | None = None,
    async_op: bool = False,
    *,
    return_split_sizes: bool = False,
) -> Any:
    """The items that each rank addressed to this one, in rank order.

    The first `input_split_sizes[0]` items of `j` go to the group's first rank, and so on. None splits evenly.
    With `return_split_sizes`, the result is a pair: the batch, and how many items came from each rank.
    """
    name = "jagged.all_to_all"
    return _operation(name, group)(_exchange, name, j, input_split_sizes, group, async_op, return_split_sizes)


def rebalance(j: JaggedArray, group: ProcessGroup | None = None, async_op: bool = False) -> Any:
    """The same items in the same global order, spread so that the ranks hold about equally many values.

    No item is split: each goes to the rank in whose even share of the rows its middle lies.
    """
    return _run("jagged.rebalance", _rebalance, membership(group)[0], async_op, _checked(j))


def broadcast(
    j: JaggedArray | None, src: int | None = None, group: ProcessGroup | None = None, async_op: bool = False
) -> Any:
    """A copy of the `j` of world rank `src`. The other ranks may pass None."""
    group, rank = membership(group)
    root = position_of(src, "src", group)
    if j is None and rank != root and group._supplies_data_of(root):
        raise ValueError("the fake back end has no peer to take a shape from; pass a JaggedArray")
    source = _checked(j) if group._supplies_data_of(root) else None
    operation = _operation(f"jagged.broadcast(src={group.ranks[root]})", group)
    return operation(_broadcast, source, group.ranks[root], group, async_op)


def all_reduce(
    j: JaggedArray, op: str | ReduceOp = "sum", group: ProcessGroup | None = None, async_op: bool = False
) -> Any:
    """The elementwise reduction of every rank's `j`. All must have the same lengths."""
    group, _ = membership(group)
    # A bad reduction must raise before anything is sent. Without a known dtype, try one that it takes.
    known = _kind_of(_checked(j)) is not None
    dtype = j.dtype if known else np.dtype("f8" if isinstance(op, str) and op.lower() == "avg" else "i8")
    _native.all_reduce(np.empty(0, dtype), op, alone())
    op = {"product": "prod"}.get(op.lower(), op.lower())
    return _run("jagged.all_reduce", _all_reduce, group, async_op, j, op)


def _operation(name: str, group: ProcessGroup | None) -> _native.Operation:
    return _native.Operation(name, 0, (group,))


def _run(
    name: str, steps: Callable[..., JaggedArray], group: ProcessGroup, async_op: bool, *args: Any
) -> Any:
    if async_op:
        return start(_operation(name, group), group, lambda: [steps(name, *args, group)])
    return _operation(name, group)(steps, name, *args, group)


def _checked(j: Any) -> JaggedArray:
    if not isinstance(j, JaggedArray):
        raise TypeError(f"expected a JaggedArray, not {type(j).__name__}; JaggedArray.from_list makes one")
    _native.await_writers(j.values)
    return j


def _as_sent(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype.fields else dtype.newbyteorder("=")


def _kind_of(j: JaggedArray) -> _Kind | None:
    """None for what from_list([]) gives: such a rank knows no better, and follows the others."""
    shape, axis = j.values.shape, j.ragged_axis
    if shape == (0,) and j.dtype == np.float64:
        return None
    return _Kind(j.dtype, shape[: axis - 1] + shape[axis:], axis)


@functools.lru_cache(maxsize=256)
def _encoded(dtype: np.dtype[Any], row_shape: tuple[int, ...], ragged_axis: int) -> bytes:
    """Short, so that a small batch still fits its envelope."""
    sent = _as_sent(dtype)
    return pickle.dumps((sent.str if sent.kind in "biufc" else sent, row_shape, ragged_axis), 3)


def _decoded(encoded: bytes) -> _Kind | None:
    if not encoded:
        return None
    dtype, row_shape, ragged_axis = pickle.loads(encoded)
    return _Kind(np.dtype(dtype), row_shape, ragged_axis)


def _agreed_kind(name: str, kinds: list[_Kind | None], group: ProcessGroup) -> _Kind | None:
    known = [(rank, kind) for rank, kind in zip(group.ranks, kinds, strict=True) if kind is not None]
    for rank, kind in known:
        if str(kind) != str(known[0][1]):
            difference = f"rank {known[0][0]} has {known[0][1]}, but rank {rank} has {kind}"
            end_group(group, MismatchError(f"{name}: {difference}"), name)
    return known[0][1] if known else None


def _from_rows(rows: NDArray[Any], layout: Layout, axis: int) -> JaggedArray:
    return JaggedArray._trusted(np.moveaxis(rows, 0, axis - 1).copy() if axis > 1 else rows, layout, axis)


def _exchange(
    name: str, j: JaggedArray, splits: Any, group: Any, async_op: bool, with_splits: bool = False
) -> Any:
    """`splits` is Ellipsis to send all items to every rank."""
    rows, axis = _checked(j)._packed_rows(), j._ragged_axis
    dtype, row_shape, members = rows.dtype, rows.shape[1:], resolve(group)
    is_known = rows.size or _kind_of(j)
    kind = _encoded(dtype, row_shape, axis) if is_known else b""

    def finish(arrived: tuple[NDArray[Any], NDArray[np.int64], list[int], list[bytes] | None]) -> Any:
        values, offsets, counts, kinds = arrived
        ragged_axis = axis
        if kinds is not None:  # the values are then plain bytes
            agreed = _agreed_kind(name, list(map(_decoded, kinds)), members)
            assert agreed is not None
            values = np.ndarray((offsets[-1], *agreed.row_shape), agreed.dtype, values)
            values, ragged_axis = values.astype(dtype, copy=False) if is_known else values, agreed.ragged_axis
        batch = _from_rows(values, Layout(offsets), ragged_axis)
        return (batch, counts) if with_splits else batch

    outcome = _native.exchange_jagged(rows, j._layout.compact.offsets, kind, splits, group, async_op)
    return outcome._then(finish) if async_op else finish(outcome)


def _rebalance(name: str, j: JaggedArray, group: ProcessGroup) -> JaggedArray:
    offsets, sizes = j._layout.compact.offsets, np.empty((group.size, 2), np.int64)
    _native.all_gather(sizes, np.array([offsets[-1], len(j)]), group)
    counts, item_counts = sizes.T.tolist()
    if not any(counts):  # All items are empty, so even out their number.
        offsets, counts = np.arange(len(offsets)), item_counts
    before, total = sum(counts[: group.rank]), sum(counts)
    # Doubled, so that the middles are integers.
    middles = offsets[:-1] + offsets[1:]
    borders = [-(-2 * total * share // group.size) - 2 * before for share in range(1, group.size)]
    splits = np.diff([0, *np.searchsorted(middles, borders), len(middles)])
    balanced: JaggedArray = _exchange(name, j, splits, group, False)
    return balanced


def _broadcast(source: JaggedArray | None, src: int, group: ProcessGroup, async_op: bool) -> Any:
    def finish(parts: Any) -> JaggedArray:
        return JaggedArray._trusted(parts[0], Layout(parts[1]), parts[2])

    own = None
    if source is not None:
        own = source._packed_values().copy(), source._layout.compact.offsets, source.ragged_axis
    outcome = broadcast_object(own, src, group, async_op)
    return outcome._then(finish) if async_op else finish(outcome)


def _all_reduce(name: str, j: JaggedArray, op: Any, group: ProcessGroup) -> JaggedArray:
    own, layout, values = _kind_of(j), j._layout.compact, j._packed_values()
    # Small values travel with the check that the ranks agree, which saves a round.
    eager = values.astype(_as_sent(values.dtype)).tobytes() if values.nbytes <= _EAGER_BYTES else None
    summary = _encoded(*own) if own else b"", len(j), layout.digest, (group.rank, eager)
    kinds, item_counts, digests, operands = zip(*all_gather_object(summary, group), strict=True)
    agreed = _agreed_kind(name, list(map(_decoded, kinds)), group) if len(set(kinds)) > 1 else own
    if len(set(digests)) > 1:
        odd = next(index for index, digest in enumerate(digests) if digest != digests[0])
        difference = _different_lengths(layout, item_counts, odd, group)
        end_group(group, MismatchError(f"{name}: {difference}"), name)
    if own is None and agreed is not None:
        return _from_rows(np.empty((0, *agreed.row_shape), agreed.dtype), layout, agreed.ragged_axis)
    if eager is None:
        result = _native.new_result(values.shape, values.dtype)
        result[...] = values
        _native.all_reduce(result, op, group)
    else:
        result = np.empty(values.shape, _as_sent(values.dtype))
        sources = tuple(np.frombuffer(data, np.uint8) for data in dict(operands).values())
        _native.fold(group, _native.element_type(result.dtype.name, result.itemsize), op, result, sources)
        result = result.astype(values.dtype, copy=False)
    return JaggedArray._trusted(result, layout, j.ragged_axis)


def _different_lengths(layout: Layout, item_counts: Sequence[int], odd: int, group: ProcessGroup) -> str:
    one, other = group.ranks[0], group.ranks[odd]
    if item_counts[0] != item_counts[odd]:
        return f"rank {one} has {item_counts[0]} items, but rank {other} has {item_counts[odd]}"
    lengths = all_gather_object(layout.lengths if group.rank in (0, odd) else None, group)
    item = first(lengths[0] != lengths[odd])
    ours, theirs = lengths[0][item], lengths[odd][item]
    return f"item {item} has length {ours} on rank {one}, but {theirs} on rank {other}"

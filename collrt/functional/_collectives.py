"""The functional collectives.

Each copies its input at the call, allocates the output and starts the matching in-place collective.
One that must discover sizes starts a small exchange first and reserves the next place in the group's
order for the data, so the caller never blocks.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._api.arguments import integers, position_of, split_sizes
from .._api.cuts import cut
from .._api.reduce_op import ReduceOp
from .._api.work import Work
from ._arguments import GroupLike, as_array, as_arrays, checked_axis, group_and_rank
from ._async_array import AsyncArray, Output

_Integers = Sequence[int] | NDArray[np.integer[Any]]

# A dtype of its own, so that the core never pairs an exchange of sizes with a user's integers.
_SPLIT_SIZE = np.dtype([("split_size", np.int64)])


def all_reduce(x: Any, op: str | ReduceOp = "sum", group: GroupLike = None) -> AsyncArray:
    """The reduction of every rank's `x`."""
    group, _ = group_and_rank(group)
    result = as_array(x).copy()
    return AsyncArray(_native.all_reduce(result, op, group, async_op=True), Output(result), result)


def all_reduce_coalesced(
    xs: Iterable[Any], op: str | ReduceOp = "sum", group: GroupLike = None
) -> list[AsyncArray]:
    """`all_reduce` of each array, in one exchange."""
    group, _ = group_and_rank(group)
    results = [x.copy() for x in as_arrays(xs)]
    work = _native.all_reduce_coalesced(results, op, group, async_op=True)
    return [AsyncArray(work, Output(result), result) for result in results]


def broadcast(x: Any, src: int, group: GroupLike = None) -> AsyncArray:
    """The `x` of world rank `src`. On the other ranks `x` gives only the shape and dtype."""
    group, rank = group_and_rank(group)
    x = as_array(x)
    keeps_values = rank == position_of(src, "src", group) or group._fake
    result = x.copy() if keeps_values else np.empty(x.shape, x.dtype)
    return AsyncArray(_native.broadcast(result, src, group, async_op=True), Output(result), result)


def all_gather(x: Any, axis: int = 0, group: GroupLike = None) -> AsyncArray:
    """Every rank's `x`, concatenated along `axis`, where the lengths may differ."""
    x = np.atleast_1d(as_array(x))
    return _start_gathers([x], checked_axis(axis, x.ndim), group)[0]


def all_gather_coalesced(xs: Iterable[Any], group: GroupLike = None) -> list[AsyncArray]:
    """`all_gather` of each array along axis 0, in one exchange of sizes and one of data."""
    return _start_gathers([np.atleast_1d(x) for x in as_arrays(xs)], 0, group)


def reduce_scatter(x: Any, op: str | ReduceOp = "sum", axis: int = 0, group: GroupLike = None) -> AsyncArray:
    """This rank's piece of the reduction of every rank's `x`, cut along `axis` as shards are."""
    group, rank = group_and_rank(group)
    result, target, pieces = _prepare_scatter(as_array(x), axis, group.size, rank)
    return AsyncArray(
        _native.reduce_scatter(target, pieces, op, group, async_op=True), Output(result), result
    )


def reduce_scatter_coalesced(
    xs: Iterable[Any], op: str | ReduceOp = "sum", group: GroupLike = None
) -> list[AsyncArray]:
    """`reduce_scatter` of each array along axis 0, in one exchange."""
    group, rank = group_and_rank(group)
    prepared = [_prepare_scatter(x, 0, group.size, rank) for x in as_arrays(xs)]
    results = [result for result, _, _ in prepared]
    inputs = [pieces for _, _, pieces in prepared]
    work = _native.reduce_scatter_coalesced(results, inputs, op, group, async_op=True)
    return [AsyncArray(work, Output(result), result) for result in results]


def all_to_all_single(
    x: Any,
    output_split_sizes: _Integers | None = None,
    input_split_sizes: _Integers | None = None,
    group: GroupLike = None,
) -> AsyncArray:
    """The rows that each rank addressed to this one, in rank order.

    Without `input_split_sizes` the rows of `x` are split evenly. Without `output_split_sizes`, on every
    rank, they are discovered. The result's `split_sizes` has them either way.
    """
    members, _ = group_and_rank(group)
    x = as_array(x)
    if x.ndim == 0:
        raise ValueError("all_to_all_single splits rows, and a 0-d array has none")
    sent = split_sizes(input_split_sizes, "input_split_sizes", members.size, len(x))
    snapshot = x.copy()
    output = Output()

    def exchange(received: list[int]) -> Work:
        output.split_sizes = received
        output.array = np.empty((sum(received), *snapshot.shape[1:]), snapshot.dtype)
        return _native.all_to_all_single(output.array, snapshot, received, sent, members, async_op=True)

    if output_split_sizes is not None:
        work = exchange(split_sizes(output_split_sizes, "output_split_sizes", members.size, None))
    else:
        mine = np.array(sent, np.int64).view(_SPLIT_SIZE)
        theirs = np.empty_like(mine)
        size_work = _native.all_to_all_single(theirs, mine, None, None, members, async_op=True)
        work = members._defer(size_work, lambda: exchange(theirs["split_size"].tolist()))
    return AsyncArray(work, output, x)


def permute(x: Any, destinations: _Integers, group: GroupLike = None) -> AsyncArray:
    """The `x` that arrives here when the group's i-th rank sends its own to the `destinations[i]`-th."""
    group, rank = group_and_rank(group)
    targets = integers(destinations, "destinations", group.size)
    missing = set(range(group.size)).difference(targets)
    if missing:
        raise ValueError(
            f"destinations must hold each position in the group, 0 to {group.size - 1}, once; "
            f"{min(missing)} is missing"
        )
    snapshot = as_array(x).copy()
    result = np.empty_like(snapshot)
    sent, received = [0] * group.size, [0] * group.size
    sent[targets[rank]] = received[targets.index(rank)] = 1
    work = _native.all_to_all_single(result[None], snapshot[None], received, sent, group, async_op=True)
    return AsyncArray(work, Output(result), result)


def _start_gathers(xs: list[NDArray[Any]], axis: int, group: GroupLike) -> list[AsyncArray]:
    members, _ = group_and_rank(group)
    snapshots = [_to_front(x, axis).copy() for x in xs]
    # The axis is in the dtype, so that the core finds ranks that differ in it.
    mine = np.array([len(snapshot) for snapshot in snapshots], [(f"axis={axis}", np.int64)])
    sizes = np.empty((members.size, len(xs)), mine.dtype)
    outputs = [Output() for _ in xs]

    def gather() -> Work:
        targets = []
        for output, snapshot, lengths in zip(
            outputs, snapshots, sizes.view(np.int64).T.tolist(), strict=True
        ):
            output.split_sizes = lengths
            output.array = _allocate(snapshot, axis, sum(lengths))
            targets.append(_pieces(_to_front(output.array, axis), lengths))
        if len(targets) == 1:
            return _native.all_gather(targets[0], snapshots[0], members, async_op=True)
        return _native.all_gather_coalesced(targets, snapshots, members, async_op=True)

    work = members._defer(_native.all_gather(sizes, mine, members, async_op=True), gather)
    return [AsyncArray(work, output, x) for output, x in zip(outputs, xs, strict=True)]


def _prepare_scatter(
    x: NDArray[Any], axis: int, size: int, rank: int
) -> tuple[NDArray[Any], NDArray[Any], Any]:
    """The result, the view of it that the core fills, and the core's input."""
    axis = checked_axis(axis, x.ndim)
    snapshot = _to_front(x, axis).copy()
    lengths = cut(len(snapshot), size)
    result = _allocate(snapshot, axis, lengths[rank])
    # One axis of length 1 for each that was moved: ranks that cut a square array along different axes
    # then differ in shape, which the core notices.
    marked = (slice(None), *[None] * axis)
    return result, _to_front(result, axis)[marked], _pieces(snapshot[marked], lengths)


def _to_front(array: NDArray[Any], axis: int) -> NDArray[Any]:
    return np.moveaxis(array, axis, 0) if axis else array


def _allocate(snapshot: NDArray[Any], axis: int, length: int) -> NDArray[Any]:
    """An array like the one whose `axis` is at the front of `snapshot`, with `length` along it."""
    others = snapshot.shape[1:]
    return np.empty((*others[:axis], length, *others[axis:]), snapshot.dtype)


def _pieces(array: NDArray[Any], lengths: list[int]) -> Any:
    """`array` as the core takes it: whole if the ranks' pieces are equal, otherwise as a list of them."""
    if min(lengths) == max(lengths):
        return array
    return [array[end - length : end] for length, end in zip(lengths, accumulate(lengths), strict=True)]

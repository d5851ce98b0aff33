"""The functional collectives.

all_reduce, broadcast and the calls that discover sizes are single calls of the extension. The others copy
their input and start the matching in-place collective, under their own name.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from typing import Any, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._api.arguments import integers, position_of, split_sizes
from .._api.reduce_op import ReduceOp
from .._ndarray.arguments import as_axis, cut
from ._arguments import GroupLike, as_array, as_arrays, as_group, group_and_rank
from ._async_array import AsyncArray

_Integers = Sequence[int] | NDArray[np.integer[Any]]
_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_native.configure_functional(AsyncArray, as_array, as_group)


def _one_collective(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """The function's collective bears its name, and the peers hear if this rank fails before making it."""
    name, position = f"functional.{function.__name__}", function.__code__.co_varnames.index("group")

    @functools.wraps(function)
    def call(*args: _Parameters.args, **named: _Parameters.kwargs) -> _Result:
        group: Any = args[position] if len(args) > position else named.get("group")
        operation = _native.Operation(name, None, lambda: [as_group(group)])
        return operation(functools.partial(function, *args, **named))

    return call


def all_reduce(x: Any, op: str | ReduceOp = "sum", group: GroupLike = None) -> AsyncArray:
    """The reduction of every rank's `x`."""
    return all_reduce_coalesced([x], op, group)[0] if callable(op) else _native.all_reduce_new(x, op, group)


@_one_collective
def all_reduce_coalesced(
    xs: Iterable[Any], op: str | ReduceOp = "sum", group: GroupLike = None
) -> list[AsyncArray]:
    """`all_reduce` of each array, in one exchange."""
    results = [_copy(x) for x in as_arrays(xs)]
    work = _native.all_reduce_coalesced(results, op, as_group(group), async_op=True)
    return [AsyncArray(work, result) for result in results]


def broadcast(x: Any, src: int | None = None, group: GroupLike = None) -> AsyncArray:
    """The `x` of world rank `src`. On the other ranks `x` gives only the shape and dtype."""
    return _native.broadcast_new(x, src, group)


def all_gather(x: Any, axis: int = 0, group: GroupLike = None) -> AsyncArray:
    """Every rank's `x`, concatenated along `axis`, where the lengths may differ."""
    return _native.gather_new((x,), 0, ..., group) if axis == 0 else _gather_along(x, axis, ..., group)


def all_gather_coalesced(xs: Iterable[Any], group: GroupLike = None) -> list[AsyncArray]:
    """`all_gather` of each array along axis 0, in one exchange."""
    results = _native.gather_new(tuple(as_arrays(xs)), 0, ..., group)
    return results if isinstance(results, list) else [results]


def gather(x: Any, dst: int | None = None, axis: int = 0, group: GroupLike = None) -> AsyncArray:
    """As `all_gather` on world rank `dst`. The other ranks' results have length 0 along `axis`."""
    return _gather_along(x, axis, dst, group)


@_one_collective
def scatter(
    x: Any,
    src: int | None = None,
    split_sizes: _Integers | None = None,
    axis: int = 0,
    group: GroupLike = None,
) -> AsyncArray:
    """This rank's piece of the `x` of world rank `src`, which alone has to give `x` and `split_sizes`.

    Without `split_sizes`, `x` is cut along `axis` as shards are.
    """
    group = as_group(group)
    root = position_of(src, "src", group)
    pieces = _cut_up(as_array(x), split_sizes, axis, group.size) if group._supplies_data_of(root) else None
    return AsyncArray(_native.scatter_object(pieces, group.ranks[root], group, async_op=True))


@_one_collective
def reduce_scatter(x: Any, op: str | ReduceOp = "sum", axis: int = 0, group: GroupLike = None) -> AsyncArray:
    """This rank's piece of the reduction of every rank's `x`, cut along `axis` as shards are."""
    group, rank = group_and_rank(group)
    result, target, pieces = _prepare_scatter(as_array(x), axis, group.size, rank)
    return AsyncArray(_native.reduce_scatter(target, pieces, op, group, async_op=True), result)


@_one_collective
def reduce_scatter_coalesced(
    xs: Iterable[Any], op: str | ReduceOp = "sum", group: GroupLike = None
) -> list[AsyncArray]:
    """`reduce_scatter` of each array along axis 0, in one exchange."""
    group, rank = group_and_rank(group)
    prepared = [_prepare_scatter(x, 0, group.size, rank) for x in as_arrays(xs)]
    results = [result for result, _, _ in prepared]
    inputs = [pieces for _, _, pieces in prepared]
    work = _native.reduce_scatter_coalesced(results, inputs, op, group, async_op=True)
    return [AsyncArray(work, result) for result in results]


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
    if output_split_sizes is None:
        return _native.all_to_all_new(x, input_split_sizes, group)
    operation = _native.Operation("functional.all_to_all_single", None, lambda: [as_group(group)])
    return operation(_exchange_known_sizes, x, output_split_sizes, input_split_sizes, group)


@_one_collective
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
    snapshot = _copy(as_array(x))
    result = _native.new_result(snapshot.shape, snapshot.dtype)
    sent, received = [0] * group.size, [0] * group.size
    sent[targets[rank]] = received[targets.index(rank)] = 1
    work = _native.all_to_all_single(result[None], snapshot[None], received, sent, group, async_op=True)
    return AsyncArray(work, result)


def _exchange_known_sizes(
    x: Any, output_splits: _Integers, input_splits: _Integers | None, group: GroupLike
) -> AsyncArray:
    group, x = as_group(group), as_array(x)
    if x.ndim == 0:
        raise ValueError("all_to_all_single splits rows, and a 0-d array has none")
    sent = split_sizes(input_splits, "input_split_sizes", group.size, len(x))
    received = split_sizes(output_splits, "output_split_sizes", group.size, None)
    array = _native.new_result((sum(received), *x.shape[1:]), x.dtype)
    work = _native.all_to_all_single(array, _copy(x), received, sent, group, async_op=True)
    result = AsyncArray(work, array)
    result._known_split_sizes = received
    return result


def _gather_along(x: Any, axis: int, dst: Any, group: GroupLike) -> AsyncArray:
    """`dst` is Ellipsis for all ranks."""
    x = np.atleast_1d(as_array(x))
    axis = as_axis(axis, x.ndim)
    result: AsyncArray = _native.gather_new((_to_front(x, axis),), axis, dst, group)
    if axis:
        result._work._then(lambda arrays: [_copy(np.moveaxis(arrays[0], 0, axis))])
    return result


def _cut_up(x: NDArray[Any], lengths: _Integers | None, axis: int, parts: int) -> list[NDArray[Any]]:
    axis = as_axis(axis, x.ndim)
    total = x.shape[axis]
    sizes = cut(total, parts) if lengths is None else split_sizes(lengths, "split_sizes", parts, total)
    return [_copy(piece) for piece in np.split(x, list(accumulate(sizes[:-1])), axis)]


def _prepare_scatter(
    x: NDArray[Any], axis: int, size: int, rank: int
) -> tuple[NDArray[Any], NDArray[Any], Any]:
    """The result, the view of it that the core fills, and the core's input."""
    axis = as_axis(axis, x.ndim)
    snapshot = _copy(_to_front(x, axis))
    lengths = cut(len(snapshot), size)
    result = _native.new_result((*x.shape[:axis], lengths[rank], *x.shape[axis + 1 :]), x.dtype)
    # One axis of length 1 for each that was moved: ranks that cut a square array along different axes
    # then differ in shape, which the core notices.
    marked = (slice(None), *[None] * axis)
    return result, _to_front(result, axis)[marked], _pieces(snapshot[marked], lengths)


def _copy(array: NDArray[Any]) -> NDArray[Any]:
    copy = _native.new_result(array.shape, array.dtype)
    copy[...] = array
    return copy


def _to_front(array: NDArray[Any], axis: int) -> NDArray[Any]:
    return np.moveaxis(array, axis, 0) if axis else array


def _pieces(array: NDArray[Any], lengths: list[int]) -> Any:
    """`array` as the core takes it: whole if the ranks' pieces are equal, otherwise as a list of them."""
    if min(lengths) == max(lengths):
        return array
    return [array[end - length : end] for length, end in zip(lengths, accumulate(lengths), strict=True)]

"""All the communication of sharded arrays. `members` are world ranks, and each makes the same call."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from .. import _native
from .._api.group import ProcessGroup
from .._api.init import get_rank, is_initialized, private_group, resolve
from .._api.operation import raise_shared
from .._native import all_gather_object
from .._ndarray.arguments import Array

T = TypeVar("T")
Ranks = tuple[int, ...]
TRADED_BYTES = 1 << 20  # in one round of `trade_in_place`, so that they stay in the cache
new_array = _native.new_result  # uninitialized; a large one reuses a freed result's memory, and its pages


def calling_rank() -> int:
    """Also before `init`, so that asking about a layout never joins a job."""
    return get_rank() if is_initialized() else int(os.environ.get("RANK", "0"))


def group_of(members: Ranks) -> ProcessGroup:
    """For all ranks it is the world, so that one that skips a sharded call gets a mismatch at its next."""
    world = resolve(None)
    return world if members == world.ranks else private_group(members)


def plan_move(shape: Any, sends: list[Any], receives: list[Any], is_gather: bool) -> _native.Move:
    """For each member, a box of the old shard to send and one of the new to receive, or None."""
    return _native.Move(shape, tuple(sends), tuple(receives), is_gather)


def broadcast(array: Array, src: int, members: Ranks) -> None:
    _native.broadcast(array, src, group=group_of(members))


def all_reduce(array: Array, op: str, members: Ranks) -> None:
    if len(members) > 1:
        _native.all_reduce(array, op, group=group_of(members))


def reduce_scatter(output: Array, inputs: list[Array], op: str, members: Ranks) -> None:
    _native.reduce_scatter(output, inputs, op, group=group_of(members))


def all_to_all(outputs: list[Array], inputs: list[Array], members: Ranks) -> None:
    _native.all_to_all(outputs, inputs, group=group_of(members))


def stacked(array: Array, members: Ranks) -> Array:
    """The members' arrays, which have one shape, along a new first axis."""
    if len(members) == 1:
        return array[None]
    stack = np.empty((len(members), *array.shape), array.dtype)
    _native.all_gather(stack, array, group=group_of(members))
    return stack


def exchange_rows(rows: Array, sent: Array, received: Array, members: Ranks) -> Array:
    """An all-to-all of consecutive rows: `sent[i]` go to member i, and `received[i]` come from it."""
    result = new_array((int(received.sum()), *rows.shape[1:]), rows.dtype)
    _native.all_to_all_single(result, rows, received, sent, group=group_of(members))
    return result


def trade_in_place(values: Array, splits: Array, members: Ranks) -> None:
    """Replace the values that go to other members by as many that come from them, in no particular order.

    Entry [i, j] of `splits` is where member i's values for member j start. They move in parts, so that
    no second array has to be allocated and filled.
    """
    me = members.index(get_rank())
    counts = np.diff(splits)
    np.fill_diagonal(counts, 0)
    round_bytes = TRADED_BYTES * (1 + len(members) // 16)  # pieces must not shrink with the ranks
    rounds = -(-int(counts.sum(axis=1).max()) * values.itemsize // round_bytes)
    holes: list[Array] = []
    arrived = values[:0]
    for index in range(rounds):
        done = np.array([[index], [index + 1]])
        starts, stops = splits[me, :-1] + counts[me] * done // rounds
        sent = [values[start:stop] for start, stop in zip(starts, stops, strict=True)]
        # Rounding may have left a few values without a hole.
        left, (sizes,) = arrived, np.diff(counts[:, me] * done // rounds, axis=0)
        arrived = new_array((len(left) + int(sizes.sum()),), values.dtype)
        arrived[: len(left)] = left
        all_to_all(np.split(arrived[len(left) :], sizes.cumsum()[:-1]), sent, members)
        holes += sent
        while holes and len(arrived):
            hole = holes.pop()
            filled = min(len(hole), len(arrived))
            hole[:filled], arrived = arrived[:filled], arrived[filled:]
            if filled < len(hole):
                holes.append(hole[filled:])


def exchange_counts(sent: Array, members: Ranks) -> Array:
    """How many rows each member has for this rank."""
    received = np.empty_like(sent)
    _native.all_to_all_single(received, sent, group=group_of(members))
    return received


def on_every_rank(members: Ranks, step: Callable[[], T]) -> list[T]:
    """Run a local step and return every member's result. If it fails anywhere, it raises everywhere."""
    group = group_of(members)
    try:
        result = step()
    except Exception as error:
        all_gather_object((None, _for_peers(error)), group=group)
        _native.failure_is_shared()
        raise
    outcomes = all_gather_object((result, None), group=group)
    for _, failure in outcomes:
        if failure is not None:
            raise_shared(failure)
    return [value for value, _ in outcomes]


def _for_peers(error: Exception) -> Exception:
    """A copy that names this rank and is sure to pickle."""
    where = f"(on rank {get_rank()})"
    if isinstance(error, OSError) and error.errno is not None:
        return OSError(error.errno, f"{error.strerror} {where}", error.filename)
    for kind in (OSError, TypeError, ValueError, MemoryError):
        if isinstance(error, kind):
            return kind(f"{error} {where}")
    return RuntimeError(f"{type(error).__name__}: {error} {where}")


@contextlib.contextmanager
def checked_alike() -> Iterator[None]:
    """For checks on values that all ranks have. Their errors leave the groups in step and usable."""
    try:
        yield
    except (ValueError, ZeroDivisionError):
        _native.failure_is_shared()
        raise


def require_same(what: str, members: Ranks, values: Sequence[Any]) -> None:
    for member, value in zip(members, values, strict=True):
        if value != values[0]:
            difference = f"rank {members[0]} has {values[0]}, rank {member} has {value}"
            raise_shared(ValueError(f"the ranks differ in {what}: {difference}"))

"""Checks for calls that take several exchanges.

Such a call must find its own bad arguments before the first exchange, and learn from that exchange
that every rank is making the same call.
"""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._diagnostics.errors import CollectiveError, MismatchError
from .group import ProcessGroup
from .init import resolve

_HEADER_NUMBERS = 4
# A dtype of its own, so that the core never pairs a header with a user's plain all_gather.
_HEADER = np.dtype([("collrt_call", "S32"), ("numbers", np.int64, (_HEADER_NUMBERS,))])


def membership(group: ProcessGroup | None) -> tuple[ProcessGroup, int]:
    """The group that is meant, and the caller's position in it."""
    group = resolve(group)
    if group.rank is None:
        raise ValueError(f"this rank is not a member of the group of ranks {list(group.ranks)}")
    return group, group.rank


def alone() -> Any:
    """A group of one outside any job: a call on it checks its arguments and talks to no one."""
    return _native.Group((0,), 0)


def position_of(root: int, name: str, group: ProcessGroup) -> int:
    """Where the world rank `root` stands in the group."""
    try:
        return group.ranks.index(operator.index(root))
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(root).__name__}") from None
    except ValueError:
        raise ValueError(f"{name}={root} is not a world rank in this group of {group.size}") from None


def integers(numbers: Any, name: str, count: int | None = None) -> list[int]:
    """A sequence or array of integers as a list; with `count`, one for each rank."""
    try:
        listed = [operator.index(number) for number in numbers]
    except TypeError as error:
        raise TypeError(f"{name} must be a sequence of integers: {error}") from None
    if count is not None and len(listed) != count:
        raise ValueError(f"{name} has {len(listed)} entries for a group of {count} ranks")
    return listed


def split_sizes(splits: Any, name: str, parts: int, total: int | None, unit: str = "rows") -> list[int]:
    """Checked splits of `total` (None if any sum will do). Missing splits are even."""
    if splits is None and total is not None:
        if total % parts:
            raise ValueError(f"{total} {unit} do not split evenly among {parts} ranks; give {name}")
        return [total // parts] * parts
    sizes = integers(splits, name, parts)
    if min(sizes) < 0:
        raise ValueError(f"{name}[{sizes.index(min(sizes))}] is negative: {min(sizes)}")
    if total is not None and sum(sizes) != total:
        raise ValueError(f"{name} add up to {sum(sizes)}, but there are {total} {unit}")
    return sizes


def handshake(call: str, numbers: Sequence[int], group: ProcessGroup) -> NDArray[np.int64]:
    """Check that every rank makes `call`. Row k of the result holds each rank's `numbers[k]`."""
    mine = np.zeros(1, _HEADER)
    mine["collrt_call"] = call
    mine["numbers"][0, : len(numbers)] = numbers
    headers = np.empty(group.size, _HEADER)
    _native.all_gather(headers, mine, group)
    calls = headers["collrt_call"].tolist()
    if calls.count(calls[0]) != len(calls):
        odd = next(index for index, other in enumerate(calls) if other != calls[0])
        raise_mismatch(
            f"rank {group.ranks[0]} called {calls[0].decode()}, "
            f"but rank {group.ranks[odd]} called {calls[odd].decode()}",
            group,
        )
    return headers["numbers"].T[: len(numbers)]


def raise_mismatch(message: str, group: ProcessGroup) -> NoReturn:
    """End the group, as every mismatch does. All ranks call this together."""
    with contextlib.suppress(CollectiveError):
        _native.barrier(group)  # No rank may end the group while another is still learning why.
    group._fail(MismatchError(message))

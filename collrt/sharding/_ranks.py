"""The calling rank, its groups, and steps that succeed or fail on all ranks together."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, MutableMapping, Sequence
from typing import Any, TypeVar

from .._api.group import ProcessGroup
from .._api.init import get_rank, init, is_initialized, new_group
from .._api.objects import all_gather_object

T = TypeVar("T")
Ranks = tuple[int, ...]

# Keyed by world, because under `simulate` one process holds many ranks. A world keeps its open groups alive,
# and they refer to it, so strong values here would keep every world for good.
_groups: MutableMapping[ProcessGroup, MutableMapping[Ranks, ProcessGroup]] = weakref.WeakKeyDictionary()


def calling_rank() -> int:
    """Also before `init`, so that asking about a layout never joins a job."""
    return get_rank() if is_initialized() else int(os.environ.get("RANK", "0"))


def group_of(members: Ranks) -> ProcessGroup:
    world = init()
    if members == world.ranks:
        return world
    groups = _groups.setdefault(world, weakref.WeakValueDictionary())
    group = groups.get(members)
    if group is None:
        group = groups[members] = new_group(members, sort_ranks=False)
    return group


def on_every_rank(members: Ranks, step: Callable[[], T]) -> list[T]:
    """Run a local step and return every member's result. If it fails anywhere, it raises everywhere."""
    group = group_of(members)
    try:
        result = step()
    except Exception as error:
        all_gather_object((None, _for_peers(error)), group=group)
        raise
    outcomes = all_gather_object((result, None), group=group)
    for _, failure in outcomes:
        if failure is not None:
            raise failure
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


def require_same(what: str, members: Ranks, values: Sequence[Any]) -> None:
    for member, value in zip(members, values, strict=True):
        if value != values[0]:
            raise ValueError(
                f"the ranks differ in {what}: rank {members[0]} has {values[0]}, rank {member} has {value}"
            )

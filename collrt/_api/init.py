"""init and shutdown, and the functions on the calling rank's world."""

import contextvars
import datetime
import operator
import os
from collections.abc import Iterable
from typing import Any, cast

from .. import _native, _system
from .._backends.fake import FakeBackend, WorkerBackend
from .._backends.interface import Backend
from .._backends.shm import ShmBackend
from .._platform import lifetime
from .._platform.environment import HostsPlacement, Placement, find_placement, fresh_job_name
from .._platform.settings import timeout_seconds
from .exiting import close_at_exit
from .group import ProcessGroup, World


class ThreadRank:
    """A rank that is a thread: its placement, and its world for as long as that is open."""

    def __init__(self, placement: Placement) -> None:
        self.placement = placement
        self.world: World | None = None


thread_rank = contextvars.ContextVar[ThreadRank | None]("collrt_thread_rank", default=None)


class _Default(int):
    """Tells an argument that was left out from the same number passed in."""


_TIMEOUT = _Default(600)


def _current() -> ProcessGroup | None:
    return cast("ProcessGroup | None", _native.get_world())


def make_current(world: World | None) -> None:
    group = world.group if world else None
    if rank := thread_rank.get():
        rank.world = world
        _native.world_variable.set(group)
    else:
        _native.set_world(group)


def resolve(group: ProcessGroup | None) -> ProcessGroup:
    if group is None and (group := _current()) is None:
        raise RuntimeError("this process is not a rank yet: call collrt.init() first")
    if not isinstance(group, ProcessGroup):
        raise TypeError(f"group must be a collrt.ProcessGroup or None, not {type(group).__name__}")
    return group


def integer(number: int, name: str, expected: str = "an integer") -> int:
    try:
        return operator.index(number)
    except TypeError:
        raise TypeError(f"{name} must be {expected}, not {type(number).__name__}") from None


def integers(numbers: Any, name: str, count: int | None = None) -> list[int]:
    """A sequence or array of integers as a list; with `count`, one for each rank."""
    try:
        listed = [operator.index(number) for number in numbers]
    except TypeError as error:
        raise TypeError(f"{name} must be a sequence of integers: {error}") from None
    if count is not None and len(listed) != count:
        raise ValueError(f"{name} has {len(listed)} entries for a group of {count} ranks")
    return listed


def _checked_place(rank: int, world_size: int) -> tuple[int, int]:
    if not 0 <= rank < world_size:
        raise ValueError(f"rank must be from 0 to world_size - 1, but they are {rank} and {world_size}")
    return rank, world_size


def _choose_placement(
    rank: int | None, world_size: int | None, name: str | None
) -> Placement | HostsPlacement:
    thread = thread_rank.get()
    if name is not None:
        if not isinstance(name, str):
            raise TypeError(f"name must be a string, not {type(name).__name__}")
        if rank is None or world_size is None:
            raise ValueError("joining by name needs rank= and world_size= too")
        return Placement(name, *_checked_place(rank, world_size), is_thread=thread is not None)
    placement = thread.placement if thread else find_placement() or Placement(fresh_job_name(), 0, 1)
    if rank not in (None, placement.rank) or world_size not in (None, placement.size):
        raise ValueError(
            f"this process was started as rank {placement.rank} of {placement.size}; "
            "to be another, join with name= too"
        )
    return placement


def _join(placement: Placement | HostsPlacement, timeout: float) -> Backend:
    if isinstance(placement, Placement):
        return ShmBackend(placement, timeout)
    from .._backends.hosts import launched

    return launched.join(placement, timeout)


def init(
    backend: str = "shm",
    *,
    timeout: float | datetime.timedelta = _TIMEOUT,
    rank: int | None = None,
    world_size: int | None = None,
    name: str | None = None,
) -> ProcessGroup:
    """Join the job, wait for its other ranks, and return the world.

    Under plain `python` that is a world of one. With `name`, `rank` and `world_size`, unrelated processes of
    one user join by name. The backend "fake" plays `rank` of `world_size` and talks to no one.

    A call fails once it has made no progress for `timeout`. A second `init` returns the same world, and
    may set its time-out.
    """
    seconds = timeout_seconds(timeout)
    rank = None if rank is None else integer(rank, "rank")
    world_size = None if world_size is None else integer(world_size, "world_size")
    if backend not in ("shm", "fake"):
        raise ValueError(f"backend must be 'shm' or 'fake', not {backend!r}")
    if current := _current():
        if (backend, rank, world_size, name) != ("shm", None, None, None):
            raise RuntimeError(
                "this rank has joined already; call collrt.shutdown() before joining another way"
            )
        if timeout is not _TIMEOUT:
            current._change_timeout(seconds)
        return current
    if backend == "fake":
        rank, size = _checked_place(0 if rank is None else rank, 1 if world_size is None else world_size)
        world = World(FakeBackend(rank, size), seconds)
    elif name is None and not thread_rank.get() and lifetime.is_importing_main_again():
        place = _system.inherited_place()
        alone = Placement(fresh_job_name(), 0, 1)
        world = World(WorkerBackend(*place) if place[1] > 1 else _join(alone, seconds), seconds)
    else:
        world = World(_join(_choose_placement(rank, world_size, name), seconds), seconds)
    make_current(world)
    if not thread_rank.get():
        close_at_exit(world, lambda failing: leave(True, failing))
    return world.group


def leave(finish_work: bool, failing: bool = False) -> None:
    if current := _current():
        try:
            current._world.close(finish_work, failing)
        finally:
            make_current(None)


def shutdown() -> None:
    """Finish pending work and leave the job. It waits for no other rank, and also runs at exit.

    While an exception is being handled, as in a `finally`, it gives pending work only a second.
    """
    leave(finish_work=True)


def is_initialized() -> bool:
    """Whether `init` has been called, and `shutdown` not since."""
    return _current() is not None


def get_rank(group: ProcessGroup | None = None) -> int:
    """This process's rank in the group, or in the world; -1 if it is no member."""
    rank = resolve(group).rank
    return -1 if rank is None else rank


def get_world_size(group: ProcessGroup | None = None) -> int:
    """The number of ranks in the group, or in the world."""
    return resolve(group).size


def new_group(
    ranks: Iterable[int], *, timeout: float | datetime.timedelta | None = None, sort_ranks: bool = True
) -> ProcessGroup:
    """Make a group of these world ranks. It waits for nobody, and only the members have to call it.

    The k-th group that each member makes of the same ranks is the same group. Members are numbered in
    rising order, or without `sort_ranks` in the order given. `timeout` defaults to the world's.
    """
    world = resolve(None)._world
    members = _checked_members(ranks, world)
    seconds = None if timeout is None else timeout_seconds(timeout)
    return world.new_group(tuple(sorted(members)) if sort_ranks else members, seconds)


def private_group(ranks: tuple[int, ...]) -> ProcessGroup:
    """The group that collrt keeps for these world ranks, in this order, apart from the program's own."""
    world = resolve(None)._world
    return world._private_groups.get(ranks) or world.private_group(_checked_members(ranks, world))


def _checked_members(ranks: Iterable[int], world: World) -> tuple[int, ...]:
    members = integers(ranks, "ranks")
    if not members or len(set(members)) < len(members):
        raise ValueError(f"a group needs at least one rank and none twice, not {members}")
    if not 0 <= min(members) <= max(members) < world.size:
        raise ValueError(f"the world has ranks 0 to {world.size - 1}, so not all of {members}")
    return tuple(members)


def wait_all() -> None:
    """Wait for all of this rank's async calls, and raise the first error that nobody has seen."""
    if current := _current():
        current._world.wait_all()


def outstanding() -> int:
    """The number of this rank's async calls that have not ended."""
    current = _current()
    return current._world.calls.count_pending() if current else 0


def _after_fork() -> None:
    thread_rank.set(None)
    _native.set_world(None)


os.register_at_fork(after_in_child=_after_fork)

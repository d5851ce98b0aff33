"""Which ranks share a host: those that see each other's marks in one shared-memory segment."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from ..._api.group import World
from ..._platform import files, locks, names
from ..._platform.environment import Seat, fresh_job_name
from ..shm.bootstrap import Meeting
from ..shm.membership import Membership
from .link import Link

Swap = Callable[[str], list[str]]  # gives every rank's word, in rank order


def _find_hosts(job: str, rank: int, size: int, timeout: float, swap: Swap) -> list[int]:
    """For each rank, the lowest rank on its host."""
    with contextlib.ExitStack() as stack:
        stack.callback(names.sweep)
        segment = Meeting(f"{job}/roll", rank, size, timeout, None).open_segment()
        stack.callback(files.close, segment)
        locks.claim_rank(segment, rank)
        locks.unlock(segment, locks.TABLE)
        swap("")
        first = next((other for other in range(rank) if locks.rank_lives(segment, other)), rank)
        return [int(word) for word in swap(str(first))]


def join(rank: int, size: int, timeout: float, swap: Swap, connect: Callable[[], Link]) -> World:
    """Make the world. `connect` is called only if the ranks are on several hosts."""
    job = swap(fresh_job_name())[0]
    host_of = _find_hosts(job, rank, size, timeout, swap)
    seated = [other for other in range(size) if host_of[other] == host_of[rank]]
    seat = Seat(job, seated.index(rank), len(seated))
    if len(seated) == size:
        return World(rank, size, timeout, Membership(seat, timeout))
    from .world import SpanningWorld

    link = connect()
    try:
        return SpanningWorld(rank, host_of, timeout, Membership(seat, timeout), link)
    except BaseException:
        link.close(abort=True)
        raise

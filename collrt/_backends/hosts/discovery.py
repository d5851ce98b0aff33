"""Which ranks share a host: those that see each other's marks in one shared-memory segment."""

from __future__ import annotations

import os
import time
from collections.abc import Callable

from ... import _system
from ..._platform.environment import Seat, fresh_job_name
from ..interface import Backend
from ..shm.backend import ShmBackend
from .link import Link

Swap = Callable[[str], list[str]]  # gives every rank's word, in rank order


def _find_hosts(job: str, rank: int, size: int, timeout: float, swap: Swap) -> list[int]:
    """For each rank, the lowest rank on its host."""
    while (segment := _system.hold_segment(_system.segment_path(f"{job}/roll".encode()), rank)) is None:
        time.sleep(0.001)
    try:
        swap("")
        first = next((other for other in range(rank) if _system.rank_lives(segment, other)), rank)
        return [int(word) for word in swap(str(first))]
    finally:
        os.close(segment)
        _system.sweep_segments()


def join(rank: int, size: int, timeout: float, swap: Swap, connect: Callable[[], Link]) -> Backend:
    """Join the job. `connect` is called only if the ranks are on several hosts."""
    job = swap(fresh_job_name())[0]
    host_of = _find_hosts(job, rank, size, timeout, swap)
    seated = [other for other in range(size) if host_of[other] == host_of[rank]]
    seat = Seat(job, seated.index(rank), len(seated))
    if len(seated) == size:
        return ShmBackend(seat, timeout)
    from .backend import HostsBackend

    link = connect()
    try:
        return HostsBackend(rank, host_of, seat, timeout, link)
    except BaseException:
        link.close(abort=True)
        raise

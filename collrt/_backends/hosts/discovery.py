"""Which ranks share a host: those that see each other's marks in one shared-memory segment."""

import contextlib
import os
import time
from collections.abc import Callable

import posix_ipc

from ... import _system
from ..._platform.environment import Placement, fresh_job_name
from ..interface import Backend
from ..shm import ShmBackend
from .link import Link

Swap = Callable[[str], list[str]]  # gives every rank's word, in rank order


def _mark_presence(path: str, rank: int) -> posix_ipc.SharedMemory:
    """Open this host's segment and lock the rank's byte. Until then, any job's sweep may remove it."""
    folder, name = os.path.split(path)
    while True:
        with contextlib.suppress(posix_ipc.ExistentialError):
            segment = posix_ipc.SharedMemory(f"/{name}", posix_ipc.O_CREAT, mode=0o600)
            if _system.claim_rank(segment.fd, rank) and os.fstat(segment.fd).st_nlink:
                return segment
            segment.close_fd()
        if not os.path.isdir(folder):
            raise FileNotFoundError(f"ranks meet in {folder}, which does not exist")
        time.sleep(0.001)


def _find_hosts(job: str, rank: int, size: int, timeout: float, swap: Swap) -> list[int]:
    """For each rank, the lowest rank on its host."""
    segment = _mark_presence(_system.segment_path(f"{job}/roll".encode()), rank)
    try:
        swap("")
        first = next((other for other in range(rank) if _system.rank_lives(segment.fd, other)), rank)
        return [int(word) for word in swap(str(first))]
    finally:
        segment.close_fd()
        _system.sweep_segments()


def join(rank: int, size: int, timeout: float, swap: Swap, connect: Callable[[], Link]) -> Backend:
    """Join the job. `connect` is called only if the ranks are on several hosts."""
    job = swap(fresh_job_name())[0]
    host_of = _find_hosts(job, rank, size, timeout, swap)
    neighbours = [other for other in range(size) if host_of[other] == host_of[rank]]
    placement = Placement(job, neighbours.index(rank), len(neighbours))
    if len(neighbours) == size:
        return ShmBackend(placement, timeout)
    from .backend import HostsBackend

    link = connect()
    try:
        return HostsBackend(rank, host_of, placement, timeout, link)
    except BaseException:
        link.close(abort=True)
        raise

"""Which job this process belongs to, according to whoever started it."""

import os
from typing import NamedTuple

from .. import _system


class Placement(NamedTuple):
    """A rank's place in a job of one host."""

    job: str
    rank: int
    size: int
    board: str | None = None  # the address of the launcher's board
    is_thread: bool = False  # its peers share this process, and the GIL
    launcher: str | None = None

    def as_environment(self) -> dict[str, str]:
        rank, size = str(self.rank), str(self.size)
        return {
            "COLLRT_JOB": self.job,
            "COLLRT_BOARD": self.board or "",
            "RANK": rank,
            "WORLD_SIZE": size,
            "LOCAL_RANK": rank,
            "LOCAL_WORLD_SIZE": size,
        }


class HostsPlacement(NamedTuple):
    """A rank's place in a job that its launcher has put on several machines."""

    launcher: str
    rank: int
    size: int


def fresh_job_name() -> str:
    return os.urandom(16).hex()


def find_placement() -> Placement | HostsPlacement | None:
    """None under plain `python`; see native/api/placement.c."""
    if not (found := _system.find_placement()):
        return None
    job, rank, size, board, launcher, spans_hosts = found
    if spans_hosts:
        return HostsPlacement(launcher, rank, size)
    return Placement(job, rank, size, board or None, launcher=launcher)

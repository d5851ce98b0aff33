"""What each rank of a job last called, for time-out messages and collrt-status."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from .. import _native

WORLD_ID = 1


class Activity(NamedTuple):
    pid: int
    state: str  # "present", "left" or "died"
    group_id: int  # 0 before its first call
    number: int  # 0 for a message
    call: str
    waiting_for: int  # a world rank, or -1 for any
    waiting_since: int  # time.monotonic_ns(), or 0 if it is not waiting

    def last_call(self, group_id: int = WORLD_ID) -> str:
        if not self.group_id:
            return "no call yet"
        where = (
            ""
            if self.group_id == group_id
            else " of the world"
            if self.group_id == WORLD_ID
            else " of a subgroup"
        )
        return f"call {self.number}{where}, {self.call}" if self.number else self.call


def read(arena_fd: int) -> list[Activity]:
    return [Activity(*fields) for fields in _native.inspect_job(arena_fd)]


def is_stopped(pid: int) -> bool:
    """By a signal, or by a debugger."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as status:
            return status.read().rpartition(b") ")[2][:1] in (b"T", b"t")
    except OSError:
        return False


def name_ranks(ranks: Iterable[int]) -> str:
    """For instance "rank 3" or "ranks 0-2, 5"."""
    ordered = sorted(ranks)
    runs = [
        [rank for _, rank in run]
        for _, run in itertools.groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])
    ]
    text = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs)
    return f"rank {text}" if len(ordered) == 1 else f"ranks {text}"

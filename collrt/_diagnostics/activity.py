"""What each rank of a job last called, for collrt-status."""

from __future__ import annotations

from typing import NamedTuple

from .. import _system

WORLD_ID = _system.WORLD_ID


class Activity(NamedTuple):
    pid: int
    state: str  # "present", "left" or "died"
    group_id: int  # 0 before its first call
    number: int  # 0 for a message
    call: str  # for instance "call 7 of a subgroup, barrier"
    waiting_for: int  # a world rank, or -1 for any
    waiting_since: int  # time.monotonic_ns(), or 0 if it is not waiting


def read(arena_fd: int) -> list[Activity]:
    return [Activity(*fields) for fields in _system.inspect_job(arena_fd)]

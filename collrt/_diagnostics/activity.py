"""What each rank of a job last called, for time-out messages and collrt-status."""

from __future__ import annotations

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

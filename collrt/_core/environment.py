"""Which job this process belongs to, according to whoever started it."""

from __future__ import annotations

import os
from typing import NamedTuple


class Seat(NamedTuple):
    """A rank's place in a job of one host."""

    job: str
    rank: int
    size: int
    board: str | None = None  # the address of the launcher's board
    is_thread: bool = False  # its peers share this process, and the GIL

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


def fresh_job_name() -> str:
    return os.urandom(16).hex()


def find_seat() -> Seat | None:
    """None under plain `python`."""
    needed = ("COLLRT_JOB", "RANK", "WORLD_SIZE")
    present = [variable for variable in needed if os.environ.get(variable)]
    if not present:
        return None
    missing = [variable for variable in needed if variable not in present]
    if missing:
        raise RuntimeError(
            f"the environment is half that of a launched rank: it has {', '.join(present)} but not "
            f"{', '.join(missing)}. Start the program with collrt-launch, join with init(name=, rank=, "
            "world_size=), or unset those variables to run alone"
        )
    job, rank, size = (os.environ[variable] for variable in needed)
    if not (rank.isdecimal() and size.isdecimal() and int(rank) < int(size)):
        raise RuntimeError(f"RANK={rank} and WORLD_SIZE={size} do not name a rank of a job")
    return Seat(job, int(rank), int(size), os.environ.get("COLLRT_BOARD") or None)

"""The parts of the C core that need no job. Importing this does not load NumPy."""

from collections.abc import Iterable

ARENA_LABEL: str
MAX_RANKS: int
WORLD_ID: int
BOARD_RETURNCODE: int
BOARD_BLAMED: int

# Anonymous files that other processes of this user open through /proc; see native/shm/files.h.
def create_file(label: str, /) -> int: ...
def file_address(fd: int, /) -> str: ...
def open_address(address: str, flags: int, /) -> int | None: ...
def claim_rank(fd: int, rank: int, /) -> bool: ...
def rank_lives(fd: int, rank: int, /) -> bool:
    """Whether another open of the file holds that rank's lock."""

# The named segments through which ranks find each other; see native/api/segment.h.
def segment_prefix() -> str: ...
def segment_path(job: bytes, /) -> str: ...
def sweep_segments() -> None:
    """Remove this user's names that no live rank holds: what a job killed during start-up leaves."""

def find_placement() -> tuple[str, int, int, str, str, bool] | None:
    """The job's name, the rank, the size, the board's address, the launcher, and whether it spans hosts."""

def inherited_place() -> tuple[int, int]:
    """The rank and size that the launcher's variables give, even if another process is that rank."""

def board_write(fd: int, rank: int, field: int, value: int, /) -> None: ...
def board_read(fd: int, rank: int, field: int, /) -> int | None: ...
def describe_exit(returncode: int, /) -> str:
    """How a process ended; `returncode` is negative for a signal, as in `subprocess`."""

def name_ranks(ranks: Iterable[int], /) -> str:
    """For instance "rank 3" or "ranks 0-2, 5"."""

def cpu_quota(root: str = ..., cgroups_file: str = ..., /) -> float:
    """The tightest CPU quota of this process's control groups, in CPUs; infinite without one."""

def is_stopped(pid: int, /) -> bool:
    """By a signal, or by a debugger."""

# The uses of prctl(2). Each returns whether the kernel agreed.
def die_with_parent(parent: int, /) -> bool: ...
def adopt_orphans() -> bool: ...
def set_process_name(name: bytes, /) -> bool: ...
def inspect_job(arena_fd: int, /) -> list[tuple[int, str, int, int, str, int, int]]:
    """The fields of `Activity` for each rank; empty if the file is no job of this layout."""

def inspect_stuck(arena_fd: int, rank: int, /) -> tuple[int, int, int, str, str] | None:
    """For a rank blocked for a second or more: the only rank that could end that or -1, and its line."""

def inspect_rendezvous(segment_fd: int, /) -> tuple[bytes, int]:
    """Whether each rank has arrived, and the time.monotonic_ns() of the last; empty for another layout."""

def watch_exit_status() -> None: ...
def exit_is_failure() -> bool:
    """In an exit handler, whether SystemExit ends the program with another status than 0. Watch first."""

"""A rank's part in a job of one host: its engine, and what its groups share."""

from __future__ import annotations

import contextlib
import errno
import os
import resource
import weakref
from collections.abc import Sequence

from ... import _native
from ..._diagnostics import activity
from ..._diagnostics.board import Board
from ..._platform import files, locks, names, prctl
from ..._platform.environment import Seat
from ..._platform.settings import Settings, last_level_cache_bytes
from ..interface import Backend
from .bootstrap import ARENA_LABEL, Meeting, Terms
from .communicator import ShmCommunicator
from .directory import Directory

_DESCRIPTORS = 6  # at the peak: the board, the segment, the arena twice, the heap, and a file being read
_open_backends: weakref.WeakSet[ShmBackend] = weakref.WeakSet()
_seats_of_ancestors: set[tuple[str, int]] = set()


def _explain_limit(error: OSError) -> OSError | None:
    # posix_ipc reports the first without a number.
    if error.errno == errno.EMFILE or "maximum number of files" in str(error):
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        problem = (
            f"joining needs {_DESCRIPTORS} free file descriptors; raise the limit of {limit} (ulimit -n)"
        )
        return OSError(errno.EMFILE, problem)
    if error.errno == errno.EFBIG:
        problem = "a job's shared memory is a large sparse file; lift the limit on file size (ulimit -f)"
        return OSError(errno.EFBIG, problem)
    return None


class ShmBackend(Backend):
    def __init__(self, seat: Seat, timeout: float, world_ranks: Sequence[int] | None = None) -> None:
        """`world_ranks` are those of this host's ranks, in a job that has others too."""
        if seat.size > _native.MAX_RANKS:
            raise ValueError(f"a host can hold {_native.MAX_RANKS} ranks of a job, not {seat.size}")
        self.seat = seat
        self.world_ranks = world_ranks or range(seat.size)
        self.local_rank_of = {rank: local for local, rank in enumerate(self.world_ranks)}
        self.rank, self.size = self.world_ranks[seat.rank], seat.size
        self.board: Board | None = None
        try:
            with contextlib.ExitStack() as on_failure:
                _open_backends.add(self)
                on_failure.callback(_open_backends.discard, self)
                self.job = self._join(timeout, on_failure)
                on_failure.pop_all()
        except OSError as error:
            if explained := _explain_limit(error):
                raise explained from None
            raise
        self.directory = Directory(self.job)

    def _join(self, timeout: float, on_failure: contextlib.ExitStack) -> _native.Job:
        seat, settings = self.seat, Settings.from_environment()
        on_failure.callback(self._close_board)
        self._take_seat(settings)
        if seat.size == 1:
            arena = files.create(ARENA_LABEL)
            terms = Terms("", 1, settings.ring_bytes, last_level_cache_bytes())
        else:
            if seat.rank == 0 and not seat.board:  # a launcher does that itself
                names.sweep()
            arena, terms = Meeting(seat.job, seat.rank, seat.size, timeout, self.board).attend(settings)
        on_failure.callback(files.close, arena)
        trace = -1
        if settings.trace_folder and not seat.is_thread:  # its number would mean a rank of the traced job
            path = f"{settings.trace_folder}/{seat.rank}.{os.urandom(4).hex()}"
            trace = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            on_failure.callback(os.close, trace)
        self.arena_in_shm = not terms.arena_reachable
        cpus = 1 if seat.is_thread else terms.cpus
        machine = (seat.size, cpus, terms.ring_bytes, terms.cache_bytes, terms.single_copy, terms.quick_copy)
        job = _native.Job(arena, seat.rank, *machine, settings.kernels, trace)
        files.release(arena)  # the job sees to forks from here on
        return job

    def _take_seat(self, settings: Settings) -> None:
        seat = self.seat
        self.board = Board.open(seat.board) if seat.board else None
        inherited = (seat.job, seat.rank) in _seats_of_ancestors
        if inherited or (self.board and not locks.claim_rank(self.board.fd, seat.rank)):
            raise RuntimeError(
                f"another process is rank {seat.rank} of this job. A rank's child inherits its "
                "environment, but is no rank: unset COLLRT_JOB, RANK and WORLD_SIZE for it, or give it a "
                "launcher of its own"
            )
        if seat.board and self.board and settings.single_copy:
            prctl.allow_reads_by_descendants_of(files.owner_of(seat.board))

    def _close_board(self) -> None:
        if self.board:
            self.board.close()
        self.board = None

    def open_group(self, ranks: tuple[int, ...], group_id: int, timeout: float) -> ShmCommunicator:
        return ShmCommunicator(self, ranks, group_id, timeout)

    def activities(self) -> list[activity.Activity]:
        return activity.read(self.job.fileno())

    def blame(self, lost_rank: int, died: bool) -> int | None:
        """Tell the launcher whose loss this rank reports. Returns that rank's exit status, where known."""
        if not self.board or lost_rank == self.seat.rank:
            return None
        return self.board.blame(self.seat.rank, lost_rank, died)

    def close(self, failing: bool) -> None:
        self.job.close()
        _open_backends.discard(self)
        self._close_board()


def _after_fork() -> None:
    for backend in list(_open_backends):
        backend._close_board()
        _seats_of_ancestors.add((backend.seat.job, backend.seat.rank))


os.register_at_fork(after_in_child=_after_fork)

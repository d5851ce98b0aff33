"""A rank's part in a job of one host: its engine, and what its groups share."""

from __future__ import annotations

import contextlib
import errno
import os
import resource
import threading
import time
import weakref
from typing import TYPE_CHECKING

from .. import _native
from . import activity, files, locks, names, prctl
from .board import Board
from .directory import Directory
from .environment import Seat
from .rendezvous import ARENA_LABEL, Meeting, Terms
from .settings import Settings, last_level_cache_bytes

if TYPE_CHECKING:
    from .futures import Notifier

_DESCRIPTORS = 6  # at the peak: the board, the segment, the arena twice, the heap, and a file being read
_EXIT_STATUS_PATIENCE = 0.2
_open_memberships: weakref.WeakSet[Membership] = weakref.WeakSet()


class Membership:
    def __init__(self, seat: Seat, timeout: float) -> None:
        if seat.size > _native.MAX_RANKS:
            raise ValueError(f"a host can hold {_native.MAX_RANKS} ranks of a job, not {seat.size}")
        self.seat = seat
        self.notifier: Notifier | None = None
        self.board: Board | None = None
        self._notifier_lock = threading.Lock()
        try:
            with contextlib.ExitStack() as on_failure:
                self.job = self._join(timeout, on_failure)
                on_failure.pop_all()
        except OSError as error:
            # posix_ipc reports this without a number.
            if error.errno != errno.EMFILE and "maximum number of files" not in str(error):
                raise
            limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
            problem = (
                f"joining needs {_DESCRIPTORS} free file descriptors; raise the limit of {limit} (ulimit -n)"
            )
            raise OSError(errno.EMFILE, problem) from None
        self.directory = Directory(self.job)
        _open_memberships.add(self)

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
        on_failure.callback(os.close, arena)
        trace = -1
        if settings.trace_folder:
            path = f"{settings.trace_folder}/{seat.rank}.{os.urandom(4).hex()}"
            trace = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            on_failure.callback(os.close, trace)
        cpus = 1 if seat.is_thread else terms.cpus
        machine = (seat.size, cpus, terms.ring_bytes, terms.cache_bytes, terms.single_copy)
        return _native.Job(arena, seat.rank, *machine, settings.kernels, trace)

    def _take_seat(self, settings: Settings) -> None:
        seat = self.seat
        self.board = Board.open(seat.board) if seat.board else None
        if not (seat.board and self.board):
            return
        if not locks.claim_rank(self.board.fd, seat.rank):
            raise RuntimeError(
                f"another process is rank {seat.rank} of this job. A rank's child inherits its "
                "environment, but is no rank: unset COLLRT_JOB, RANK and WORLD_SIZE for it, or give it a "
                "launcher of its own"
            )
        if settings.single_copy:
            prctl.allow_reads_by_descendants_of(files.owner_of(seat.board))

    def _close_board(self) -> None:
        if self.board:
            self.board.close()
        self.board = None

    def get_notifier(self) -> Notifier:
        from .futures import Notifier

        with self._notifier_lock:
            if self.notifier is None:
                self.notifier = Notifier(self.job)
            return self.notifier

    def activities(self) -> list[activity.Activity]:
        return activity.read(self.job.fileno())

    def blame(self, lost_rank: int, died: bool) -> int | None:
        """Tell the launcher whose loss this rank reports. Returns that rank's exit status, where known."""
        if not self.board or lost_rank == self.seat.rank:
            return None
        self.board.record_blame(self.seat.rank, lost_rank)
        deadline = time.monotonic() + (_EXIT_STATUS_PATIENCE if died else 0)
        while (returncode := self.board.returncode(lost_rank)) is None and time.monotonic() < deadline:
            time.sleep(0.002)
        return returncode

    def close(self) -> None:
        self.job.close()
        self._close_board()
        if self.notifier:
            self.notifier.finish()


def _after_fork() -> None:
    for membership in list(_open_memberships):
        membership._close_board()


os.register_at_fork(after_in_child=_after_fork)

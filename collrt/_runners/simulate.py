"""All ranks as threads of this process, on the real engine."""

import contextvars
import threading
from collections.abc import Callable, Iterable
from typing import Any

from .. import _native
from .._api import init
from .._backends.shm import ShmBackend
from .._diagnostics.board import Board
from .._platform.environment import Placement, fresh_job_name
from .outcome import Outcomes, Result, check_arguments, run_as_rank

_WATCH_INTERVAL = 0.02


class _Rank(threading.Thread):
    def __init__(self, placement: Placement, program: Callable[[], Any], outcomes: Outcomes) -> None:
        super().__init__(name=f"rank {placement.rank}", daemon=True)
        self.state = init.ThreadRank(placement)
        self._program, self._outcomes, self.failed = program, outcomes, False

    def run(self) -> None:
        contextvars.Context().run(self._run)

    def _run(self) -> None:
        init.thread_rank.set(self.state)
        init.make_current(None)  # hides the process's own world
        try:
            self._outcomes.add(self.state.placement.rank, self._program(), None)
        except BaseException as error:
            self._outcomes.add(self.state.placement.rank, None, error)
            self.failed = True
            init.leave(finish_work=False)

    @property
    def job(self) -> _native.Job | None:
        world = self.state.world
        return world.backend.job if world and isinstance(world.backend, ShmBackend) else None


def _progress_if_stuck(ranks: list[_Rank], other_threads: set[threading.Thread]) -> list[int] | None:
    """If every rank waits on a call, their counts of progress. A thread that one started may yet help it."""
    counts, known = [], {*ranks, *other_threads}
    for rank in ranks:
        world, job = rank.state.world, rank.job
        if not (world and job) or world.calls.running_callbacks:
            return None
        stuck, count = job.probe()
        if not stuck:
            return None
        counts.append(count)
        known.add(world.calls.thread or rank)
    return counts if known.issuperset(threading.enumerate()) else None


def _abandon(ranks: list[_Rank], deadlock: bool) -> None:
    for rank in ranks:
        if job := rank.job:
            job.abandon(deadlock)


def _watch(ranks: list[_Rank], board: Board, other_threads: set[threading.Thread]) -> None:
    before = None
    while ranks:
        ranks[0].join(_WATCH_INTERVAL)
        ended = {rank for rank in ranks if not rank.is_alive()}
        for rank in ended:
            board.record_exit(rank.state.placement.rank, int(rank.failed))
        ranks = [rank for rank in ranks if rank not in ended]
        now = _progress_if_stuck(ranks, other_threads)
        if now and now == before:
            _abandon(ranks, deadlock=True)
        before = now


def simulate(fn: Callable[..., Result], n: int, args: Iterable[Any] = ()) -> list[Result]:
    """Run `fn(*args)` on `n` ranks that are threads of this process, and return their results in rank order.

    Each has called `init`. A rank's exception is raised here, and a deadlock raises at once. The ranks
    share this process's globals and the objects in `args`.
    """
    size, arguments, job = check_arguments(fn, n), tuple(args), fresh_job_name()
    outcomes = Outcomes()
    other_threads = set(threading.enumerate())
    board = Board()  # tells ranks that wait in init of one that has ended
    placements = [Placement(job, rank, size, board.address, is_thread=True) for rank in range(size)]
    ranks = [_Rank(placement, lambda: run_as_rank(fn, arguments), outcomes) for placement in placements]
    try:
        for rank in ranks:
            rank.start()
        _watch(ranks, board, other_threads)
    except BaseException:
        _abandon(ranks, deadlock=False)
        raise
    finally:
        board.close()
    return outcomes.results_or_raise(size)

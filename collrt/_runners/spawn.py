"""One new process for each rank."""

from __future__ import annotations

import contextlib
import multiprocessing.connection
import os
import signal
import time
from collections.abc import Callable, Iterable
from typing import Any

from .._api import init
from .._diagnostics.board import Board, describe_exit
from .._diagnostics.errors import PeerLostError
from .._platform import names, prctl
from .._platform.environment import Placement, fresh_job_name
from . import calls, process, reports
from .outcome import Outcomes, Result, check_arguments, run_as_rank

_GRACE_SECONDS = 2.0  # for the error that caused the others, and for ranks to end by themselves


def _run_rank(
    placement: Placement, parent: int, pipe: Any, fn: Callable[..., Any], args: tuple[Any, ...]
) -> None:
    # This follows the spawning thread, which stays in `spawn` for as long as the ranks live.
    prctl.die_with_parent(parent)
    os.environ.update(placement.as_environment())
    process.keep_lines_whole()
    try:
        report = reports.pack_result(run_as_rank(fn, args))
    except BaseException as error:
        report = reports.pack_error(error)
    process.flush_output()
    pipe.send_bytes(report)
    init.leave(finish_work=False)


class _Ranks:
    def __init__(self) -> None:
        self.board = Board.create()
        self.processes: list[Any] = []
        self.pipes: dict[Any, int] = {}  # of the ranks that have not reported
        self.outcomes = Outcomes()

    def start(
        self, start_method: str, placement: Placement, fn: Callable[..., Any], args: tuple[Any, ...]
    ) -> None:
        pipe, rank_end = multiprocessing.Pipe(duplex=False)
        self.pipes[pipe] = placement.rank
        with rank_end:
            arguments = placement, os.getpid(), rank_end, fn, args
            self.processes.append(
                process.start(start_method, f"rank {placement.rank}", _run_rank, *arguments)
            )

    def collect(self) -> None:
        """Until all have reported, or one has failed for a reason of its own."""
        give_up_at = None
        while self.pipes and not self.outcomes.cause_is_known:
            # A rank's own children may hold its pipe open, so its end is looked for as well.
            ready = multiprocessing.connection.wait(list(self.pipes), 0.05)
            for pipe in ready or [each for each, rank in self.pipes.items() if self._has_ended(rank)]:
                self._read_report(pipe, self.pipes[pipe])
            if self.outcomes.errors:
                give_up_at = give_up_at or time.monotonic() + _GRACE_SECONDS
                if time.monotonic() > give_up_at:
                    return

    def _has_ended(self, rank: int) -> bool:
        return self.processes[rank].exitcode is not None

    def _read_report(self, pipe: Any, rank: int) -> None:
        del self.pipes[pipe]
        report = None
        with pipe, contextlib.suppress(EOFError, OSError):
            report = pipe.recv_bytes() if pipe.poll() else None
        if report is None:
            self.processes[rank].join()
            status = self.processes[rank].exitcode
            self.outcomes.add_crash(
                rank, PeerLostError(f"rank {rank} {describe_exit(status)} without a result")
            )
        else:
            self.outcomes.add(rank, *reports.unpack(report, rank))
            status = int(rank in self.outcomes.errors)
        self.board.record_exit(rank, status)

    def end(self) -> None:
        deadline = time.monotonic() + _GRACE_SECONDS
        for pipe, rank in self.pipes.items():
            if rank < len(self.processes) and not self._has_ended(rank):
                os.kill(self.processes[rank].pid, signal.SIGTERM)
            pipe.close()
        for child in self.processes:
            child.join(max(0, deadline - time.monotonic()) if self.pipes or self.outcomes.errors else None)
            child.kill()
            child.join()
            child.close()
        self.board.close()
        names.sweep()


def spawn(
    fn: Callable[..., Result], n: int, args: Iterable[Any] = (), *, start_method: str = "fork"
) -> list[Result]:
    """Run `fn(*args)` in `n` new processes, and return their results in rank order.

    Each has called `init`. Lambdas, closures and functions from a notebook work. A rank's exception ends
    the others and is raised here, with the rank's traceback as its cause. Pass `start_method="spawn"` if
    this process uses a library that does not survive a fork.
    """
    size, arguments, job = check_arguments(fn, n), tuple(args), fresh_job_name()
    process.check_start_method(start_method, "spawn")
    if start_method == "spawn":
        fn, arguments = calls.run_only_call, calls.pack_only_call(fn, arguments)
    ranks = _Ranks()
    try:
        for rank in range(size):
            ranks.start(start_method, Placement(job, rank, size, ranks.board.address), fn, arguments)
        ranks.collect()
    finally:
        ranks.end()
    return ranks.outcomes.results_or_raise(size)

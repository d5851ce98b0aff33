"""One process for each rank, through `multiprocess`."""

from __future__ import annotations

import contextlib
import contextvars
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

import multiprocess
import multiprocess.connection

from .._api import init
from .._diagnostics.board import Board, describe_exit
from .._diagnostics.errors import PeerLostError
from .._platform import names, prctl
from .._platform.environment import Seat, fresh_job_name
from . import parcel
from .outcome import Result, check_arguments, first_cause, is_consequence, live_as_rank, note_rank

_PATIENCE = 2.0  # for the error that caused the others, and for ranks to end by themselves


class RankTraceback(Exception):
    """Carries a rank's traceback, as the cause of its exception."""


def _run_rank(seat: Seat, parent: int, pipe: Any, fn: Callable[..., Any], args: tuple[Any, ...]) -> None:
    # This follows the spawning thread, which stays in `spawn` for as long as the ranks live.
    prctl.die_with_parent(parent)
    os.environ.update(seat.as_environment())
    os.environ.pop("COLLRT_TRACE", None)  # that of a job around this one
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork, and it would wait for them
    try:
        # In a fresh context, since the caller's may be that of a simulated rank and hold its world.
        report = parcel.pack_result(contextvars.Context().run(live_as_rank, fn, args))
    except BaseException as error:
        report = parcel.pack_error(error)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()
    pipe.send_bytes(report)
    init.leave(finish_work=False)


class _Ranks:
    def __init__(self) -> None:
        self.board = Board.create()
        self.processes: list[Any] = []
        self.pipes: dict[Any, int] = {}  # of the ranks that have not reported
        self.results: dict[int, Any] = {}
        self.errors: dict[int, BaseException] = {}
        self.crashes: list[int] = []

    def start(self, context: Any, seat: Seat, fn: Callable[..., Any], args: tuple[Any, ...]) -> None:
        pipe, rank_end = context.Pipe(duplex=False)
        self.pipes[pipe] = seat.rank
        with rank_end:
            process = context.Process(target=_run_rank, args=(seat, os.getpid(), rank_end, fn, args))
            process.start()
        self.processes.append(process)

    def collect(self) -> None:
        """Until all have reported, or one has failed for a reason of its own."""
        give_up_at = None
        while self.pipes and not self.crashes and all(map(is_consequence, self.errors.values())):
            # A rank's own children may hold its pipe open, so its end is looked for as well.
            multiprocess.connection.wait(list(self.pipes), 0.05)
            for pipe, rank in list(self.pipes.items()):
                if self.processes[rank].exitcode is not None or pipe.poll():
                    self._read_report(pipe, rank)
            if self.errors:
                give_up_at = give_up_at or time.monotonic() + _PATIENCE
                if time.monotonic() > give_up_at:
                    return

    def _read_report(self, pipe: Any, rank: int) -> None:
        del self.pipes[pipe]
        report = None
        with pipe, contextlib.suppress(EOFError, OSError):
            report = pipe.recv_bytes() if pipe.poll() else None
        if report is None:
            process = self.processes[rank]
            process.join()
            self.crashes.append(rank)
            self.errors[rank] = PeerLostError(
                f"rank {rank} {describe_exit(process.exitcode)} without a result"
            )
            self.board.record_exit(rank, process.exitcode)
            return
        value, failure = parcel.unpack(report)
        if failure is None:
            self.results[rank] = value
        else:
            cause = RankTraceback(f"on rank {rank}\n{failure.rstrip()}")
            BaseException.__setattr__(value, "__cause__", cause)  # also in a frozen dataclass
            self.errors[rank] = value
        self.board.record_exit(rank, int(failure is not None))

    def end(self) -> None:
        deadline = time.monotonic() + _PATIENCE
        for pipe, rank in self.pipes.items():
            if rank < len(self.processes) and self.processes[rank].exitcode is None:
                os.kill(self.processes[rank].pid, signal.SIGTERM)
            pipe.close()
        for process in self.processes:
            process.join(max(0, deadline - time.monotonic()) if self.pipes or self.errors else None)
            process.kill()
            process.join()
            process.close()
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
    if start_method not in ("fork", "spawn"):
        raise ValueError(f"start_method must be 'fork' or 'spawn', not {start_method!r}")
    if signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:
        raise RuntimeError("spawn cannot learn how its ranks end while SIGCHLD is ignored; set it to SIG_DFL")
    if start_method == "spawn":
        fn, arguments = parcel.call_packed, (parcel.pack_call(fn, arguments),)
    context = multiprocess.get_context(start_method)
    ranks = _Ranks()
    try:
        for rank in range(size):
            ranks.start(context, Seat(job, rank, size, ranks.board.address), fn, arguments)
        ranks.collect()
    finally:
        ranks.end()
    if ranks.errors:
        culprit = first_cause(ranks.errors)
        if ranks.crashes and is_consequence(ranks.errors[culprit]):
            culprit = ranks.crashes[0]
        raise note_rank(ranks.errors[culprit], culprit, size)
    return [ranks.results[rank] for rank in range(size)]

"""One new process for each rank."""

import contextlib
import multiprocessing.connection
import os
import signal
import socket
import time
from collections.abc import Callable, Iterable
from typing import Any

from .._api import init
from .._diagnostics.board import Board
from .._diagnostics.errors import PeerLostError
from .._platform import rank_variables
from .._platform.environment import Placement, fresh_job_name
from .._platform.lifetime import flush_output
from .._system import describe_exit, die_with_parent, sweep_segments
from . import calls, channel, definitions, process, reports
from .outcome import Outcomes, Result, check_arguments, run_as_rank

_GRACE_SECONDS = 2.0  # for the error that caused the others, and for ranks to end by themselves


def _run_rank(
    variables: dict[str, str], parent: int, pipe: socket.socket, fn: Callable[..., Any] | None, args: Any
) -> None:
    """Without `fn`, the call comes through the pipe, and `args` is what could not."""
    # This follows the spawning thread, which stays in `spawn` for as long as the ranks live.
    die_with_parent(parent)
    os.environ.update(variables)
    process.keep_lines_whole()

    def run_sent_call(*passed: Any) -> Any:
        definitions.passed[:] = passed
        fn, args, _ = calls.unpack(channel.receive(pipe)[1])
        return fn(*args)

    try:
        result = run_as_rank(fn or run_sent_call, args)
        report = channel.Message(None, reports.ReportPickler().pack((result, None)))
    except BaseException as error:
        report = channel.Message(None, reports.pack_error(error))
    flush_output()
    with report:
        report.send(pipe)
    init.leave(finish_work=False)


class _Ranks:
    def __init__(self) -> None:
        self.board = Board()
        self.processes: list[Any] = []
        self.pipes: dict[Any, int] = {}  # of the ranks that have not reported
        self.outcomes = Outcomes()

    def start(self, size: int, start_method: str, fn: Callable[..., Any] | None, args: Any) -> None:
        job, common = fresh_job_name(), rank_variables.for_torch()
        with process.starting(size, start_method):
            for rank in range(size):
                variables = common | Placement(job, rank, size, self.board.address).as_environment()
                pipe, rank_end = channel.pair()
                self.pipes[pipe] = rank
                with rank_end:
                    arguments = variables, os.getpid(), rank_end, fn, args
                    self.processes.append(process.start(start_method, f"rank {rank}", _run_rank, *arguments))

    def start_afresh(self, size: int, fn: Callable[..., Any], args: tuple[Any, ...]) -> None:
        parcels, passed = calls.pack_only_call(fn, args)
        with channel.Message(None, *parcels) as call:
            self.start(size, "spawn", None, passed)
            for pipe in self.pipes:
                with contextlib.suppress(ConnectionError):  # it has died, as `collect` will see
                    call.send(pipe)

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
        with pipe, contextlib.suppress(EOFError):
            report = channel.receive(pipe)[1][0] if multiprocessing.connection.wait([pipe], 0) else None
        if report is None:
            self.processes[rank].join()
            status = self.processes[rank].exitcode
            death = PeerLostError(f"rank {rank} {describe_exit(status)} without a result")
            self.outcomes.add_crash(rank, death)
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
        sweep_segments()


def spawn(
    fn: Callable[..., Result], n: int, args: Iterable[Any] = (), *, start_method: str = "fork"
) -> list[Result]:
    """Run `fn(*args)` in `n` new processes, and return their results in rank order.

    Each has called `init`. Lambdas, closures and functions from a notebook work. A rank's exception ends
    the others and is raised here, with the rank's traceback as its cause. Pass `start_method="spawn"` if
    this process uses a library that does not survive a fork.
    """
    size, arguments = check_arguments(fn, n), tuple(args)
    process.check_start_method(start_method, "spawn")
    ranks = _Ranks()
    try:
        if start_method == "fork":
            ranks.start(size, "fork", fn, arguments)
        else:
            ranks.start_afresh(size, fn, arguments)
        ranks.collect()
    finally:
        ranks.end()
    return ranks.outcomes.results_or_raise(size)

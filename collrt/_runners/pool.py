"""Ranks that stay up between calls."""

from __future__ import annotations

import contextlib
import multiprocessing.util
import os
import pickle
import select
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from .._diagnostics.board import Board, describe_exit
from .._diagnostics.errors import PeerLostError
from .._platform import names
from .._platform.environment import Placement, fresh_job_name
from . import pool_rank, process, reports
from .calls import CallPacker, Versions
from .outcome import Outcomes, Result, check_arguments
from .pool_worker import Output, Worker

_LOOK_MILLISECONDS = 50
_FINISH_SECONDS = 1.0  # after a failure, for the other ranks to end the call by themselves
_KILL_SECONDS = 10.0  # for a rank to answer an interrupt
_EXIT_SECONDS = 5.0  # for a rank to exit


def _describe_death(rank: int, status: int) -> str:
    return f"rank {rank} {describe_exit(status)}; the pool replaces it with a new process, without its state"


class _Job:
    """A pool's processes. It does not refer to the pool, so a pool that is dropped can close it."""

    def __init__(self, size: int, start_method: str) -> None:
        self.workers: dict[int, Worker] = {}
        self.board: Board | None = None
        self.must_rejoin = True
        self._size, self._start_method = size, start_method

    def remove_dead(self, already_reported: int | None = None) -> None:
        for rank, worker in list(self.workers.items()):
            if (status := worker.process.exitcode) is not None:
                self.workers.pop(rank).close()
                if rank != already_reported:
                    warnings.warn(_describe_death(rank, status), RuntimeWarning, stacklevel=3)

    def prepare(self) -> None:
        """Start the ranks that are missing. After any failure, the ranks may be out of step in their job."""
        if missing := [rank for rank in range(self._size) if rank not in self.workers]:
            self.must_rejoin = True
            packer = CallPacker(forked=self._start_method == "fork")
            for rank in missing:
                self.workers[rank] = Worker(rank, self._start_method, packer)
        if self.must_rejoin:
            self._close_board()
            self.board, name = Board.create(), fresh_job_name()
            for rank, worker in self.workers.items():
                variables = Placement(name, rank, self._size, self.board.address).as_environment()
                worker.send(pool_rank.NEW_JOB + pickle.dumps(variables))

    def _close_board(self) -> None:
        if self.board:
            self.board.close()
        self.board = None

    def close(self) -> None:
        deadline = time.monotonic() + _EXIT_SECONDS
        try:
            for worker in self.workers.values():
                worker.send(pool_rank.STOP)
            for worker in self.workers.values():
                worker.process.join(max(deadline - time.monotonic(), 0))
        finally:
            while self.workers:
                self.workers.popitem()[1].close()
            self._close_board()
            names.sweep()


class _Run:
    """One call on all ranks."""

    def __init__(self, job: _Job) -> None:
        self.outcomes = Outcomes()
        self.flags: dict[int, int] = {}
        self.busy: dict[int, Worker] = {}  # by the descriptor of their reports
        self.interrupts = 0
        self._job = job
        self._interrupt_at = float("inf")
        self._outputs: dict[int, Output] = {}
        self._heard: set[Output] = set()
        self._poll = select.poll()
        for worker in job.workers.values():
            self._outputs.update(
                {output.pipe.fileno(): output for output in worker.outputs if not output.ended}
            )
        for fd in self._outputs:
            self._poll.register(fd, select.POLLIN)

    def start(self, worker: Worker, request: bytes) -> None:
        self._poll.register(fd := worker.requests.fileno(), select.POLLIN)
        self.busy[fd] = worker
        worker.send(request)

    def interrupt(self, *_: Any) -> None:
        self.interrupts += 1
        self._interrupt_at = min(self._interrupt_at, time.monotonic())
        for worker in list(self.busy.values()):
            worker.process.kill() if self.interrupts > 1 else worker.interrupt()

    def wait(self) -> None:
        while self.busy:
            events = self._poll.poll(_LOOK_MILLISECONDS)
            for fd, _ in events:
                self._collect(fd) if fd in self.busy else self._relay(fd)
            if not events or self._interrupt_at < float("inf"):
                self._look_at_processes()
        for fd, _ in self._poll.poll(0):  # a rank has written all its output before its report
            self._heard.add(self._outputs[fd])
        for output in self._heard:
            output.drain()

    def _relay(self, fd: int) -> None:
        self._heard.add(output := self._outputs[fd])
        output.relay()
        if output.ended:
            self._poll.unregister(fd)

    def _look_at_processes(self) -> None:
        overdue = time.monotonic() - self._interrupt_at
        for fd, worker in list(self.busy.items()):
            if overdue > _KILL_SECONDS:
                worker.kill()
            elif overdue > 0:
                worker.interrupt()
            # A rank's own children may hold its socket open.
            if worker.process.exitcode is not None and not worker.requests.poll():
                self._collect(fd, died=True)

    def _collect(self, fd: int, died: bool = False) -> None:
        worker = self.busy[fd]
        report = None if died else worker.receive()
        del self.busy[fd]
        self._poll.unregister(fd)
        if report is None:
            status = worker.process.exitcode or 0
            self.outcomes.add_crash(worker.rank, PeerLostError(_describe_death(worker.rank, status)))
        else:
            self.flags[worker.rank] = report[0]
            try:
                result, error = reports.unpack(memoryview(report)[1:], worker.rank)
            except Exception as unreadable:
                result, error = None, unreadable
            if not (status := int(error is not None)):
                return self.outcomes.add(worker.rank, result, None)
            if not (isinstance(error, KeyboardInterrupt) and self.outcomes.errors):  # which we asked for
                self.outcomes.add(worker.rank, None, error)
        assert self._job.board
        self._job.board.record_exit(worker.rank, status)  # for ranks that wait in init
        self._interrupt_at = min(self._interrupt_at, time.monotonic() + _FINISH_SECONDS)


@contextlib.contextmanager
def _passing_on_ctrl_c(run: _Run) -> Iterator[None]:
    """A KeyboardInterrupt in the middle of a message would cost its rank, so it is raised afterwards."""
    in_charge = threading.current_thread() is threading.main_thread()
    if not in_charge or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, run.interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


class Pool:
    """`n` ranks that stay up between calls and keep their state. Close it, or use it in a `with`.

    Pass `start_method="spawn"` if this process uses a library that does not survive a fork.
    """

    def __init__(self, n: int, *, start_method: str = "fork") -> None:
        self._size = check_arguments(int, n)
        process.check_start_method(start_method, "Pool")
        self._job = _Job(self._size, start_method)
        self._lock, self._pid = threading.Lock(), os.getpid()
        # It runs at exit too, before multiprocessing would wait for its children.
        self._finalize = multiprocessing.util.Finalize(self, self._job.close, exitpriority=10)
        try:
            self.run(int)
        except BaseException:
            self.close()
            raise

    @property
    def size(self) -> int:
        """The number of ranks."""
        return self._size

    def run(self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> list[Result]:
        """Run `fn(*args, **kwargs)` on every rank, and return the results in rank order.

        A rank's exception is raised here once all ranks have ended the call, and the pool stays usable.
        """
        check_arguments(fn, self._size)
        if os.getpid() != self._pid:
            raise RuntimeError("a pool can be used only by the process that made it")
        with self._lock:
            if not self._finalize.still_active():
                raise ValueError("the pool is closed")
            self._job.remove_dead()
            self._job.prepare()
            packers = {worker.packer for worker in self._job.workers.values()}
            run = self._run({packer: packer.pack((fn, args, kwargs)) for packer in packers})
            if len(run.flags) < self._size:
                self._job.remove_dead(None if run.interrupts else run.outcomes.culprit())
        if run.interrupts:
            raise KeyboardInterrupt
        return run.outcomes.results_or_raise(self._size)

    def _run(self, requests: dict[CallPacker, tuple[bytes, Versions]]) -> _Run:
        job, run = self._job, _Run(self._job)
        job.must_rejoin = True
        try:
            with _passing_on_ctrl_c(run):
                try:
                    for worker in job.workers.values():
                        run.start(worker, requests[worker.packer][0])
                    run.wait()
                except BaseException:  # from a signal handler of the program's, or from its stdout
                    run.interrupt()
                    run.wait()
                    raise
        finally:
            for worker in run.busy.values():
                worker.kill()
            for packer, (_, versions) in requests.items():
                ranks = [rank for rank, worker in job.workers.items() if worker.packer is packer]
                if all(run.flags.get(rank, pool_rank.LOADED) & pool_rank.LOADED for rank in ranks):
                    packer.sent.update(versions)
        stayed = sum(bool(flags & pool_rank.JOINED) for flags in run.flags.values())
        job.must_rejoin = stayed < self._size
        return run

    def close(self) -> None:
        """End the ranks. Closing twice is harmless."""
        if os.getpid() == self._pid:
            with self._lock:
                self._finalize()

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<collrt.Pool of {self._size} ranks{'' if self._finalize.still_active() else ', closed'}>"

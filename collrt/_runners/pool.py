"""Ranks that stay up between calls."""

import contextlib
import contextvars
import dataclasses
import multiprocessing.util
import os
import socket
import time
import warnings
from collections.abc import Callable
from typing import Any

from numpy.typing import ArrayLike

from .._diagnostics.board import Board
from .._platform import rank_variables
from .._platform.environment import fresh_job_name
from .._platform.locks import Lock
from .._system import describe_exit, sweep_segments
from . import pool_rank, process, shards
from .calls import Call, CallPacker
from .channel import Message
from .handles import ArrayHandle, Arrivals, Ledger
from .outcome import Result, check_arguments
from .pool_call import PoolCall, describe_death, holding_signal_errors
from .pool_worker import Worker
from .surroundings import Surroundings

_EXIT_SECONDS = 5.0  # for a rank to exit


@dataclasses.dataclass(eq=False)
class _Cohort:
    """Ranks that were started together, and so know the same of the caller."""

    packer: CallPacker
    surroundings: Surroundings


class _Job:
    """A pool's processes. It does not refer to the pool, so a pool that is dropped can close it."""

    def __init__(self, size: int, start_method: str) -> None:
        self.workers: dict[int, Worker] = {}
        self.ledger = Ledger(self._free_now)
        self.pid = os.getpid()
        self._cohorts: dict[int, _Cohort] = {}
        self._board = Board()
        self._must_rejoin = True  # after any failure, the ranks may be out of step in their job
        self._size, self._start_method = size, start_method

    def _free_now(self, keys: list[shards.Key]) -> None:
        """At any moment, on any thread. The next call repeats it."""
        for worker in list(self.workers.values()) if os.getpid() == self.pid else ():
            with contextlib.suppress(OSError):
                Message(keys).send(worker.requests, socket.MSG_DONTWAIT)

    def remove_dead(self, already_reported: int | None = None) -> None:
        for rank, worker in list(self.workers.items()):
            if (status := worker.process.exitcode) is not None:
                self.ledger.loss = self.ledger.calls, f"rank {rank} {describe_exit(status)}"
                self.ledger.void.append((0, self.ledger.calls))
                self._must_rejoin = True
                self.workers.pop(rank).close()
                if rank != already_reported:
                    warnings.warn(describe_death(rank, status), RuntimeWarning, stacklevel=4)

    def start_missing(self) -> None:
        if missing := [rank for rank in range(self._size) if rank not in self.workers]:
            errors: list[BaseException] = []
            with holding_signal_errors(errors.append), process.starting(self._size, self._start_method):
                cohort = _Cohort(CallPacker(forked=self._start_method == "fork"), Surroundings())
                for rank in missing:
                    self._cohorts[rank], self.workers[rank] = cohort, Worker(rank, self._start_method)
            if errors:
                raise errors[0]

    def run(self, call: Call, interruptible: bool) -> PoolCall:
        packed = {
            cohort: (*cohort.packer.pack(call), Surroundings(cohort.surroundings))
            for cohort in set(self._cohorts.values())
        }
        run = PoolCall(self.workers.values(), interruptible)
        with holding_signal_errors(run.interrupt):
            try:
                self._send(run, packed, interruptible)
                run.wait(self._board)
            finally:
                for worker in run.busy.values():  # after a failure; its report would answer the next call
                    worker.kill()
                flags = run.flags or dict.fromkeys(self.workers, 0)
                failed = [rank for rank, each in flags.items() if not each & pool_rank.LOADED]
                for cohort in packed.keys() - {self._cohorts[rank] for rank in failed}:
                    cohort.packer.sent.update(packed[cohort][1])
                    cohort.surroundings = packed[cohort][2]
                stayed = sum(bool(each & pool_rank.JOINED) for each in flags.values())
                self._must_rejoin = stayed < self._size
        return run

    def _send(self, run: PoolCall, packed: dict[_Cohort, Any], interruptible: bool) -> None:
        job, ledger = None, self.ledger
        if self._must_rejoin:
            self._board.close()
            self._board = Board()
            job = fresh_job_name(), self._size, self._board.address, rank_variables.for_torch()
        ledger.calls += 1
        with contextlib.ExitStack() as files:
            requests, dropped = {}, ledger.dropped()
            for cohort, (parcels, _, now) in packed.items():
                changes = now.changes_since(cohort.surroundings)
                note = pool_rank.Request(ledger.calls, job, changes, dropped, ledger.void, interruptible)
                requests[cohort] = files.enter_context(Message(tuple(note), *parcels))
            for rank, worker in self.workers.items():
                run.start(worker, requests[self._cohorts[rank]])
        ledger.settle(dropped)

    def close(self) -> None:
        deadline = time.monotonic() + _EXIT_SECONDS
        try:
            for worker in self.workers.values():
                worker.send(Message(None))
            for worker in self.workers.values():
                worker.process.join(max(deadline - time.monotonic(), 0))
        finally:
            while self.workers:
                self.workers.popitem()[1].close()
            self._cohorts.clear()
            self._board.close()
            sweep_segments()


class Pool:
    """`n` ranks that stay up between calls and keep their state. Close it, or use it in a `with`.

    Pass `start_method="spawn"` if this process uses a library that does not survive a fork.
    """

    def __init__(self, n: int, *, start_method: str = "fork") -> None:
        self._size = check_arguments(int, n)
        process.check_start_method(start_method, "Pool")
        self._job = _Job(self._size, start_method)
        self._lock = Lock()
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
        return self._call((fn, args, kwargs))

    def distribute(self, array: ArrayLike, axis: int | None = 0) -> ArrayHandle:
        """Copy an array to the ranks, cut along `axis` or with None whole on each, and return its handle."""
        return self._call((shards.distribute, (array, axis), {}))[0]  # type: ignore[no-any-return]

    def load(self, path: str | os.PathLike[str], axis: int | None = 0) -> ArrayHandle:
        """Let each rank read its part of a .npy file, cut as by `distribute`, and return the handle."""
        return self._call((shards.load, (os.fspath(path), axis), {}))[0]  # type: ignore[no-any-return]

    def _is_open(self) -> bool:
        return self._finalize.still_active()

    def _call(self, call: Call, interruptible: bool = True) -> list[Any]:
        job = self._job
        if os.getpid() != job.pid:
            raise RuntimeError("a pool and its handles can be used only by the process that made it")
        if self._lock._is_owned():  # type: ignore[attr-defined]
            raise RuntimeError("this thread is in a call of the pool already")
        with self._lock:
            if not self._is_open():
                raise ValueError("the pool is closed, and the arrays of its handles are gone")
            job.remove_dead()
            job.start_missing()
            number, arrivals = job.ledger.calls + 1, Arrivals(self, job.ledger)
            (context := contextvars.copy_context()).run(shards.caller.set, arrivals)
            try:
                run = context.run(job.run, call, interruptible)
                if len(run.flags) < self._size:
                    job.remove_dead(None if run.interruption else run.outcomes.culprit())
                if run.interruption:
                    raise run.interruption
                results = run.outcomes.results_or_raise(self._size)
                arrivals.check()
            except BaseException:
                job.ledger.void.append((number, number))
                raise
        return results

    def close(self) -> None:
        """End the ranks. Closing twice is harmless."""
        if os.getpid() == self._job.pid:
            with self._lock:
                self._finalize()

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<collrt.Pool of {self._size} ranks{'' if self._is_open() else ', closed'}>"

"""Futures for async calls. A Python thread settles them, so their callbacks never hold up progress."""

from __future__ import annotations

import contextlib
import contextvars
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from .. import _native
from .work import Work


class WorkFuture(Future[list[Any]]):
    """Waiting on it drives the call, so a callback can wait for a later future than its own."""

    def __init__(self, work: Work | _native.Work) -> None:
        super().__init__()
        self._work = work
        self._settling = threading.Lock()
        self.set_running_or_notify_cancel()  # a call cannot be taken back

    def _settle(self) -> None:
        """Call it once the work has ended."""
        if not self._settling.acquire(blocking=False):
            return
        error = self._work.exception()
        if error is None:
            self.set_result(self._work.result())
        else:
            self.set_exception(error)

    def _settle_unattended(self) -> None:
        """On the thread that serves all futures, which a callback's sys.exit() must not end."""
        try:
            self._settle()
        except BaseException:
            traceback.print_exc()

    def add_done_callback(self, fn: Callable[[Future[list[Any]]], object]) -> None:
        context = contextvars.copy_context()  # it holds the world of a simulated rank
        super().add_done_callback(lambda done: context.run(fn, done))

    def _drive(self, timeout: float | None) -> float | None:
        """Returns how long the base class may still wait."""
        try:
            self._work.wait(timeout if timeout is None else max(timeout, 0))
        except Exception as error:
            if not self._work.is_completed():
                if type(error) is not TimeoutError:
                    raise
                return 0
        self._settle()
        return None

    def result(self, timeout: float | None = None) -> list[Any]:
        return super().result(None if self.done() else self._drive(timeout))

    def exception(self, timeout: float | None = None) -> BaseException | None:
        return super().exception(None if self.done() else self._drive(timeout))


class Notifier(threading.Thread):
    """Settles a job's futures as their calls end, in the order in which they were made."""

    def __init__(self, job: _native.Job) -> None:
        super().__init__(name="collrt-futures", daemon=True)
        self.busy = False
        self._job = job
        self._watched: dict[WorkFuture, _native.Work] = {}
        self.start()

    def future_of(self, work: _native.Work) -> WorkFuture:
        future = WorkFuture(work)
        self._watched[future] = work
        if work._watch():
            self._watched.pop(future, None)
            future._settle()
        return future

    def run(self) -> None:
        running = True
        while running:
            running = self._job.await_notice()
            self.busy = True
            self._settle_ended()
            self.busy = False

    def _settle_ended(self) -> None:
        for future, work in self._watched.copy().items():
            if work._ended:
                self._watched.pop(future, None)
                future._settle_unattended()

    def finish(self) -> None:
        """After the job has closed: let the last callbacks run."""
        with contextlib.suppress(RuntimeError):  # a callback itself is shutting down
            self.join()

"""The future of an async call."""

import contextlib
import contextvars
import traceback
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from typing import Any

from .. import _native
from .._platform import locks


class WorkFuture(Future[list[Any]]):
    """Waiting on it drives the call, so a callback can wait for a later future than its own."""

    def __init__(self, work: _native.Work) -> None:
        super().__init__()
        self._work = work
        self._condition = locks.Condition()
        self.set_running_or_notify_cancel()  # a call cannot be taken back

    def _settle(self) -> None:
        """Call it once the work has ended. Of several threads, the first one counts."""
        error = self._work.exception()
        with contextlib.suppress(InvalidStateError):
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

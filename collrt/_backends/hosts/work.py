"""The handle of a call on a group that spans hosts."""

from __future__ import annotations

import datetime
import threading
import time
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

from ..._api.futures import WorkFuture
from ..._api.work import Work
from ..._platform.settings import as_seconds
from .mailbox import TICK
from .plan import Plan
from .post import Transfer
from .team import Patience

if TYPE_CHECKING:
    from .group import SpanningGroup


def _deadline(timeout: float | datetime.timedelta | None) -> float:
    seconds = float("inf") if timeout is None else as_seconds(timeout)
    if not seconds >= 0:
        raise ValueError(f"timeout must be zero or more seconds, not {timeout!r}")
    return time.monotonic() + seconds


class SpanningWork(Work):
    def __init__(self, group: SpanningGroup, plan: Plan) -> None:
        self._group, self._kind, self._plan = group, plan.kind, plan
        self._ended = self._failed = self._observed = False
        self._transfer: Transfer | None = None  # of a message
        self._patience: Patience | None = None

    def wait(self, timeout: float | datetime.timedelta | None = None) -> bool:
        deadline, group = _deadline(timeout), self._group
        if not self._ended:
            group._refuse_forked_child()
            with group._changed:
                while not self._ended and (left := deadline - time.monotonic()) > 0:
                    group._changed.wait(min(left, TICK))
                    group._check_message(self)
        if not self._ended:
            raise TimeoutError(f"{self._plan.text} is still pending after waiting for {timeout}")
        if error := self.exception():
            raise error
        return True

    def is_completed(self) -> bool:
        if not self._ended:
            self._group._refuse_forked_child()
            with self._group._changed:
                self._group._check_message(self)
        return self._ended

    def exception(self) -> BaseException | None:
        if not self._failed:
            return None
        self._observed = True
        return self._group._error()

    def result(self) -> list[Any]:
        self.wait()
        return self._plan.work.result()

    def source_rank(self) -> int:
        if self._kind != "recv":
            return super().source_rank()
        self.wait()
        assert self._transfer is not None and self._transfer.peer is not None
        return self._transfer.peer

    def get_future(self) -> Future[list[Any]]:
        future = WorkFuture(self)
        if self.is_completed():
            future._settle()
        else:
            self._group._settler.watch(future, self)
        return future

    def __repr__(self) -> str:
        state = "failed" if self._failed else "done" if self._ended else "pending"
        return f"<Work {self._plan.text}: {state}>"


class Settler:
    """Settles futures on a thread of its own, so that their callbacks never hold up a call."""

    def __init__(self, changed: threading.Condition) -> None:
        self._changed = changed
        self._watched: dict[WorkFuture, SpanningWork] = {}
        self._thread: threading.Thread | None = None
        self._closed = False

    def watch(self, future: WorkFuture, work: SpanningWork) -> None:
        with self._changed:
            self._watched[future] = work
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="collrt-futures", daemon=True)
                self._thread.start()
            self._changed.notify_all()

    def _run(self) -> None:
        while self._settle_next():
            pass

    def _settle_next(self) -> bool:
        with self._changed:
            while not (ended := [future for future, work in self._watched.items() if work.is_completed()]):
                if self._closed:
                    return False
                self._changed.wait(TICK if self._watched else None)
            for future in ended:
                del self._watched[future]
        for future in ended:
            future._settle_unattended()
        return True

    def close(self) -> None:
        """Let the last callbacks run."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join()

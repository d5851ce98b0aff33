"""Calls whose sizes come from an earlier call, yet which keep their place in the group's order."""

from __future__ import annotations

import contextlib
import datetime
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from .._backends.futures import WorkFuture
from .._diagnostics.errors import CollectiveError
from .work import Work


class DeferredWork(Work):
    def __init__(self, line: DeferredLine, sizes: Work, make_call: Callable[[], Work]) -> None:
        self._line, self._sizes = line, sizes
        self._make_call: Callable[[], Work] | None = make_call
        try:
            self._place = line.group._reserve()
        except CollectiveError:
            sizes.exception()  # the caller sees the failure now, so wait_all must not repeat it
            raise
        self._call: Work | None = None
        self._error: BaseException | None = None

    def _issue(self) -> None:
        group, make_call = self._line.group, self._make_call
        assert make_call is not None
        try:
            self._sizes.wait()
            group._take_place(self._place)
            self._call = make_call()
        except BaseException as error:
            self._error = error
            group._interrupt()  # the peers would wait for this call for ever
            if not isinstance(error, Exception):
                raise
        finally:
            group._take_place(None)
            self._make_call = None

    def _issued(self, timeout: float | datetime.timedelta | None = None) -> Work:
        try:
            self._sizes.wait(timeout)
        except CollectiveError:
            self._mark_failure_seen()
            raise
        self._line.issue_ready()
        if self._error is not None:
            self._mark_failure_seen()
            raise self._error
        assert self._call is not None
        return self._call

    def _mark_failure_seen(self) -> None:
        """A call that fails before it is issued takes its place with it, which wait_all would report."""
        with contextlib.suppress(CollectiveError):
            self._place.wait()

    def wait(self, timeout: float | datetime.timedelta | None = None) -> bool:
        start = time.monotonic()
        call = self._issued(timeout)
        if isinstance(timeout, datetime.timedelta):
            timeout = timeout.total_seconds()
        return call.wait(None if timeout is None else max(0, timeout - (time.monotonic() - start)))

    def is_completed(self) -> bool:
        if self._sizes.is_completed():
            self._line.issue_ready()
        return self._error is not None or (self._call is not None and self._call.is_completed())

    def exception(self) -> BaseException | None:
        if self._error is not None:
            self._mark_failure_seen()
        return self._error if self._call is None else self._call.exception()

    def result(self) -> list[Any]:
        return self._issued().result()

    def get_future(self) -> Future[list[Any]]:
        future = WorkFuture(self)

        def follow(_: object) -> None:
            self._line.issue_ready()
            if self._call is None:
                future._settle()
            else:
                self._call.get_future().add_done_callback(lambda _: future._settle())

        self._sizes.get_future().add_done_callback(follow)
        return future


class DeferredLine:
    """A group's deferred calls. Whichever thread first sees that the next one's sizes are in issues it."""

    def __init__(self, group: Any) -> None:
        self.group = group
        self._waiting: deque[DeferredWork] = deque()
        self._lock = threading.RLock()

    def add(self, sizes: Work, make_call: Callable[[], Work]) -> Work:
        with self._lock:
            work = DeferredWork(self, sizes, make_call)
            self._waiting.append(work)
        if sizes.is_completed():
            self.issue_ready()
        else:
            sizes.get_future().add_done_callback(lambda _: self.issue_ready())
        return work

    def issue_ready(self) -> None:
        with self._lock:
            while self._waiting and self._waiting[0]._sizes.is_completed():
                self._waiting.popleft()._issue()

    def issue_all(self) -> None:
        """Wait until every deferred call has been issued, or has failed."""
        for work in self._waiting.copy():
            with contextlib.suppress(CollectiveError):
                work._sizes.wait()
            self.issue_ready()

"""A world's async calls and their futures, on any back end."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any

from .. import _native
from .._platform import locks

if TYPE_CHECKING:
    from .futures import WorkFuture


class _Alarm(threading.Event):
    """Watches calls as a future does."""

    _settle_unattended = threading.Event.set

    def __init__(self) -> None:
        super().__init__()
        self._cond = locks.Condition()


class CallTracker(_native.CallTracker):
    """A thread of its own settles the futures, so that their callbacks never hold up a call."""

    def __init__(self) -> None:
        self.thread: threading.Thread | None = None
        self.running_callbacks = False
        self._lock = locks.Lock()

    def future_of(self, work: _native.Work) -> WorkFuture:
        from .futures import WorkFuture  # importing concurrent.futures would slow every rank's start

        future = WorkFuture(work)
        if not work._ended:
            self._start_thread()
        if not self.watch(work, future):
            future._settle()
        return future

    def awaiter_of(self, work: _native.Work) -> Generator[Any, None, list[Any]]:
        import asyncio

        return asyncio.wrap_future(self.future_of(work)).__await__()

    def await_any(self, works: Sequence[_native.Work], seconds: float) -> None:
        """For wait_any on calls that no one back end can wait for together."""
        alarm, deadline = _Alarm(), time.monotonic() + seconds
        try:
            for work in works:
                work._tracker._start_thread()
                work._tracker.watch(work, alarm)
            # In short spells, since a callback that calls this holds up the thread that rings the alarm.
            while not any(work._ended for work in works) and (left := deadline - time.monotonic()) > 0:
                alarm.wait(min(left, 0.05))
        finally:
            for work in works:
                self.unwatch(work, alarm)

    def _start_thread(self) -> None:
        with self._lock:
            if self.thread is None:
                thread = threading.Thread(target=self._settle_futures, name="collrt-futures", daemon=True)
                thread.start()
                self.thread = thread

    def _settle_futures(self) -> None:
        while futures := deque(self.await_ended()):
            self.running_callbacks = True
            while futures:
                futures.popleft()._settle_unattended()
            self.running_callbacks = False

    def close(self) -> None:
        """Once the groups are closed: let the last callbacks run."""
        super().close()
        if self.thread and self.thread is not threading.current_thread():
            self.thread.join()

"""The thread that runs the callbacks of a group's futures, and the order of the calls around them.

A callback may start collectives, as PowerSGD's do, while the main thread starts the next bucket's. Left to
race, ranks would make them in different orders. So while a callback has yet to finish, other threads' calls
queue up behind it, and every rank makes its calls as if each callback had run the moment it was attached.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")


class CallbackQueue:
    def __init__(self) -> None:
        self.busy = False  # every call reads it, without the lock
        self._steps: deque[Callable[[], None]] = deque()
        self._changed = threading.Condition()
        self._stopping = False
        self._thread: threading.Thread | None = None

    def is_serving(self) -> bool:
        """Whether the caller is a step of the queue, running on its thread."""
        return threading.current_thread() is self._thread

    def add(self, action: Callable[[], Result]) -> Future[Result]:
        """Run `action` in its turn. What a step adds is part of that step, and runs at once."""
        outcome: Future[Result] = Future()

        def step() -> None:
            try:
                outcome.set_result(action())
            except BaseException as error:
                outcome.set_exception(error)

        if self.is_serving() or not self._append(step):
            step()
        return outcome

    def drain(self, seconds: float) -> None:
        if not self.is_serving():
            with self._changed:
                self._changed.wait_for(lambda: not self.busy, seconds)

    def stop(self) -> None:
        """After the group has closed. A thread still inside PyTorch when Python exits aborts the process."""
        with self._changed:
            self._stopping = True
            self._changed.notify_all()
        if self._thread and not self.is_serving():
            self._thread.join()

    def _append(self, step: Callable[[], None]) -> bool:
        with self._changed:
            if self._stopping:
                return False
            if self._thread is None:
                thread = threading.Thread(target=self._serve, name="collrt-torch", daemon=True)
                thread.start()
                self._thread = thread
            self.busy = True
            self._steps.append(step)
            self._changed.notify_all()
            return True

    def _serve(self) -> None:
        while self._await_step():
            self._steps.popleft()()

    def _await_step(self) -> bool:
        with self._changed:
            if not self._steps:
                self.busy = False
                self._changed.notify_all()
                self._changed.wait_for(lambda: self._steps or self._stopping)
            return bool(self._steps)

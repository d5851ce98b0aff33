"""The thread that settles a group's futures, and the order of calls around their callbacks.

A callback may start collectives, as PowerSGD's do, while the main thread starts the next bucket's. Left to
race, ranks would make them in different orders. So while a future is unsettled, other threads' calls queue
up behind it, and every rank makes its calls as if each callback had run the moment it was attached.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import NamedTuple, TypeVar

Result = TypeVar("Result")

_LOOK_SECONDS = 0.25
_LOOKS_UNTIL_STUCK = 4


class _Step(NamedTuple):
    act: Callable[[], object]  # ours: make a call, or wait for one
    call_back: Callable[[], None] | None  # runs the program's callbacks


class Line:
    def __init__(self) -> None:
        self.busy = False  # read without the lock by every call
        self._steps: deque[_Step] = deque()
        self._lock = threading.Lock()
        self._added, self._idle = threading.Condition(self._lock), threading.Condition(self._lock)
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []
        self._server: threading.Thread | None = None
        self._callback_clock: int | None = None  # the server's CPU clock, while it is in a callback

    def is_calling_back(self) -> bool:
        return threading.current_thread() in self._threads

    def add(self, act: Callable[[], object], call_back: Callable[[], None] | None = None) -> None:
        """Errors of `act` are dropped: whoever waits for the call gets them."""
        step = _Step(act, call_back)
        with self._lock:
            if not self._stopping.is_set():
                if self._server is None:
                    self._server = self._start(self._serve)
                    self._start(self._watch)
                self.busy = True
                self._steps.append(step)
                self._added.notify()
                return
        self._take(step)

    def defer(self, call: Callable[[], Result]) -> Future[Result]:
        """Make the call in its turn."""
        outcome: Future[Result] = Future()

        def act() -> None:
            try:
                outcome.set_result(call())
            except Exception as error:
                outcome.set_exception(error)

        self.add(act)
        return outcome

    def drain(self) -> None:
        if not self.is_calling_back():
            with self._lock:
                self._idle.wait_for(lambda: not self.busy)

    def stop(self) -> None:
        """After the group has closed. A thread still inside PyTorch when Python exits aborts the process."""
        self.drain()
        with self._lock:
            self._stopping.set()
            self._added.notify()
        if not self.is_calling_back():
            for thread in self._threads:
                thread.join()

    def _start(self, target: Callable[[], None]) -> threading.Thread:
        thread = threading.Thread(target=target, name="collrt-torch", daemon=True)
        self._threads.append(thread)
        thread.start()
        return thread

    def _serve(self) -> None:
        while step := self._next_step():
            self._take(step)
            del step  # it holds tensors

    def _next_step(self) -> _Step | None:
        with self._lock:
            if self._server is not threading.current_thread():
                return None
            self._callback_clock = None
            while not self._steps:
                self.busy = False
                self._idle.notify_all()
                if self._stopping.is_set():
                    return None
                self._added.wait()
            return self._steps.popleft()

    def _take(self, step: _Step) -> None:
        with contextlib.suppress(Exception):
            step.act()
        if step.call_back:
            self._callback_clock = time.pthread_getcpuclockid(threading.get_ident())
            step.call_back()

    def _watch(self) -> None:
        pass

"""The supervisor's event loop: it sleeps until a descriptor is ready or a timer is due."""

import select
import time
from collections.abc import Callable

_LONGEST_SLEEP = 86400.0  # epoll counts milliseconds in an int


class Loop:
    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._watchers: dict[int, Callable[[], None]] = {}
        self._timers: dict[Callable[[], None], float] = {}

    def watch(self, fd: int, callback: Callable[[], None], events: int = select.EPOLLIN) -> None:
        if fd not in self._watchers:
            self._epoll.register(fd, events)
            self._watchers[fd] = callback

    def unwatch(self, fd: int) -> None:
        if self._watchers.pop(fd, None):
            self._epoll.unregister(fd)

    def call_later(self, seconds: float, callback: Callable[[], None]) -> None:
        """Schedule a call, unless the same one is scheduled already."""
        self._timers.setdefault(callback, time.monotonic() + seconds)

    def cancel(self, callback: Callable[[], None]) -> None:
        self._timers.pop(callback, None)

    def step(self, deadline: float = 0.0) -> None:
        """Handle one round of events, waiting for them until `deadline` at most."""
        sleep = min([deadline, *self._timers.values()]) - time.monotonic()
        for fd, _ in self._epoll.poll(min(max(sleep, 0.0), _LONGEST_SLEEP)):
            if callback := self._watchers.get(fd):
                callback()
        now = time.monotonic()
        for callback in [callback for callback, due in self._timers.items() if due <= now]:
            if self._timers.pop(callback, None) is not None:
                callback()

    def wait(self, condition: Callable[[], object], seconds: float = float("inf")) -> bool:
        """Handle events until the condition holds; False if the time ran out first."""
        deadline = time.monotonic() + seconds
        while not condition():
            if time.monotonic() >= deadline:
                return False
            self.step(deadline)
        return True

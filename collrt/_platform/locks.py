"""Locks that no exception from a signal handler leaves held. Use them in a `with`, in place of threading's.

Python runs signal handlers as a Python function starts, as a loop repeats, and after a call into C.
Python 3.14 does so even between a lock's `__enter__` and the `with` block (python/cpython#148874).
So these locks are taken by the step of a `for`, which is no call, and released by C code.
"""

import _thread
import operator
import threading
from typing import Any


class Lock(_thread.RLock):  # type: ignore[misc]
    """Its owner may take it again."""

    def __enter__(self) -> None:  # type: ignore[override]
        for _ in iter(self.acquire, None):
            return


class Condition(threading.Condition):
    __enter__: Any = property(operator.attrgetter("_lock.__enter__"))
    __exit__: Any = property(operator.attrgetter("_lock.__exit__"))

    def __init__(self) -> None:
        super().__init__(Lock())

    def wait(self: Any, timeout: float | None = None) -> bool:  # type: ignore[return]
        (waiter := threading.Lock()).acquire()
        self._waiters.append(waiter)
        for held in iter(self._release_save, None):
            try:
                return waiter.acquire(True, -1 if timeout is None else max(timeout, 0))
            finally:
                self._acquire_restore(held)
                if waiter in self._waiters:
                    self._waiters.remove(waiter)

"""Closing worlds when the process exits."""

import contextlib
import sys
import threading
import weakref
from collections.abc import Callable

from .. import _system
from .._platform import lifetime
from .group import FAILING_SECONDS, World

_closers: weakref.WeakKeyDictionary[World, Callable[[bool], None]] = weakref.WeakKeyDictionary()
_join_threads = threading._shutdown  # type: ignore[attr-defined]


def close_at_exit(world: World, close: Callable[[bool], None]) -> None:
    """`close` gets whether the process is failing."""
    world.ends_with_process, _closers[world] = True, close
    threading._shutdown = _join_threads_or_end_job  # type: ignore[attr-defined]
    lifetime.call_last(_close_all)


def _close_all(failing: bool) -> None:
    for close in list(_closers.values()):
        close(failing)


def _join_threads_or_end_job() -> None:
    """Python waits for the program's threads before its exit handlers, and those may be waiting for peers."""
    timer = threading.Timer(FAILING_SECONDS, _break_groups)
    timer.daemon = True
    if _system.exit_is_failure() or lifetime.is_failure(getattr(sys, "last_value", None)):
        with contextlib.suppress(RuntimeError):  # Python 3.12.0 to 3.12.2 start no thread here
            timer.start()
    _join_threads()
    timer.cancel()


def _break_groups() -> None:
    for world in list(_closers):
        for group in [] if world.is_forked() else world._open_groups():
            group._communicator.abort("its exit after an error")

"""The start and end of a Python process: its seeds, whether it is a worker or fails, and its last acts."""

import atexit
import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType

from .. import _system

_LAST_OF_ALL = -sys.maxsize  # multiprocessing runs its finalizers by falling priority
_PROCESS_MODULES = ("multiprocessing.process", "multiprocess.process")
_hooked_pid = 0


def is_failure(error: BaseException | None) -> bool:
    """Whether a program that ends with this exception has failed."""
    if isinstance(error, SystemExit):
        return error.code not in (None, 0)
    return error is not None and not isinstance(error, GeneratorExit)


class _WhenDropped:
    """atexit runs the newest handler first, and drops the handlers' arguments once all have run."""

    def __init__(self, function: Callable[[], None]) -> None:
        self._function, self._pid = function, os.getpid()

    def __del__(self) -> None:
        if os.getpid() == self._pid:
            self._function()


def _main_stack() -> Iterator[FrameType]:
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame:
        yield frame
        frame = frame.f_back


def _multiprocessing_start() -> FrameType | None:
    """In a child of multiprocessing, the call that runs its target and works out its exit code."""
    for frame in _main_stack():
        if frame.f_code.co_name == "_bootstrap" and frame.f_globals.get("__name__") in _PROCESS_MODULES:
            return frame
    return None


def is_importing_main_again() -> bool:
    """Whether this is a fresh worker of multiprocessing that is running its script's top level."""
    modules = filter(None, map(sys.modules.get, _PROCESS_MODULES))
    return any(getattr(module.current_process(), "_inheriting", False) for module in modules)


def renew_random_seeds() -> None:
    """After a fork, unless the program chose them: the system's seeds are longer. `random` sees to itself."""
    if random := sys.modules.get("numpy.random"):
        bits = random.get_bit_generator()
        if isinstance(entropy := getattr(bits.seed_seq, "entropy", None), int) and entropy >> 64:
            random.set_bit_generator(type(bits)())
    if (torch := sys.modules.get("torch")) and torch.initial_seed() >> 32:
        torch.default_generator.seed()


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


def call_last(function: Callable[[bool], None]) -> None:
    """Call `function(failing)` after the program's threads and exit handlers. Later calls do nothing."""
    global _hooked_pid
    if _hooked_pid == os.getpid():
        return
    _hooked_pid = os.getpid()
    _system.watch_exit_status()
    start = _multiprocessing_start()

    def finish() -> None:
        failed_child = start is not None and start.f_locals.get("exitcode", 0) != 0
        function(failed_child or _system.exit_is_failure() or is_failure(getattr(sys, "last_value", None)))

    def finish_after_threads() -> None:
        threading._shutdown()  # type: ignore[attr-defined]
        finish()

    # Unless it is a fresh interpreter, such a child ends with os._exit, which skips atexit.
    if start and not any(frame.f_code.co_name == "spawn_main" for frame in _main_stack()):
        hooks = sys.modules[start.f_globals["__package__"] + ".util"]
        hooks.Finalize(None, finish_after_threads, exitpriority=_LAST_OF_ALL)
    else:
        atexit.register(id, _WhenDropped(finish))

"""A rank as a process of `multiprocessing`, so that its queues, managers and shared values work there."""

from __future__ import annotations

import contextlib
import contextvars
import gc
import io
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from multiprocessing.process import BaseProcess
from typing import Any

from .._api import init
from . import rebuild
from .calls import reimports_main

_starting = threading.Lock()


def check_start_method(start_method: str, runner: str) -> None:
    if start_method not in ("fork", "spawn"):
        raise ValueError(f"start_method must be 'fork' or 'spawn', not {start_method!r}")
    if signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:
        raise RuntimeError(
            f"{runner} cannot learn how its ranks end while SIGCHLD is ignored; set it to SIG_DFL"
        )


@contextlib.contextmanager
def _able_to_start(start_method: str) -> Iterator[None]:
    """multiprocessing refuses children to a pool's worker, and fails on a `__main__` that came from stdin."""
    current, main = multiprocessing.current_process(), vars(sys.modules["__main__"])
    with _starting, contextlib.ExitStack() as restore:
        if current.daemon:
            current.daemon = False
            restore.callback(setattr, current, "daemon", True)
        if start_method == "spawn" and "__file__" in main and not reimports_main():
            restore.callback(main.update, __file__=main.pop("__file__"))
        yield


def start(start_method: str, name: str, target: Callable[..., None], *args: Any) -> BaseProcess:
    context: Any = multiprocessing.get_context(start_method)
    process: BaseProcess = context.Process(target=_run, name=name, args=(target, args), daemon=False)
    with _able_to_start(start_method):
        process.start()
    return process


def _run(target: Callable[..., None], args: tuple[Any, ...]) -> None:
    gc.freeze()  # the caller's garbage is not ours to finalize, and a finalizer would swallow a Ctrl-C
    os.environ.pop("COLLRT_TRACE", None)  # that of a job around this one
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork, and it would wait for them
    rebuild.classes.clear()  # if the caller is a rank too, these are by its own caller's addresses
    rebuild.addresses.clear()
    init.leave(finish_work=False)  # a world that the script joined as it was imported again
    with contextlib.ExitStack() as ending:
        # The `multiprocess` package has the same queues, and hooks of its own for them.
        if hooks := sys.modules.get("multiprocess.util"):
            hooks._finalizer_registry.clear()
            hooks._run_after_forkers()
            ending.callback(hooks._run_finalizers)
        # In a fresh context, since the caller's may be that of a simulated rank and hold its world.
        contextvars.Context().run(target, *args)


def keep_lines_whole() -> None:
    """Unbuffered, as under PYTHONUNBUFFERED, `print` writes word by word and the ranks' words would mix."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and stream.write_through and not stream.closed:
            stream.reconfigure(write_through=False, line_buffering=True)


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()


def _after_fork() -> None:
    global _starting
    _starting = threading.Lock()


os.register_at_fork(after_in_child=_after_fork)

"""A rank as a process of `multiprocessing`, so that its queues, managers and shared values work there."""

import contextlib
import contextvars
import gc
import io
import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Iterator
from multiprocessing.process import BaseProcess
from typing import Any

from .._api import init
from .._platform import cpus, lifetime, rank_variables, thread_pools
from .._platform.locks import Lock
from . import definitions
from .calls import reimports_main

_OMP_PAUSE_SOFT = 1
_starting = Lock()


def check_start_method(start_method: str, runner: str) -> None:
    if start_method not in ("fork", "spawn"):
        raise ValueError(f"start_method must be 'fork' or 'spawn', not {start_method!r}")
    if signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:
        raise RuntimeError(
            f"{runner} cannot learn how its ranks end while SIGCHLD is ignored; set it to SIG_DFL"
        )


def _lend_thread_limits(size: int, forks: bool, restore: contextlib.ExitStack) -> None:
    """Ranks inherit them: a fresh one loads BLAS before our code, and a limit would start BLAS's threads."""
    threads = cpus.share(size)
    for name, count in (counts := rank_variables.thread_counts(os.environ, threads)).items():
        os.environ[name] = count
        restore.callback(os.environ.pop, name, None)
    for pool in thread_pools.loaded() if forks else ():
        name = pool.variable
        limit = threads if name in counts or (counts and name not in os.environ) else sys.maxsize
        # A forked child of GNU OpenMP would wait for threads that it lacks, so they are ended first.
        if pool.file_name.startswith("libgomp"):
            pause = getattr(pool.library, "omp_pause_resource_all", None)  # since GCC 9
            limit = limit if pause and not pause(_OMP_PAUSE_SOFT) else 1
        if (before := pool.get_size()) > limit:
            pool.set_size(limit)
            restore.callback(pool.set_size, before)


@contextlib.contextmanager
def starting(size: int, start_method: str) -> Iterator[None]:
    """Ranks start within this. multiprocessing refuses children to a daemon, and a `__main__` from stdin."""
    current, main = multiprocessing.current_process(), vars(sys.modules["__main__"])
    with _starting, contextlib.ExitStack() as restore:
        if current.daemon:
            current.daemon = False
            restore.callback(setattr, current, "daemon", True)
        if start_method == "spawn" and "__file__" in main and not reimports_main():
            restore.callback(main.update, __file__=main.pop("__file__"))
        _lend_thread_limits(size, start_method == "fork", restore)
        yield


def start(start_method: str, name: str, target: Callable[..., None], *args: Any) -> BaseProcess:
    context: Any = multiprocessing.get_context(start_method)
    process: BaseProcess = context.Process(target=_run, name=name, args=(target, args), daemon=False)
    process.start()
    return process


def _run(target: Callable[..., None], args: tuple[Any, ...]) -> None:
    gc.freeze()  # the caller's garbage is not ours to finalize, and a finalizer would swallow a Ctrl-C
    for name in [name for name in os.environ if name.startswith(("COLLRT_TRACE", "TORCHELASTIC_"))]:
        del os.environ[name]  # those of a job around this one
    if (torch := sys.modules.get("torch")) and (threads := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        torch.set_num_threads(min(int(threads) or 1, torch.get_num_threads()))  # its MKL is linked in
    lifetime.renew_random_seeds()
    for table in definitions.classes, definitions.addresses, definitions.parts:
        table.clear()  # if the caller is a rank too, these are by its own caller's addresses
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


def _after_fork() -> None:
    global _starting
    _starting = Lock()


os.register_at_fork(after_in_child=_after_fork)

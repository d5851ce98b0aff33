"""A rank of a Pool: it runs one call after the other."""

from __future__ import annotations

import contextlib
import fcntl
import os
import pickle
import signal
import sys
import time
from multiprocessing.connection import Connection
from typing import Any

from .. import _native
from .._api import init
from .._diagnostics.errors import CollectiveError
from . import calls, process, reports
from .outcome import result_of

STOP = b"stop"
NEW_JOB = b"job "  # followed by the pickled variables of the job to join at the next call
# Flags in the first byte of a report.
LOADED = 1  # the rank has the call's definitions
JOINED = 2  # it is still in its job
_FOREVER = 1e8
_INTERRUPT_ECHO = 2.0  # Ctrl-C comes from the terminal too, and the caller repeats it until the rank answers
_kept: list[object] = []  # objects that would close their descriptors if they were freed


def _die_with_caller(lifeline: int) -> None:
    """The kernel sends SIGKILL when the pipe's other end closes.

    A parent-death signal would come when the thread ends that made the pool.
    """
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    with contextlib.suppress(BlockingIOError):
        os.read(lifeline, 1)  # returns only if it is closed already
        os._exit(1)


def _end_call_together() -> bool:
    """Without this, a peer that still waits for this rank would hang. Returns whether the job is sound."""
    if not init.is_initialized():
        return False
    world = init.resolve(None)
    timeout = world._timeout
    try:
        world._change_timeout(_FOREVER)  # a peer may simply have more work
        _native.Operation("the end of Pool.run", 0, (world,))(_native.barrier, world)
        world._change_timeout(timeout)
    except CollectiveError:  # the peer reports it
        return False
    return True


class _Rank:
    def __init__(self) -> None:
        self._interruptible_from = float("inf")
        signal.signal(signal.SIGINT, self._on_interrupt)

    def _on_interrupt(self, *_: Any) -> None:
        if (now := time.monotonic()) >= self._interruptible_from:
            self._interruptible_from = now + _INTERRUPT_ECHO
            raise KeyboardInterrupt

    def run(self, request: bytes) -> bytes:
        flags = 0
        try:
            try:
                self._interruptible_from = 0
                init.init()
                fn, args, kwargs = calls.unpack(request)
                flags |= LOADED
                report = reports.pack_result(result_of(fn, args, kwargs))
                flags |= JOINED * _end_call_together()
            finally:
                self._interruptible_from = float("inf")
        except BaseException as error:
            report = reports.pack_error(error)
        process.flush_output()
        return bytes([flags]) + report


def serve(requests: Connection, lifeline: Connection, out: Connection, err: Connection) -> None:
    _die_with_caller(lifeline.fileno())
    rank = _Rank()
    _kept.extend([lifeline, sys.stdout, sys.stderr])
    for fd, name, pipe in (1, "stdout", out), (2, "stderr", err):
        os.dup2(pipe.fileno(), fd)
        pipe.close()
        setattr(sys, name, open(fd, "w", 1, "utf-8", "backslashreplace", closefd=False))  # noqa: SIM115
    with contextlib.suppress(EOFError, ConnectionError):
        while (request := requests.recv_bytes()) != STOP:
            if request.startswith(NEW_JOB):
                init.leave(finish_work=False)
                os.environ.update(pickle.loads(request.removeprefix(NEW_JOB)))
                continue
            report = rank.run(request)
            requests.send_bytes(report)
            if not report[0] & JOINED:  # only after the report, so that the peers' errors come second
                init.leave(finish_work=False)
    init.leave(finish_work=False)

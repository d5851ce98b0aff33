"""A rank of a Pool: it runs one call after the other."""

import contextlib
import fcntl
import math
import os
import signal
import socket
import sys
import time
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from .. import _native
from .._api import init
from .._diagnostics.errors import CollectiveError
from .._platform.environment import Placement
from .._platform.lifetime import flush_output
from . import calls, channel, reports, shards, surroundings
from .outcome import result_of

# Flags in the note of a report.
LOADED = 1  # the rank has the call's definitions
JOINED = 2  # it is still in its job
_FOREVER = 1e8
_INTERRUPT_ECHO = 2.0  # Ctrl-C comes from the terminal too, and the caller repeats it until the rank answers
_kept: list[object] = []  # objects that would close their descriptors if they were freed


class Request(NamedTuple):
    """The note of a call. A list of arrays to drop is a note too, and None ends the rank."""

    number: int
    job: tuple[str, int, str, dict[str, str]] | None  # one to join first: name, size, board and variables
    changes: surroundings.Changes
    dropped: list[shards.Key]
    void: list[tuple[int, int]]  # the first and last of calls whose arrays are all dropped
    interruptible: bool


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
    def __init__(self, rank: int) -> None:
        self._rank, self._interruptible_from = rank, math.inf
        signal.signal(signal.SIGINT, self._on_interrupt)

    def _on_interrupt(self, *_: Any) -> None:
        if (now := time.monotonic()) >= self._interruptible_from:
            self._interruptible_from = now + _INTERRUPT_ECHO
            raise KeyboardInterrupt

    def _prepare(self, request: Request) -> None:
        shards.drop(request.dropped)
        for first, last in request.void:
            shards.drop([key for key in shards.held if first <= key[0] <= last])
        if request.job:
            init.leave(finish_work=False)
            name, size, board, variables = request.job
            os.environ.update(variables | Placement(name, self._rank, size, board).as_environment())

    def run(self, request: Request, parcels: list[list[Any]], requests: socket.socket) -> None:
        self._prepare(request)
        flags = 0
        try:
            try:
                self._interruptible_from = 0 if request.interruptible else math.inf
                init.init()
                surroundings.follow(*request.changes)
                fn, args, kwargs = calls.unpack(parcels)
                flags |= LOADED
                parcel = shards.ResultPickler(request.number).pack((result_of(fn, args, kwargs), None))
                flags |= JOINED * _end_call_together()
            finally:
                self._interruptible_from = math.inf  # no call comes first, after which a handler could run
            report = channel.Message(flags, parcel)
        except BaseException as error:
            report = channel.Message(flags, reports.pack_error(error))
        flush_output()
        with report:
            report.send(requests)
        if not flags & JOINED:  # only after the report, so that the peers' errors come second
            init.leave(finish_work=False)


def serve(
    number: int, requests: socket.socket, lifeline: Connection, out: Connection, err: Connection
) -> None:
    _die_with_caller(lifeline.fileno())
    rank = _Rank(number)
    shards.held.clear()  # if the caller is a rank too
    _kept.extend([lifeline, sys.stdout, sys.stderr])
    for fd, name, pipe in (1, "stdout", out), (2, "stderr", err):
        os.dup2(pipe.fileno(), fd)
        pipe.close()
        setattr(sys, name, open(fd, "w", 1, "utf-8", "backslashreplace", closefd=False))  # noqa: SIM115
    with contextlib.suppress(EOFError, ConnectionError):
        while (message := channel.receive(requests))[0] is not None:
            note, parcels = message
            rank.run(Request(*note), parcels, requests) if parcels else shards.drop(note)
            parcels.clear()
    init.leave(finish_work=False)

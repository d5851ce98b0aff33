"""The link through MPI. MPI's own waits spin, so one thread polls, ever more slowly while idle."""

import os
import threading
import time
from collections.abc import Callable
from typing import Any

from mpi4py import MPI
from mpi4py.run import set_abort_status

from ... import _native
from ..._diagnostics.errors import CollectiveTimeoutError
from ..._platform import locks
from .link import MAX_PACKET_BYTES, Bytes, Done, Listener

_PACKETS, _BLOCKS = range(2)
_WORD_BYTES = 64
_SPIN_SECONDS = 0.0005
_LONGEST_NAP = 0.005
_NAP_WHILE_MOVING = 0.00005
_STUCK_SECONDS = 30

_abandoned: list[object] = []  # MPI may go on using the buffers of requests that never ended


class MpiLink:
    def __init__(self, rank: int, size: int, timeout: float) -> None:
        world = MPI.COMM_WORLD
        if not MPI.Is_initialized():
            MPI.Init_thread(MPI.THREAD_MULTIPLE)
        if MPI.Is_finalized():
            raise RuntimeError("this job spans hosts and needs MPI, which has been finalized")
        if (world.rank, world.size) != (rank, size):
            raise RuntimeError(
                f"the launcher started rank {rank} of {size}, but MPI says rank {world.rank} of "
                f"{world.size}. Use the mpiexec of the MPI library that mpi4py loads, or under Slurm the "
                "srun --mpi= that it supports"
            )
        if MPI.Query_thread() != MPI.THREAD_MULTIPLE:
            raise RuntimeError("a job that spans hosts needs MPI_THREAD_MULTIPLE, which is mpi4py's default")
        self._timeout = timeout
        self._started: list[tuple[MPI.Request, Done]] = []
        self._lock, self._wake = locks.Lock(), threading.Event()
        self._wake._cond = locks.Condition()  # type: ignore[attr-defined]
        self._thread: threading.Thread | None = None
        self._closed = False
        self._packet: MPI.Request | None = None  # the one that is coming in
        self._buffer, self._status = bytearray(MAX_PACKET_BYTES), MPI.Status()
        self._comm, request = world.Idup()
        self._await(request)

    def _await(self, request: MPI.Request) -> None:
        deadline = time.monotonic() + self._timeout
        while not request.Test():
            if time.monotonic() > deadline:
                _abandoned.append(request)
                self.close(abort=True)
                raise CollectiveTimeoutError(
                    f"init timed out after {self._timeout:g} s waiting for the other ranks through MPI"
                )
            time.sleep(0.0005)

    def swap(self, word: str) -> list[str]:
        """Every rank's word, in rank order."""
        words = bytearray(_WORD_BYTES * self._comm.size)
        self._await(self._comm.Iallgather(word.encode().ljust(_WORD_BYTES), words))
        return [words[at : at + _WORD_BYTES].decode().rstrip() for at in range(0, len(words), _WORD_BYTES)]

    def before_finalize(self, leave: Callable[[], None]) -> None:
        """A program may finalize MPI itself, and polling after that would crash it."""
        keyval = MPI.Comm.Create_keyval(delete_fn=lambda *_: None if self._closed else leave())
        MPI.COMM_SELF.Set_attr(keyval, None)

    def listen(self, listener: Listener) -> None:
        self._thread = threading.Thread(target=self._poll, args=(listener,), name="collrt-mpi", daemon=True)
        self._thread.start()

    def send_packet(self, peer: int, packet: bytearray, done: Done) -> None:
        self._start(self._comm.Isend, peer, packet, _PACKETS, done)

    def send(self, peer: int, block: Bytes, done: Done) -> None:
        self._start(self._comm.Isend, peer, block, _BLOCKS, done)

    def receive(self, peer: int, block: Bytes, done: Done) -> None:
        self._start(self._comm.Irecv, peer, block, _BLOCKS, done)

    def _start(self, operation: Any, peer: int, data: object, tag: int, done: Done) -> None:
        try:
            request = operation([data, MPI.BYTE], peer, tag)
        except MPI.Exception:
            done(False)
            return
        with self._lock:
            self._started.append((request, done))
        self._wake.set()

    def _poll(self, listener: Listener) -> None:
        moved_at = time.monotonic()
        while not self._closed:
            self._wake.clear()
            moved = self._report_ends() | self._take_packet(listener)
            if moved or self._pause(time.monotonic() - moved_at):
                moved_at = time.monotonic()

    def _take_packet(self, listener: Listener) -> bool:
        """Probes, since a receive from any source that MPICH 5.0 matches at once may never complete."""
        if self._packet is None:
            message = self._comm.Improbe(MPI.ANY_SOURCE, _PACKETS, self._status)
            if message is None:
                return False
            self._packet = message.Irecv([self._buffer, MPI.BYTE])
        if not self._packet.Test():
            return False
        self._packet = None
        listener.receive_packet(self._status.source, memoryview(self._buffer))
        return True

    def _pause(self, idle: float) -> bool:
        """Returns whether a new transfer cut it short."""
        if idle < _SPIN_SECONDS:
            os.sched_yield()
            return False
        moving = (self._started or self._packet) and idle < _STUCK_SECONDS
        return self._wake.wait(_NAP_WHILE_MOVING if moving else min(idle / 8, _LONGEST_NAP))

    def _report_ends(self) -> bool:
        with self._lock:
            started = self._started.copy()
        try:
            ended = MPI.Request.Testsome([request for request, _ in started]) if started else None
            outcomes = dict.fromkeys(ended or (), True)
        except MPI.Exception:
            outcomes = dict.fromkeys(range(len(started)), False)
            _abandoned.append(started)
        with self._lock:
            for index in sorted(outcomes, reverse=True):
                del self._started[index]
        for index, arrived in outcomes.items():
            started[index][1](arrived)
        return bool(outcomes)

    def close(self, abort: bool) -> None:
        self._closed = True
        self._wake.set()
        if self._thread:
            self._thread.join()
        if abort:
            set_abort_status(1)  # MPI_Finalize would wait for ranks that may never get there
            _native.limit_exit()  # and MPICH's MPI_Abort waits for an mpiexec that may be out of reach
        if self._started or self._packet:
            _abandoned.append(self)
        elif not abort:
            self._comm.Free()

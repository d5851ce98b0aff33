"""The link through Gloo. Its transfers can only be waited for, so each peer has threads that do."""

import contextlib
import datetime
import os
import queue
import threading
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.distributed import PrefixStore, ProcessGroupGloo  # type: ignore[attr-defined]

from ..._diagnostics.errors import CollectiveError
from ..._platform.locks import Lock
from .link import MAX_PACKET_BYTES, Bytes, Done, Listener

_PACKETS, _BLOCKS, _NEVER_SENT = range(3)
_FOR_EVER = datetime.timedelta(days=3650)  # Gloo drops every connection when one wait times out
_PATIENCE = 2.0


@contextlib.contextmanager
def _threads_that_do_not_preempt() -> Iterator[None]:
    """Gloo's socket thread spins for a whole time slice if it wakes in place of one that holds its lock."""
    changed = False
    with contextlib.suppress(OSError):
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))  # of this thread and its new ones
            changed = True
    try:
        yield
    finally:
        if changed:
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


class GlooLink:
    def __init__(self, store: Any, prefix: str, rank: int, size: int, timeout: float) -> None:
        self._peers = [peer for peer in range(size) if peer != rank]
        self._started: dict[int, queue.SimpleQueue[tuple[Any, Done] | None]] = {}
        self._threads: list[threading.Thread] = []
        self._lock = Lock()
        limit = datetime.timedelta(seconds=min(timeout, _FOR_EVER.total_seconds()))
        try:
            with _threads_that_do_not_preempt():
                self._gloo: Any = ProcessGroupGloo(PrefixStore(prefix, store), rank, size, limit)
        except RuntimeError as error:
            raise CollectiveError(
                "Gloo could not connect the hosts. If a host's name does not resolve to an address that the "
                f"others reach, name its network interface in GLOO_SOCKET_IFNAME. Gloo said: {error}"
            ) from None

    def listen(self, listener: Listener) -> None:
        for peer in self._peers:
            self._spawn(self._take_packets, peer, listener)

    def send_packet(self, peer: int, packet: bytearray, done: Done) -> None:
        self._start(self._gloo.send, peer, np.frombuffer(packet, np.uint8), _PACKETS, done)

    def send(self, peer: int, block: Bytes, done: Done) -> None:
        self._start(self._gloo.send, peer, block, _BLOCKS, done)

    def receive(self, peer: int, block: Bytes, done: Done) -> None:
        self._start(self._gloo.recv, peer, block, _BLOCKS, done)

    def _spawn(self, target: Any, *args: object) -> None:
        thread = threading.Thread(target=target, args=args, name="collrt-gloo", daemon=True)
        self._threads.append(thread)
        thread.start()

    def _start(self, operation: Any, peer: int, data: Bytes, tag: int, done: Done) -> None:
        with self._lock:
            if peer not in self._started:
                self._started[peer] = queue.SimpleQueue()
                self._spawn(_report_ends, self._started[peer])
            try:
                work = operation([torch.from_numpy(data)], peer, tag)
            except RuntimeError:
                work = None
            self._started[peer].put((work, done))

    def _take_packets(self, peer: int, listener: Listener) -> None:
        buffer = np.empty(MAX_PACKET_BYTES, np.uint8)
        tensors, listening = [torch.from_numpy(buffer)], True
        while listening:
            try:
                self._gloo.recv(tensors, peer, _PACKETS).wait(_FOR_EVER)
            except RuntimeError:
                listener.connection_lost(peer)
                return
            listening = listener.receive_packet(peer, buffer.data)

    def close(self, abort: bool) -> None:
        """A thread that came back from Gloo while Python exits would crash the process, so all end here."""
        for started in self._started.values():
            started.put(None)
        if not self._join_threads(0.1):
            self._drop_connections()
            self._join_threads(_PATIENCE)
        self._gloo = None

    def _join_threads(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
        return not any(thread.is_alive() for thread in self._threads)

    def _drop_connections(self) -> None:
        for peer in self._peers:
            with contextlib.suppress(RuntimeError):
                work = self._gloo.recv([torch.empty(1)], peer, _NEVER_SENT)
                work.wait(datetime.timedelta(milliseconds=1))


def _report_ends(started: queue.SimpleQueue[tuple[Any, Done] | None]) -> None:
    while _report_end(started.get()):
        pass


def _report_end(transfer: tuple[Any, Done] | None) -> bool:
    if transfer is None:
        return False
    work, done = transfer
    try:
        arrived = work is not None and work.wait(_FOR_EVER)
    except RuntimeError:
        arrived = False
    done(arrived)
    return True

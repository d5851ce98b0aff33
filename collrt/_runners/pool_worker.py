"""The caller's end of one rank of a Pool: its process, its requests and its output."""

import codecs
import contextlib
import multiprocessing
import os
import signal
import sys
import weakref
from multiprocessing.connection import Connection
from typing import Any

from . import channel, pool_rank, process

_READ_BYTES = 1 << 16
_LAST_READS = 32  # more than a pipe holds, yet an end if a thread keeps writing

# A rank is killed when its lifeline closes, so no other child of this process may keep a copy.
_lifelines: weakref.WeakSet[Connection] = weakref.WeakSet()


def _after_fork() -> None:
    for lifeline in _lifelines:
        lifeline.close()


os.register_at_fork(after_in_child=_after_fork)


class Output:
    """Copies a rank's stream, in whole lines, to whatever `sys.stdout` or `sys.stderr` is at that moment."""

    def __init__(self, name: str) -> None:
        self.pipe, self.far_end = multiprocessing.Pipe(duplex=False)
        os.set_blocking(self.pipe.fileno(), False)
        self.ended = False
        self._name = name
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = ""

    def relay(self) -> bool:
        """Returns whether there was anything to read."""
        try:
            data = os.read(self.pipe.fileno(), _READ_BYTES)
        except BlockingIOError:
            return False
        self.ended = not data
        self._held += self._decoder.decode(data)
        is_all = "\r" in self._held.rpartition("\n")[2] or len(self._held) > _READ_BYTES  # a progress bar
        self.show(len(self._held) if is_all else self._held.rfind("\n") + 1)
        return bool(data)

    def drain(self) -> None:
        for _ in range(_LAST_READS):
            if not self.relay():
                break
        self.show()

    def show(self, length: int | None = None) -> None:
        text = self._held[:length]
        self._held = self._held[len(text) :]
        if text and (stream := getattr(sys, self._name)):
            stream.write(text)
            stream.flush()


class Worker:
    def __init__(self, rank: int, start_method: str) -> None:
        self.rank = rank
        self.outputs = Output("stdout"), Output("stderr")
        self.requests, far_end = channel.pair()
        lifeline, self._lifeline = multiprocessing.Pipe(duplex=False)
        _lifelines.add(self._lifeline)
        far_ends: tuple[Any, ...]
        far_ends = far_end, lifeline, *(each.far_end for each in self.outputs)
        try:
            self.process = process.start(start_method, f"rank {rank}", pool_rank.serve, rank, *far_ends)
        except BaseException:
            self._lifeline.close()
            raise
        finally:
            for end in far_ends:
                end.close()

    def send(self, message: channel.Message) -> None:
        with contextlib.suppress(ConnectionError):  # a rank that has died shows in the wait that follows
            message.send(self.requests)

    def cpu_seconds(self) -> float:
        with contextlib.suppress(OSError), open(f"/proc/{self.process.pid}/stat", "rb") as status:
            return sum(map(int, status.read().rpartition(b")")[2].split()[11:13])) / os.sysconf("SC_CLK_TCK")
        return 0

    def interrupt(self) -> None:
        if self.process.pid and self.process.exitcode is None:
            os.kill(self.process.pid, signal.SIGINT)

    def kill(self) -> None:
        self.process.kill()
        self.process.join()

    def close(self) -> None:
        self.kill()
        self.process.close()
        self._lifeline.close()
        self.requests.close()
        for output in self.outputs:
            with output.pipe, contextlib.suppress(OSError, ValueError):  # stdout may be closed at exit
                output.drain()

"""The launcher's stdout and stderr. A slow reader holds up the ranks' writes, never the supervisor."""

import contextlib
import os
import select
import stat
from collections.abc import Callable

from .loop import Loop

_BACKLOG_LIMIT = 1 << 20


class Sink:
    def __init__(self, loop: Loop, fd: int) -> None:
        self.is_terminal = os.isatty(fd)
        self.error: OSError | None = None  # after one, output is dropped
        self.backlog = bytearray()
        self.line_owner: object = None  # who wrote the unfinished line that the output ends in
        self._ends_in_bar = False
        self._loop = loop
        self._waiting: list[Callable[[], None]] = []
        self._is_file = stat.S_ISREG(os.fstat(fd).st_mode)
        if self.is_terminal:
            # O_NONBLOCK on the inherited descriptor would change the shell's and the ranks' too.
            with contextlib.suppress(OSError):
                fd = os.open(os.ttyname(fd), os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
        self.fd = fd
        self._room = select.poll()
        self._room.register(fd, select.POLLOUT)

    def write(self, writer: object, text: bytes) -> None:
        """Write text, on a new line if another writer left one unfinished."""
        if self.error or not text:
            return
        redraws_bar = self.is_terminal and self._ends_in_bar and text.startswith(b"\r")
        if self.line_owner not in (None, writer) and not redraws_bar:
            self._queue(b"\n")
        self._queue(text)
        self.line_owner = None if text.endswith(b"\n") else writer
        self._ends_in_bar = text.rfind(b"\r") > text.rfind(b"\n")
        self._flush()

    @property
    def is_full(self) -> bool:
        return len(self.backlog) > _BACKLOG_LIMIT

    def when_drained(self, callback: Callable[[], None]) -> None:
        self._waiting.append(callback)

    def _queue(self, text: bytes) -> None:
        if self.is_terminal:
            from . import terminal

            text = terminal.with_line_ends(self.fd, text)
        self.backlog += text

    def _next_piece(self) -> bytearray:
        if self._is_file:
            return self.backlog
        # A pipe that reports room takes PIPE_BUF bytes without blocking, and in one piece.
        return self.backlog[: self.backlog.rfind(b"\n", 0, select.PIPE_BUF) + 1 or select.PIPE_BUF]

    def _flush(self) -> None:
        try:
            while self.backlog and self._room.poll(0):
                del self.backlog[: os.write(self.fd, self._next_piece())]
        except BlockingIOError:
            pass
        except OSError as error:
            self.error = error
            self.backlog.clear()
        if self.backlog:
            self._loop.watch(self.fd, self._flush, select.EPOLLOUT)
            return
        self._loop.unwatch(self.fd)
        while self._waiting:
            self._waiting.pop(0)()


def open_sinks(loop: Loop) -> tuple[Sink, Sink]:
    """The sinks for stdout and stderr: the same one if they lead to the same place."""
    out = Sink(loop, 1)
    return out, out if os.path.sameopenfile(1, 2) else Sink(loop, 2)

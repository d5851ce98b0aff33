"""Carries what the ranks write to the launcher's own output, in whole lines, and to log files."""

import contextlib
import errno
import os

from .errors import LaunchError
from .loop import Loop
from .options import Options
from .sink import Sink, open_sinks

_LOG = "{}/rank{}.{}"
_READ_BYTES = 1 << 16
_LONGEST_LINE = 16 << 20  # a longer one is passed on in parts
_LONGEST_REPEAT = 4096
_TAIL_BYTES = 32 << 10
_MOST_TERMINALS = 256  # the whole machine has 4,096
_UNFINISHED_DELAY = 0.05  # print() writes a line in several parts; wait that long for the rest
_LAST_READS = 32  # more than a pipe holds, yet an end if some stray process keeps writing


class Lines:
    """Cuts one stream into lines. Only progress bars and prompts are shown before their newline."""

    def __init__(self, loop: Loop, sink: Sink, tag: bytes, prompts: bool) -> None:
        self.sink = sink
        self._loop = loop
        self._tag = tag
        self._prompts = prompts
        self._held = bytearray()
        self._shown = b""  # the part of the current line that is out already
        self._in_bar = False

    def feed(self, data: bytes) -> None:
        whole, newline, rest = data.rpartition(b"\n")
        if newline:
            self._held += whole + newline
            self.flush()
            self._in_bar = False
        self._held += rest
        self._in_bar |= b"\r" in rest
        if len(self._held) > _LONGEST_LINE:
            self.flush()
        elif self._held and (self._prompts or self._in_bar):
            self._loop.call_later(_UNFINISHED_DELAY, self.flush)

    def flush(self) -> None:
        self._loop.cancel(self.flush)
        text = bytes(self._held)
        self._held.clear()
        if self._shown and text and self.sink.line_owner is not self:
            text = self._resume(text)
        if not text:
            return
        self.sink.write(self, self._tagged(text) if self._tag else text)
        start = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1
        self._shown = (text[start:] if start else self._shown + text)[-_LONGEST_REPEAT - 1 :]

    def _resume(self, text: bytes) -> bytes:
        """Another writer has ended our unfinished line; begin it again, so that it stands whole."""
        shown, self._shown = self._shown, b""
        if text.startswith((b"\n", b"\r\n")):
            drawn_over = self._in_bar and self.sink.is_terminal
            return shown + text if drawn_over else text.partition(b"\n")[2]
        if text.startswith(b"\r") or len(shown) > _LONGEST_REPEAT:
            return text
        return b"\r" + text if shown.endswith(b"\r") else shown + text

    def _tagged(self, text: bytes) -> bytes:
        parts = text.splitlines(keepends=True)
        continues = self._shown and (not self._shown.endswith(b"\r") or text.startswith(b"\n"))
        head = parts.pop(0) if continues else b""
        return head + b"".join(part if part == b"\r" else self._tag + part for part in parts)


class Stream:
    """A pipe or a pseudo-terminal from one rank."""

    def __init__(self, output: "Output", lines: Lines | None, log: str | None, ends: tuple[int, int]) -> None:
        self._fd, self.write_fd = ends
        os.set_blocking(self._fd, False)
        self.tail = bytearray()
        self._output = output
        self._lines = lines
        self._log = log
        self._watch()

    def drain(self) -> None:
        """Pass on what is in the pipe."""
        for _ in range(_LAST_READS):
            if self._fd < 0 or not self._read():
                break

    def close(self) -> None:
        self.drain()
        self._end()

    def resize(self) -> None:
        from . import terminal

        if self._fd >= 0 and self._lines:
            terminal.copy_size(self._lines.sink.fd, self._fd)

    def _watch(self) -> None:
        if self._fd >= 0:
            self._output.loop.watch(self._fd, self._on_readable)

    def _on_readable(self) -> None:
        if self._lines and self._lines.sink.is_full:
            self._output.loop.unwatch(self._fd)
            self._lines.sink.when_drained(self._watch)
        else:
            self._read()

    def _read(self) -> bool:
        try:
            data = os.read(self._fd, _READ_BYTES)
        except BlockingIOError:
            return False
        except OSError as error:
            if error.errno != errno.EIO:
                raise
            data = b""  # how a terminal says that its writers are gone
        if not data:
            self._end()
            return False
        self.tail += data
        del self.tail[:-_TAIL_BYTES]
        if self._log:
            self._append_to_log(self._log, data)
        if self._lines:
            self._lines.feed(data)
        return True

    def _append_to_log(self, path: str, data: bytes) -> None:
        try:
            with open(path, "ab") as log:  # opened each time, to spare two descriptors per rank
                log.write(data)
        except OSError as error:
            self._log = None
            self._output.report_loss(path, error)

    def _end(self) -> None:
        if self._fd >= 0:
            self._output.loop.unwatch(self._fd)
            os.close(self._fd)
            self._fd = -1
            if self._lines:
                self._lines.flush()


class Output:
    def __init__(self, loop: Loop, options: Options) -> None:
        self.loop = loop
        self.stdout, self.stderr = open_sinks(loop)
        self.lost_some = False
        self._options = options
        self._terminals: dict[tuple[int, str], Stream] = {}
        self._interactive = os.isatty(0) or self.stdout.is_terminal

    def create_logs(self) -> None:
        if folder := self._options.log_dir:
            try:
                os.makedirs(folder, exist_ok=True)
                for rank in range(self._options.size):
                    for kind in "out", "err":
                        open(_LOG.format(folder, rank, kind), "wb").close()
            except OSError as error:
                raise LaunchError(f"--log-dir: cannot create {error.filename}: {error.strerror}") from None

    def open_streams(self, rank: int) -> list[Stream]:
        """A rank's stdout and stderr; one pipe for both where they end up together, to keep their order."""
        out = self._open_stream(rank, self.stdout, "out")
        if self.stdout is self.stderr and not self._options.log_dir:
            return [out]
        return [out, self._open_stream(rank, self.stderr, "err")]

    def resize_terminals(self) -> bool:
        """Follow the size of the launcher's terminal. Returns whether any rank has one."""
        for stream in self._terminals.values():
            stream.resize()
        return bool(self._terminals)

    def say(self, *lines: str) -> None:
        name = "collrt-launch (spawned job)" if self._options.spawned else "collrt-launch"
        text = "".join(f"{name}: {line}\n" for line in lines)
        self.stderr.write(self, text.encode(errors="backslashreplace"))

    def report_loss(self, place: str, error: OSError) -> None:
        if not self.lost_some:
            self.say(f"cannot write to {place}: {error.strerror}")
        self.lost_some = True

    @property
    def reader_left(self) -> bool:
        return isinstance(self.stdout.error, BrokenPipeError | ConnectionResetError)

    @property
    def is_drained(self) -> bool:
        return not self.stdout.backlog and not self.stderr.backlog

    def _open_stream(self, rank: int, sink: Sink, kind: str) -> Stream:
        options = self._options
        alone = options.size == 1 or options.show_ranks == frozenset([rank])
        prompts = alone or (self._interactive and rank == options.stdin)
        tag = f"[{rank}] ".encode() if options.tag_output else b""
        lines = Lines(self.loop, sink, tag, prompts) if options.shows(rank) else None
        log = _LOG.format(options.log_dir, rank, kind) if options.log_dir else None
        self._terminals.pop((rank, kind), None)  # that of an earlier attempt
        if lines and sink.is_terminal and len(self._terminals) < _MOST_TERMINALS:
            from . import terminal

            with contextlib.suppress(OSError):  # the machine has none left
                stream = self._terminals[rank, kind] = Stream(self, lines, log, terminal.open_like(sink.fd))
                return stream
        return Stream(self, lines, log, os.pipe())

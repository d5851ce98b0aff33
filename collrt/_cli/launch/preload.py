"""`--preload`, in the supervisor: starts the fork server and asks it for each rank.

The server exits after the last fork. That makes the ranks the supervisor's own children, as they are without
`--preload`, and only then does the supervisor let them run.
"""

import _socket
import contextlib
import marshal
import os
import signal
import struct
import sys
from collections.abc import Callable

from ..._system import describe_exit
from . import linux, summary
from .errors import LaunchError
from .options import Options, Program
from .output import Output
from .rank import Rank

# A script's ranks do not have the current folder on their path, so it must not shadow anything here.
_START = f"import sys; sys.path[:] = filter(None, sys.path); import {__package__}.fork_server as s; s.main()"


class ForkServer:
    def __init__(self, options: Options, output: Output, abandoned: Callable[[], object]) -> None:
        self.process = Rank(0, output.open_streams(0))  # what the imports print counts as rank 0's
        self._options = options
        self._loop = output.loop
        self._abandoned = abandoned
        self._socket, self._far_socket = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        self._far_gate, self._gate = os.pipe()  # a rank runs once it has read a byte
        self._reply: bytes | None = None

    def start(self, variables: dict[str, str], signal_mask: set[int]) -> None:
        """It runs with the supervisor's signals blocked; each rank restores `signal_mask`."""
        shared = self._far_socket.fileno(), self._far_gate
        setup = ",".join(map(str, [*shared, *map(int, signal_mask)]))
        words = self._options.programs[0].command[1:]
        command = [sys.executable, "-c", _START, setup, self._options.preload, *words]
        try:
            for fd in shared:
                os.set_inheritable(fd, True)
            self.process.start(Program(command), variables, None, True, None)
        finally:
            self._far_socket.close()
            os.close(self._far_gate)
        self._loop.watch(self._socket.fileno(), self._on_reply)

    def fork(self, rank: Rank, variables: dict[str, str], cpus: set[int] | None, reads_stdin: bool) -> None:
        """Sets the rank's pid, unless the job is abandoned first."""
        fds = [stream.write_fd for stream in rank.streams]
        rights = _socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack(f"{len(fds)}i", *fds)
        with contextlib.suppress(ConnectionError):  # it has ended, which the wait will show
            self._socket.sendmsg([marshal.dumps((variables, cpus, reads_stdin))], [rights])
        for fd in fds:
            os.close(fd)
        self._reply = None
        self._loop.wait(lambda: self._reply or self.process.returncode is not None or self._abandoned())
        if self._reply:
            if (answer := int(self._reply)) < 0:
                raise OSError(-answer, os.strerror(-answer))
            rank.pid = answer
        elif not self._abandoned():
            raise LaunchError(self._describe_failure())

    def _on_reply(self) -> None:
        with contextlib.suppress(ConnectionError):
            self._reply = self._socket.recv(32)
        if not self._reply:
            self._loop.unwatch(self._socket.fileno())

    def _describe_failure(self) -> str:
        for stream in self.process.streams:
            stream.close()
        exception = summary.last_words(self.process.streams[-1].tail)[1]
        cause = exception or f"the import {describe_exit(self.process.returncode or 0)}"
        return f"cannot preload {self._options.preload}: {cause}"

    def close(self, release: int) -> None:
        """End the server and let that many ranks run. Any other that it has forked exits."""
        if self.process.pid and self.process.returncode is None:
            linux.send([self.process.pid], signal.SIGKILL)
            self._loop.wait(lambda: self.process.returncode is not None)
        self._loop.unwatch(self._socket.fileno())
        self._socket.close()
        for stream in self.process.streams:
            stream.close()
        with contextlib.suppress(BrokenPipeError):
            os.write(self._gate, bytes(release))
        os.close(self._gate)

"""One rank's process."""

from __future__ import annotations

import errno
import os
import signal

from ..._system import die_with_parent
from .errors import CANNOT_RUN, NOT_FOUND

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .options import Program
    from .output import Stream


def attach(outputs: list[int], cpus: set[int] | None, reads_stdin: bool) -> None:
    """In a new rank: take its stdout (first), its stderr (last), its stdin and its CPUs."""
    os.dup2(outputs[0], 1)
    os.dup2(outputs[-1], 2)
    if not reads_stdin:
        os.close(0)
        os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)
    if cpus:
        os.sched_setaffinity(0, cpus)


class Rank:
    def __init__(self, number: int, streams: list[Stream]) -> None:
        self.number = number
        self.streams = streams  # stdout first, stderr last
        self.pid = 0
        self.returncode: int | None = None
        self.ended_ns = 0
        self.stopped = False  # it was told to end, so how it ended says nothing about it
        self.killed = False  # it outlasted the grace period
        self.aborted = False  # it called abort()
        self.lost: int | None = None  # the peer whose loss it reported

    @property
    def failed(self) -> bool:
        return bool(self.returncode) and not self.stopped

    def start(
        self,
        program: Program,
        variables: dict[str, str],
        cpus: set[int] | None,
        reads_stdin: bool,
        signal_mask: set[int] | None,
    ) -> None:
        parent, command = os.getpid(), program.command
        try:
            self.pid = os.fork()
            if not self.pid:
                status = CANNOT_RUN
                try:
                    die_with_parent(parent)
                    attach([stream.write_fd for stream in self.streams], cpus, reads_stdin)
                    for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores them; exec would keep that
                        signal.signal(number, signal.SIG_DFL)
                    if signal_mask is not None:
                        signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)
                    if program.folder:
                        os.chdir(program.folder)
                    os.execvpe(command[0], command, variables)
                except OSError as error:
                    status = NOT_FOUND if error.errno == errno.ENOENT else status
                    os.write(2, os.fsencode(f"cannot run {command[0]}: {error.strerror}\n"))
                finally:
                    os._exit(status)
        finally:
            for stream in self.streams:
                os.close(stream.write_fd)

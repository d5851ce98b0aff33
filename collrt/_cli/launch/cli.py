"""The command's entry point. Start-up time counts: import little here and below, and never NumPy."""

from __future__ import annotations

import os
import signal
import sys

from .errors import LaunchError


def _fill_standard_descriptors() -> None:
    """Keep a pipe of ours from taking the number of a closed stdin, stdout or stderr."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)


def main() -> int:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Only now: a KeyboardInterrupt in the middle of an import prints a traceback, or is swallowed.
    from . import guard, options
    from .job import Job

    _fill_standard_descriptors()
    try:
        chosen = options.parse(sys.argv[1:])
        return guard.run(lambda signals: Job(chosen, signals).run())
    except LaunchError as error:
        print(f"collrt-launch: {error}", file=sys.stderr)
        return error.status

"""The command's entry point. Start-up time counts: import little here and below, and never NumPy."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable

from .errors import LaunchError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .options import Options


def _fill_standard_descriptors() -> None:
    """Keep a pipe of ours from taking the number of a closed stdin, stdout or stderr."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(fd, True)
    os.close(fd)


def main(parse: Callable[[list[str]], Options] | None = None, name: str = "collrt-launch") -> int:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Only now: a KeyboardInterrupt in the middle of an import prints a traceback, or is swallowed.
    from . import guard, options
    from .job import Job

    _fill_standard_descriptors()
    try:
        chosen = (parse or options.parse)(sys.argv[1:])
        return guard.run(lambda signals: Job(chosen, signals).run())
    except LaunchError as error:
        print(f"{name}: {error}", file=sys.stderr)
        return error.status

"""A spawned job's socket to the rank that spawned it; see native/mpi/environment/spawn.c."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import sys

LIFELINE = 0
_PATIENCE_SECONDS = 5


def report(status: int) -> None:
    """A failure ends the spawning rank too, unless that frees its communicators with the job in time."""
    parent = os.getppid()
    with contextlib.suppress(OSError):
        os.write(LIFELINE, bytes([status]))
        for number in (signal.SIGTERM, signal.SIGKILL) if status else ():
            if select.select([LIFELINE], [], [], _PATIENCE_SECONDS)[0]:
                return
            os.kill(parent, number)
            print(f"collrt-mpiexec: sent {number.name} to the rank that spawned the job", file=sys.stderr)

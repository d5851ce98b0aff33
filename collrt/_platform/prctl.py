"""The uses of prctl(2), which Python's `os` lacks."""

from __future__ import annotations

import os
import signal

from .._system import adopt_orphans, set_death_signal, set_process_name

__all__ = ["adopt_orphans", "die_with_parent", "set_process_name"]


def die_with_parent(parent: int) -> None:
    set_death_signal(signal.SIGKILL)
    if os.getppid() != parent:  # it died before the request
        os._exit(1)

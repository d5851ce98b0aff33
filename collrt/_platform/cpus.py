"""How many CPUs this process may use."""

from __future__ import annotations

import os

from .. import _system


def usable() -> int:
    """The CPUs that both the affinity mask and the control groups' quota allow; at least 1."""
    return max(1, int(min(len(os.sched_getaffinity(0)), _system.cpu_quota())))

"""How many CPUs this process may use."""

import os

from .. import _system


def usable() -> int:
    """COLLRT_CPUS, or else the CPUs that both the affinity mask and the control groups' quota allow."""
    if not (given := os.environ.get("COLLRT_CPUS")):
        return max(1, int(min(len(os.sched_getaffinity(0)), _system.cpu_quota())))
    if not given.isdecimal() or not int(given):
        raise ValueError(f"COLLRT_CPUS is {given!r}, but it must be a positive integer")
    return int(given)


def share(ranks: int) -> int:
    """The CPUs for each of so many ranks; at least 1."""
    if len(os.sched_getaffinity(0)) < 2 * ranks and not os.environ.get("COLLRT_CPUS"):
        return 1  # whatever the quota is, so save the time of reading it
    return max(1, usable() // ranks)

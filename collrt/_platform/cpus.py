"""How many CPUs this process may use."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator


def _read(*parts: str) -> str:
    with open(os.path.join(*parts)) as file:  # pathlib would slow every launch by its import
        return file.read()


def _limits(root: str, membership: str) -> Iterator[float]:
    for line in _read(membership).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        levels = group.strip("/").split("/")
        for depth in range(len(levels) + 1):
            with contextlib.suppress(OSError, ValueError):  # no such file, or no limit
                text = " ".join(_read(root, controllers, *levels[:depth], name) for name in files)
                allowed, period = map(int, text.split())
                if allowed > 0:
                    yield allowed / period


def quota(root: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup") -> float:
    """The tightest CPU quota of this process's control groups, in CPUs; infinite without one."""
    try:
        return min(_limits(root, membership), default=math.inf)
    except OSError:
        return math.inf


def usable() -> int:
    """The CPUs that both the affinity mask and the quota allow; at least 1."""
    return max(1, int(min(len(os.sched_getaffinity(0)), quota())))

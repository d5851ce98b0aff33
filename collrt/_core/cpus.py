"""How many CPUs this process may use."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path


def _limits(root: Path, membership: Path) -> Iterator[float]:
    for line in membership.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        leaf = Path(group.lstrip("/"))
        for folder in (root / controllers / level for level in (leaf, *leaf.parents)):
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            with contextlib.suppress(OSError, ValueError):  # no such file, or no limit
                allowed, period = map(int, " ".join((folder / name).read_text() for name in files).split())
                if allowed > 0:
                    yield allowed / period


def quota(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> float:
    """The tightest CPU quota of this process's control groups, in CPUs; infinite without one."""
    try:
        return min(_limits(root, membership), default=math.inf)
    except OSError:
        return math.inf


def usable() -> int:
    """The CPUs that both the affinity mask and the quota allow; at least 1."""
    return max(1, int(min(len(os.sched_getaffinity(0)), quota())))

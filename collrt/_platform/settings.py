"""The COLLRT_* settings and the time-out, read and checked in one place."""

from __future__ import annotations

import contextlib
import datetime
import numbers
import os
from typing import NamedTuple

from .. import _native

_DEFAULT_RING_BYTES = 1 << 20
_RING_BYTES = [1 << power for power in range(10, 27)]
_USUAL_CACHE_BYTES = 16 << 20


class Settings(NamedTuple):
    ring_bytes: int
    single_copy: bool
    kernels: int  # an index into _native.kernel_names()
    trace_folder: str | None

    @classmethod
    def from_environment(cls) -> Settings:
        ring_bytes = _choice(
            "COLLRT_RING_BYTES", str(_DEFAULT_RING_BYTES), [str(size) for size in _RING_BYTES]
        )
        kernels = _native.kernel_names()
        return cls(
            ring_bytes=int(ring_bytes),
            single_copy=_choice("COLLRT_SINGLE_COPY", "1", ["0", "1"]) == "1",
            kernels=kernels.index(_choice("COLLRT_KERNELS", kernels[0], list(kernels))),
            trace_folder=os.environ.get("COLLRT_TRACE") or None,
        )


def _choice(variable: str, default: str, allowed: list[str]) -> str:
    value = os.environ.get(variable) or default
    if value not in allowed:
        raise ValueError(
            f"{variable} is {value!r}, but on this machine it must be one of {', '.join(allowed)}"
        )
    return value


def last_level_cache_bytes() -> int:
    sizes = []
    with contextlib.suppress(OSError, ValueError):
        for index in range(8):
            with open(f"/sys/devices/system/cpu/cpu0/cache/index{index}/size") as file:
                sizes.append(int(file.read().strip().removesuffix("K")) << 10)
    return max(sizes, default=_USUAL_CACHE_BYTES)


def as_seconds(timeout: float | datetime.timedelta) -> float:
    seconds = timeout.total_seconds() if isinstance(timeout, datetime.timedelta) else timeout
    if not isinstance(seconds, numbers.Real):
        raise TypeError(f"timeout must be seconds or a timedelta, not {type(timeout).__name__}")
    return float(seconds)


def timeout_seconds(timeout: float | datetime.timedelta) -> float:
    """A group's time-out."""
    if not (seconds := as_seconds(timeout)) > 0:
        raise ValueError(f"timeout must be more than zero seconds, not {timeout!r}")
    return seconds

"""Locks on single bytes of a file. They belong to one open of it, and the kernel drops them on death."""

from __future__ import annotations

import fcntl
import os
import struct
import time

_FLOCK = struct.Struct("hhqqi4x")
TABLE = 0  # guards a file's tables; rank r holds byte r + 1 while it lives (native/shm/job.c)


def _request(kind: int, start: int, length: int) -> bytes:
    return _FLOCK.pack(kind, os.SEEK_SET, start, length, 0)


def try_lock(fd: int, byte: int) -> bool:
    try:
        fcntl.fcntl(fd, fcntl.F_OFD_SETLK, _request(fcntl.F_WRLCK, byte, 1))
    except (BlockingIOError, PermissionError):
        return False
    return True


def lock_table(fd: int, deadline: float) -> bool:
    """Polls, since a blocking request could not time out on a holder that is stopped."""
    pause = 2e-5
    while not try_lock(fd, TABLE):
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
        pause = min(2 * pause, 0.005)
    return True


def unlock(fd: int, byte: int) -> None:
    fcntl.fcntl(fd, fcntl.F_OFD_SETLK, _request(fcntl.F_UNLCK, byte, 1))


def _held(fd: int, start: int, length: int) -> bool:
    answer = fcntl.fcntl(fd, fcntl.F_OFD_GETLK, _request(fcntl.F_WRLCK, start, length))
    return bool(_FLOCK.unpack(answer)[0] != fcntl.F_UNLCK)


def claim_rank(fd: int, rank: int) -> bool:
    return try_lock(fd, rank + 1)


def rank_lives(fd: int, rank: int) -> bool:
    """Whether another open of the file holds that rank's lock."""
    return _held(fd, rank + 1, 1)


def any_rank_lives(fd: int) -> bool:
    return _held(fd, 1, 0)

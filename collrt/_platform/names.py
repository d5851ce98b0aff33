"""The named segments at which ranks meet. A name exists only until its job's last rank has joined."""

from __future__ import annotations

import contextlib
import os
from _blake2 import blake2b  # hashlib's, without loading OpenSSL in every rank

from . import locks

SHM_FOLDER = "/dev/shm"


def prefix() -> str:
    return f"collrt-{os.geteuid()}-"


def segment_name(job: str) -> str:
    return prefix() + blake2b(os.fsencode(job), digest_size=12).hexdigest()


def sweep() -> None:
    """Remove this user's names that no live rank holds: what a job killed during start-up leaves."""
    with contextlib.suppress(OSError):
        for name in os.listdir(SHM_FOLDER):
            if name.startswith(prefix()):
                with contextlib.suppress(OSError):
                    _remove_if_stale(f"{SHM_FOLDER}/{name}")


def _remove_if_stale(path: str) -> None:
    fd = os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        if locks.try_lock(fd, locks.TABLE) and not locks.any_rank_lives(fd):
            status = os.fstat(fd)
            if status.st_uid == os.geteuid() and status.st_nlink:
                os.unlink(path)
    finally:
        os.close(fd)

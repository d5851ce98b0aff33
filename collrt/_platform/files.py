"""Anonymous files that other processes of this user open through /proc. They have no name to leak."""

from __future__ import annotations

import contextlib
import errno
import os

_kept_from_children: set[int] = set()


def create(label: str) -> int:
    fd = os.memfd_create(label)
    os.fchmod(fd, 0o600)
    return fd


def keep_from_children(fd: int) -> int:
    """A forked child's copy would keep this process's locks alive after its death. Undone by `release`."""
    _kept_from_children.add(fd)
    return fd


def release(fd: int) -> None:
    _kept_from_children.discard(fd)


def close(fd: int) -> None:
    release(fd)
    os.close(fd)


def _after_fork() -> None:
    while _kept_from_children:
        with contextlib.suppress(OSError):
            os.close(_kept_from_children.pop())


os.register_at_fork(after_in_child=_after_fork)


def address_of(fd: int) -> str:
    """Valid while this process keeps `fd` open."""
    status = os.fstat(fd)
    return f"{os.getpid()}:{fd}:{status.st_dev}:{status.st_ino}"


def owner_of(address: str) -> int:
    return int(address.partition(":")[0])


def open_address(address: str, flags: int = os.O_RDWR) -> int | None:
    """A new open of the file, or None where it is out of reach."""
    try:
        pid, fd, device, inode = map(int, address.split(":"))
        path = f"/proc/{pid}/fd/{fd}"
        status = os.stat(path)
        # In another pid namespace that path names a stranger's file.
        return os.open(path, flags) if (status.st_dev, status.st_ino) == (device, inode) else None
    except ValueError:
        return None
    except OSError as error:
        if error.errno in (errno.EMFILE, errno.ENFILE):
            raise
        return None

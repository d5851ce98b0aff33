"""The process controls of Linux that Python's `os` lacks."""

import contextlib
import ctypes
import os
import struct
from collections.abc import Collection, Iterable

_libc = ctypes.CDLL(None, use_errno=True)
_SIGNAL_RECORD = struct.Struct("=I8xI112x")  # the number and the sender in a signalfd_siginfo
_SIGSET_BYTES = 128


def open_signals(numbers: Iterable[int]) -> int:
    """A descriptor from which `read_signals` takes these signals, which must be blocked."""
    mask = ctypes.create_string_buffer(_SIGSET_BYTES)
    for number in numbers:
        _libc.sigaddset(mask, int(number))
    fd: int = _libc.signalfd(-1, mask, os.O_NONBLOCK | os.O_CLOEXEC)
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return fd


def read_signals(fd: int) -> list[tuple[int, int]]:
    """The pending signals, each with its sender's pid."""
    try:
        return list(_SIGNAL_RECORD.iter_unpack(os.read(fd, 64 * _SIGNAL_RECORD.size)))
    except BlockingIOError:
        return []


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def descendants(spared: Collection[int] = ()) -> list[int]:
    """Every process below this one, parents first, without the `spared` and their descendants."""
    children: dict[int, list[int]] = {}
    with contextlib.suppress(OSError):
        if os.readlink("/proc/self") != str(os.getpid()):
            return []  # this /proc numbers the processes of another namespace
        for name in filter(str.isdecimal, os.listdir("/proc")):
            with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb", 0) as status:
                parent = int(status.read().rpartition(b")")[2].split()[1])
                children.setdefault(parent, []).append(int(name))
    family = [os.getpid()]
    for pid in family:
        family.extend(child for child in children.pop(pid, ()) if child not in spared)
    return family[1:]


def describe(pids: list[int], most: int = 8) -> str:
    """The processes that still exist, by name and pid."""
    names = []
    for pid in pids[:most]:
        with contextlib.suppress(OSError), open(f"/proc/{pid}/comm", errors="replace") as name:
            names.append(f"{name.read().strip()!r} (pid {pid})")
    return ", ".join(names) + (f" and {len(pids) - most} more" if len(pids) > most else "")


def send(pids: Iterable[int], *numbers: int) -> list[int]:
    """Signal each process; return those that exist and allow it."""
    reached = []
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            for number in numbers:
                os.kill(pid, number)
            reached.append(pid)
    return reached

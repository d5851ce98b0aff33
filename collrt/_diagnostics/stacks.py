"""A rank's Python stacks, for `collrt-status --stacks`.

On a signal, the rank's faulthandler writes them to an anonymous file that the command reads through /proc.
That needs neither the GIL nor the right to trace the process, so it also works on a rank that is stuck in C.
"""

import contextlib
import faulthandler
import fcntl
import os
import signal
import time
from collections.abc import Iterable

from .. import _system
from .._platform.locks import Lock

_LABEL = "collrt-stacks"
_SIGNAL = signal.SIGURG  # ignored by default, so it cannot harm a rank that has just stopped answering
_ANSWER_SECONDS = 2.0
_PAUSE_SECONDS = 0.05  # a dump has no end mark, so it counts as whole once it has stopped growing

_lock = Lock()
_users: set[int] = set()  # a process may be in several jobs
_fd: int | None = None


def _is_handled() -> bool:
    """By the program, or by a library in another language, of which `signal.getsignal` would not know."""
    with open("/proc/self/status", "rb") as status:
        caught = status.read().partition(b"SigCgt:")[2].split()
    return not caught or bool(int(caught[0], 16) >> (_SIGNAL - 1) & 1)


def start_answering(user: object) -> None:
    global _fd
    with _lock, contextlib.suppress(OSError):  # no /proc, or no descriptor to spare
        _users.add(id(user))
        if _fd is None and not _is_handled():
            _fd = _system.create_file(_LABEL)
            fcntl.fcntl(_fd, fcntl.F_SETFL, os.O_APPEND)
            faulthandler.register(_SIGNAL, _fd)


def stop_answering(user: object) -> None:
    with _lock:
        _users.discard(id(user))
        if not _users:
            _close()


def _close() -> None:
    global _fd
    if _fd is not None:
        handler = signal.getsignal(_SIGNAL)
        faulthandler.unregister(_SIGNAL)
        if callable(handler):  # the program has taken the signal over meanwhile
            with contextlib.suppress(ValueError):
                signal.signal(_SIGNAL, handler)
        os.close(_fd)
    _fd = None


def _after_fork() -> None:
    global _lock
    _lock = Lock()
    _users.clear()
    _close()


os.register_at_fork(after_in_child=_after_fork)


def _ask(pid: int) -> int | None:
    """Returns a descriptor of the file that will hold the answer."""
    for name in os.listdir(f"/proc/{pid}/fd"):
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(path := f"/proc/{pid}/fd/{name}").startswith(f"/memfd:{_LABEL} "):
                fd = os.open(path, os.O_RDWR | os.O_TRUNC)
                with contextlib.suppress(OSError):
                    os.kill(pid, _SIGNAL)
                return fd
    return None


def collect(pids: Iterable[int]) -> dict[int, str]:
    """The stacks of those of these processes that answer, as faulthandler writes them."""
    with contextlib.ExitStack() as stack:
        files = {}
        for pid in pids:
            with contextlib.suppress(OSError):
                if (fd := _ask(pid)) is not None:
                    stack.callback(os.close, fd)
                    files[pid] = fd
        deadline, sizes = time.monotonic() + _ANSWER_SECONDS, dict.fromkeys(files, 0)
        while files and time.monotonic() < deadline:
            time.sleep(_PAUSE_SECONDS)
            before, sizes = sizes, {pid: os.fstat(fd).st_size for pid, fd in files.items()}
            if sizes == before and all(sizes.values()):
                break
        return {pid: os.pread(files[pid], n, 0).decode(errors="replace") for pid, n in sizes.items() if n}

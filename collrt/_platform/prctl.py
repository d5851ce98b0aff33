"""The uses of prctl(2), which Python's `os` lacks."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal

_prctl = ctypes.CDLL(None).prctl
_prctl.argtypes = [ctypes.c_int, *[ctypes.c_ulong] * 4]
_PR_SET_PDEATHSIG, _PR_SET_NAME, _PR_SET_CHILD_SUBREAPER, _PR_SET_PTRACER = 1, 15, 36, 0x59616D61


def die_with_parent(parent: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    if os.getppid() != parent:  # it died before the request
        os._exit(1)


def adopt_orphans() -> None:
    """Become the parent of every descendant that loses its own."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def set_process_name(name: bytes) -> None:
    text = ctypes.create_string_buffer(name)
    _prctl(_PR_SET_NAME, ctypes.addressof(text), 0, 0, 0)


def allow_reads_by_descendants_of(pid: int) -> None:
    """Under Yama's usual policy, only ancestors may use process_vm_readv. This admits the rest of the job."""
    with contextlib.suppress(OSError), open("/proc/sys/kernel/yama/ptrace_scope") as policy:
        if policy.read().strip() == "1":
            _prctl(_PR_SET_PTRACER, pid, 0, 0, 0)

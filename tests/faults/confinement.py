"""What containers do to a rank. Each function changes the calling process for good."""

import ctypes
import errno
import os
import platform
import struct

from collrt._system import die_with_parent

_libc = ctypes.CDLL(None, use_errno=True)
_CLONE_NEWNS, _CLONE_NEWPID = 0x20000, 0x20000000
_MS_REC, _MS_PRIVATE = 0x4000, 0x40000
_PR_SET_DUMPABLE, _PR_SET_NO_NEW_PRIVS = 4, 38
_SYSCALLS = {  # seccomp and process_vm_readv
    "x86_64": (317, 310),
    "aarch64": (277, 270),
    "riscv64": (277, 270),
    "ppc64le": (358, 351),
    "s390x": (348, 340),
}


def _check(result):
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _prctl(option, value):
    _check(_libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))))


def _deny(denied, error):
    """In all of this process's threads."""
    seccomp = _SYSCALLS[platform.machine()][0]
    load_number, jump_if_equal, give = 0x20, 0x15, 0x06
    fail, allow = 0x50000 | error, 0x7FFF0000
    steps = [(load_number, 0, 0, 0), (jump_if_equal, 0, 1, denied), (give, 0, 0, fail), (give, 0, 0, allow)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    set_filter = all_threads = ctypes.c_long(1)
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    _check(_libc.syscall(ctypes.c_long(seccomp), set_filter, all_threads, program))


def deny_futex_waitv():
    """As on Linux before 5.16."""
    _deny(449, errno.ENOSYS)


def deny_process_vm_readv(error=errno.EPERM):
    _deny(_SYSCALLS[platform.machine()][1], error)
    assert _libc.process_vm_readv(os.getpid(), None, 0, None, 0, 0) == -1 and ctypes.get_errno() == error


def _own_mounts():
    _check(_libc.unshare(_CLONE_NEWNS))
    _check(_libc.mount(None, b"/", None, ctypes.c_ulong(_MS_REC | _MS_PRIVATE), None))


def mount_private_tmpfs(folder, options):
    _own_mounts()
    _check(_libc.mount(b"tmpfs", folder.encode(), b"tmpfs", ctypes.c_ulong(0), options.encode()))


def enter_own_pid_namespace():
    """Returns in a child that is process 1 there, with a /proc to match. The caller only waits for it."""
    _check(_libc.unshare(_CLONE_NEWPID))
    if child := os.fork():
        os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    die_with_parent(0)  # a parent outside the namespace has that pid
    _own_mounts()
    _check(_libc.mount(b"proc", b"/proc", b"proc", ctypes.c_ulong(0), None))


def become_user(uid):
    os.setgroups([])
    os.setgid(uid)
    os.setuid(uid)
    _prctl(_PR_SET_DUMPABLE, 1)  # as if that user had started it

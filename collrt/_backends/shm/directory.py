"""Which region of the arena each group has. The first member to come takes one, and the last to go frees it.

The table lies at the start of the arena: for each region after the world's, a group's id and how many of
its members have not closed it yet. Making a group therefore waits for no other member.
"""

from __future__ import annotations

import contextlib
import os
import struct
import threading
import time
from collections.abc import Iterator

from ... import _native
from ..._diagnostics.errors import CollectiveTimeoutError
from ..._platform import locks

MAX_GROUPS = 32768
_LENGTH = struct.Struct("=Q")  # of the part of the table that has ever been used
_ENTRY = struct.Struct("=QQ")
_FREE = bytes(_ENTRY.size)


def _find(table: bytes, prefix: bytes) -> int | None:
    position = table.find(prefix)
    while position >= 0 and position % _ENTRY.size:
        position = table.find(prefix, position + 1)
    return None if position < 0 else position // _ENTRY.size


class Directory:
    def __init__(self, job: _native.Job) -> None:
        self._job = job
        self.world_offset, self._stride = job.regions()
        self._threads = threading.Lock()  # they share the open file, and with it its lock

    def join(self, group_id: int, members: int, timeout: float) -> int:
        """The offset of the group's region."""
        with self._locked(timeout) as fd:
            table = self._read(fd)
            index = _find(table, _LENGTH.pack(group_id))
            if index is None:
                index = _find(table + _FREE, _FREE)
                if index is None or index >= MAX_GROUPS:
                    raise RuntimeError(
                        f"the job has {MAX_GROUPS} open groups, which is the limit; close some"
                    )
                self._write(fd, index, _ENTRY.pack(group_id, members))
                os.pwrite(fd, _LENGTH.pack(max(len(table), (index + 1) * _ENTRY.size)), 0)
        return self._offset(index)

    def leave(self, offset: int, timeout: float) -> None:
        index = (offset - self.world_offset) // self._stride - 1
        with self._locked(timeout) as fd:
            group_id, remaining = _ENTRY.unpack(os.pread(fd, _ENTRY.size, _ENTRY.size * (index + 1)))
            if remaining == 1:
                self._job.discard(offset, self._stride)
            self._write(fd, index, _ENTRY.pack(group_id, remaining - 1) if remaining > 1 else _FREE)

    def _offset(self, index: int) -> int:
        return self.world_offset + (index + 1) * self._stride

    @staticmethod
    def _read(fd: int) -> bytes:
        return os.pread(fd, _LENGTH.unpack(os.pread(fd, _LENGTH.size, 0))[0], _ENTRY.size)

    @staticmethod
    def _write(fd: int, index: int, entry: bytes) -> None:
        os.pwrite(fd, entry, _ENTRY.size * (index + 1))

    @contextlib.contextmanager
    def _locked(self, timeout: float) -> Iterator[int]:
        fd = self._job.fileno()
        with self._threads:
            try:
                if not locks.lock_table(fd, time.monotonic() + timeout):
                    raise CollectiveTimeoutError(
                        "timed out: a rank stopped while it was making or closing a group"
                    )
                yield fd
            finally:
                locks.unlock(fd, locks.TABLE)

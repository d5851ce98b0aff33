"""A table that a launcher shares with its ranks: how each rank ended, and whose loss it reported.

It is an anonymous file of the launcher's that the ranks open through /proc, so it cannot leak.
"""

from __future__ import annotations

import os
import signal
import struct
import time

from .._platform import files

_FIELD = struct.Struct("=ii")  # whether it is set, and its value
_ENDED, _BLAMED = 0, 1
_EXIT_STATUS_PATIENCE = 0.2


def describe_exit(returncode: int) -> str:
    """Say how a process ended; `returncode` is negative for a signal, as in `subprocess`."""
    if returncode >= 0:
        return f"exited with status {returncode}"
    try:
        return f"was killed by {signal.Signals(-returncode).name}"
    except ValueError:
        return f"was killed by signal {-returncode}"


class Board:
    def __init__(self, fd: int) -> None:
        self.fd = fd

    @classmethod
    def create(cls) -> Board:
        return cls(files.create("collrt-board"))

    @classmethod
    def open(cls, address: str) -> Board | None:
        """Open a launcher's board, or return None where it is out of reach."""
        fd = files.open_address(address)
        return None if fd is None else cls(fd)

    @property
    def address(self) -> str:
        """The value of COLLRT_BOARD for the ranks."""
        return files.address_of(self.fd)

    def close(self) -> None:
        os.close(self.fd)

    def record_exit(self, rank: int, returncode: int) -> None:
        self._write(rank, _ENDED, returncode)

    def returncode(self, rank: int) -> int | None:
        return self._read(rank, _ENDED)

    def record_blame(self, rank: int, lost_rank: int) -> None:
        """Note that `rank` failed only because `lost_rank` went first."""
        self._write(rank, _BLAMED, lost_rank)

    def blame(self, rank: int, lost_rank: int, died: bool) -> int | None:
        """Record the blame. Returns the lost rank's exit status, which lags a moment behind a death."""
        self.record_blame(rank, lost_rank)
        deadline = time.monotonic() + (_EXIT_STATUS_PATIENCE if died else 0)
        while (returncode := self.returncode(lost_rank)) is None and time.monotonic() < deadline:
            time.sleep(0.002)
        return returncode

    def blamed_by(self, rank: int) -> int | None:
        return self._read(rank, _BLAMED)

    def _write(self, rank: int, field: int, value: int) -> None:
        offset = (2 * rank + field) * _FIELD.size
        # The value lands before its flag, so a reader never sees half a record.
        os.pwrite(self.fd, _FIELD.pack(0, value), offset)
        os.pwrite(self.fd, b"\x01", offset)

    def _read(self, rank: int, field: int) -> int | None:
        offset = (2 * rank + field) * _FIELD.size
        if os.pread(self.fd, 1, offset) != b"\x01":
            return None
        return int(_FIELD.unpack(os.pread(self.fd, _FIELD.size, offset))[1])

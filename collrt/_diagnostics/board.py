"""The launcher's side of the status board: how each rank ended, and whose loss it reported.

It is an anonymous file that the ranks open through /proc, so it cannot leak; see native/api/board.h.
"""

from __future__ import annotations

import os

from .. import _system
from .wording import describe_exit

__all__ = ["Board", "describe_exit"]


class Board:
    def __init__(self, fd: int) -> None:
        self.fd = fd

    @classmethod
    def create(cls) -> Board:
        return cls(_system.create_file("collrt-board"))

    @classmethod
    def open(cls, address: str) -> Board | None:
        """Open a launcher's board, or return None where it is out of reach."""
        fd = _system.open_address(address, os.O_RDWR)
        return None if fd is None else cls(fd)

    @property
    def address(self) -> str:
        """The value of COLLRT_BOARD for the ranks."""
        return _system.file_address(self.fd)

    def close(self) -> None:
        os.close(self.fd)

    def record_exit(self, rank: int, returncode: int) -> None:
        _system.board_write(self.fd, rank, _system.BOARD_RETURNCODE, returncode)

    def returncode(self, rank: int) -> int | None:
        return _system.board_read(self.fd, rank, _system.BOARD_RETURNCODE)

    def record_blame(self, rank: int, lost_rank: int) -> None:
        """Note that `rank` failed only because `lost_rank` went first."""
        _system.board_write(self.fd, rank, _system.BOARD_BLAMED, lost_rank)

    def blamed_by(self, rank: int) -> int | None:
        """A rank that has aborted the job is blamed by all ranks, itself included."""
        return _system.board_read(self.fd, rank, _system.BOARD_BLAMED)

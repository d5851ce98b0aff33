"""The launcher's side of the status board: how each rank ended, and whose loss it reported.

It is an anonymous file that the ranks open through /proc, so it cannot leak; see native/api/board.h.
"""

import os

from .. import _system


class Board:
    def __init__(self) -> None:
        self.fd = _system.create_file("collrt-board")

    @property
    def address(self) -> str:
        """The value of COLLRT_BOARD for the ranks."""
        return _system.file_address(self.fd)

    def close(self) -> None:
        os.close(self.fd)

    def record_exit(self, rank: int, returncode: int) -> None:
        _system.board_write(self.fd, rank, _system.BOARD_RETURNCODE, returncode)

    def blamed_by(self, rank: int) -> int | None:
        """A rank that has aborted the job is blamed by all ranks, itself included."""
        return _system.board_read(self.fd, rank, _system.BOARD_BLAMED)

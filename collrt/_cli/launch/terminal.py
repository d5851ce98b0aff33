"""Pseudo-terminals for the ranks' output, so that they draw colours and progress bars."""

from __future__ import annotations

import contextlib
import fcntl
import os
import termios

_OUTPUT_FLAGS = 1  # in the list of tcgetattr
_WINSIZE_BYTES = 8


def copy_size(source: int, target: int) -> None:
    with contextlib.suppress(OSError):  # the terminal has hung up
        fcntl.ioctl(
            target, termios.TIOCSWINSZ, fcntl.ioctl(source, termios.TIOCGWINSZ, bytes(_WINSIZE_BYTES))
        )


def open_like(real: int) -> tuple[int, int]:
    """The reading and the writing end of a terminal of the same size, which passes bytes unchanged."""
    reader, writer = os.openpty()
    modes = termios.tcgetattr(writer)
    modes[_OUTPUT_FLAGS] &= ~termios.OPOST
    termios.tcsetattr(writer, termios.TCSANOW, modes)
    copy_size(real, writer)
    return reader, writer

"""Pseudo-terminals for the ranks' output, so that they draw colours and progress bars."""

import contextlib
import fcntl
import os
import termios

_OUTPUT_FLAGS = 1  # in the list of tcgetattr
_ADDS_RETURNS = termios.OPOST | termios.ONLCR
_WINSIZE_BYTES = 8


def copy_size(source: int, target: int) -> None:
    with contextlib.suppress(OSError):  # the terminal has hung up
        size = fcntl.ioctl(source, termios.TIOCGWINSZ, bytes(_WINSIZE_BYTES))
        fcntl.ioctl(target, termios.TIOCSWINSZ, size)


def with_line_ends(fd: int, text: bytes) -> bytes:
    """Add the carriage returns that the terminal leaves out while a line editor, such as pdb's, has it."""
    with contextlib.suppress(termios.error):  # the terminal has hung up
        if termios.tcgetattr(fd)[_OUTPUT_FLAGS] & _ADDS_RETURNS != _ADDS_RETURNS:
            return text.replace(b"\n", b"\r\n")
    return text


def open_like(real: int) -> tuple[int, int]:
    """The reading and the writing end of a terminal of the same size, which passes bytes unchanged."""
    reader, writer = os.openpty()
    modes = termios.tcgetattr(writer)
    modes[_OUTPUT_FLAGS] &= ~termios.OPOST
    termios.tcsetattr(writer, termios.TCSANOW, modes)
    copy_size(real, writer)
    return reader, writer

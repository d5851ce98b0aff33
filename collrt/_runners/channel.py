"""Messages between a caller and its rank. Each is one datagram, so no signal can leave half of one behind.

A large message is an anonymous file, whose descriptor is sent. It is written once however many ranks get it.
"""

import marshal
import os
import socket
from typing import Any, NamedTuple

import numpy as np

from .. import _native, _system

INLINE_BYTES = 1 << 15
_TRUNCATED = int(socket.MSG_CTRUNC)
_ALIGNMENT = 64
_MAPPED_BYTES = 1 << 22


class Parcel(NamedTuple):
    """A pickle to send: its stream in pieces, and the buffers that it has left out."""

    stream: list[Any]
    buffers: list[Any]


class Message:
    """A note of builtin values, and parcels. It holds a descriptor until the end of its `with`."""

    def __init__(self, note: Any, *parcels: Parcel) -> None:
        self._files: list[int] = []
        if not any(buffers or sum(map(len, stream)) > INLINE_BYTES for stream, buffers in parcels):
            self._data = marshal.dumps((note, [[b"".join(stream)] for stream, _ in parcels]))
            if len(self._data) <= INLINE_BYTES:
                return
        end, pieces, spans = 0, [], []
        for stream, buffers in parcels:
            spans.append(parts := list[tuple[int, int]]())
            for part in stream, *([buffer] for buffer in buffers):
                start = end = end + -end % _ALIGNMENT
                for piece in part:
                    pieces.append((end, piece))
                    end += len(piece)
                parts.append((start, end))
        index = marshal.dumps((note, spans))
        self._data, self._files = marshal.dumps(end), [_system.create_file("collrt-message")]
        try:
            memory = _native.map_new(self._files[0], end + len(index))
            for start, piece in *pieces, (end, index):
                memory[start : start + len(piece)] = np.frombuffer(piece, np.uint8)
        except BaseException:
            self.__exit__()
            raise

    def send(self, end: socket.socket, flags: int = 0) -> None:
        socket.send_fds(end, [self._data], self._files) if self._files else end.send(self._data, flags)

    def __enter__(self) -> "Message":
        return self

    def __exit__(self, *_: object) -> None:
        while self._files:
            os.close(self._files.pop())


def pair() -> tuple[socket.socket, socket.socket]:
    return socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def receive(end: socket.socket) -> tuple[Any, list[list[Any]]]:
    """The note, and for each parcel its stream followed by its buffers. EOFError if the sender is gone."""
    if end.gettimeout() is not None:  # from socket.setdefaulttimeout
        end.settimeout(None)
    try:
        data, files, flags, _ = socket.recv_fds(end, INLINE_BYTES, 1)
    except ConnectionError:
        raise EOFError from None
    if flags & _TRUNCATED:
        raise OSError("a large message is lost, because this process has too many open files")
    if not files:
        return marshal.loads(data)  # type: ignore[no-any-return]
    try:
        memory = _native.map_private(files[0], os.fstat(files[0]).st_size)
    finally:
        os.close(files[0])
    note, spans = marshal.loads(memory[marshal.loads(data) :].data)
    # A view keeps the whole file, so lesser buffers are copied.
    least = max(_MAPPED_BYTES, len(memory) // 8)
    parcels = [[memory[start:stop] for start, stop in parts] for parts in spans]
    return note, [[own, *(x if len(x) >= least else x.copy() for x in rest)] for own, *rest in parcels]

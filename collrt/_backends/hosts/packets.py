"""The short messages by which ranks announce data, accept it, and report faults and departures."""

from __future__ import annotations

import struct
from typing import NamedTuple

from .link import Bytes

# The first three carry or announce data: of a collective, of a message, and of one that describes a dtype.
PIECE, MESSAGE, SIDE_MESSAGE, CTS, REJECT, CREDIT, FAULT, CLOSED, GOODBYE = range(9)
OUT_OF_CREDIT = 1  # the signature of a message whose blocked sender had to keep its data
INLINE_BYTES = 64 << 10  # data up to this size travels in its packet
_TEXT_BYTES = 3 << 10
_HEAD = struct.Struct("<BQqQQQQHI")


class Packet(NamedTuple):
    kind: int
    group: int = 0
    key: int = 0  # a message's tag, or the number of a collective
    rendezvous: int = 0  # names data that stays with the sender until it gets a CTS
    signature: int = 0  # of the sender's call; for a fault, the kind of error
    nbytes: int = 0
    form: int = 0  # see cr_piece in native/shm/layout.h
    text: str = ""  # the sender's call or the fault, in words
    data: bytes = b""

    def encode(self, data: Bytes | None = None) -> bytearray:
        text = self.text.encode()[:_TEXT_BYTES]
        encoded = bytearray(_HEAD.pack(*self[:7], len(text), 0 if data is None else data.size) + text)
        if data is not None:
            encoded += data.data
        return encoded

    @classmethod
    def decode(cls, encoded: memoryview) -> Packet:
        *numbers, text_bytes, data_bytes = _HEAD.unpack_from(encoded)
        data_at = _HEAD.size + text_bytes
        text = str(encoded[_HEAD.size : data_at], errors="replace")
        return cls._make([*numbers, text, bytes(encoded[data_at : data_at + data_bytes])])

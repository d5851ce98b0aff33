"""What collrt needs from an engine that moves bytes between hosts."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import numpy.typing as npt

Bytes = npt.NDArray[np.uint8]
Done = Callable[[bool], None]  # called on a thread of the link's, with whether the bytes got through

MAX_PACKET_BYTES = 68 << 10
INLINE_BYTES = 64 << 10  # data up to this size travels in its packet


class Listener(Protocol):
    def receive_packet(self, peer: int, packet: memoryview) -> bool:
        """Take a packet, which is valid only during the call. Returns whether the peer may send more."""

    def connection_lost(self, peer: int) -> None:
        """The connection has ended. An engine that cannot tell never calls this."""


class Carrier(Protocol):
    """Moves blocks. The k-th send to a peer meets that peer's k-th receive, which has already begun."""

    def send(self, peer: int, block: Bytes, done: Done) -> None: ...

    def receive(self, peer: int, block: Bytes, done: Done) -> None: ...


class Link(Carrier, Protocol):
    """Also moves packets, which need no receive and keep their order. Only `close` waits."""

    def listen(self, listener: Listener) -> None: ...

    def send_packet(self, peer: int, packet: bytearray, done: Done) -> None: ...

    def close(self, abort: bool) -> None:
        """With `abort`, this process's exit must not wait for the other ranks."""

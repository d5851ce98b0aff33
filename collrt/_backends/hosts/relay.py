"""Carries the core's parcels over the link. The protocol is in native/api/relay.h."""

import functools
from typing import Any

from ... import _native
from ..._platform.locks import Condition
from .link import Bytes, Carrier, Link

UNEXPECTED_BYTES = 256 << 20  # that a rank holds at most
MAX_BLOCK_BYTES = 16 << 20
_PACKET, _SEND = 0, 1  # see cr_parcel_kind
_PATIENCE = 2.0  # seconds, with a link on which nothing moves


class Relay:
    def __init__(self, link: Link, rank: int, size: int, shortcuts: dict[int, Carrier]) -> None:
        """`shortcuts` carry the blocks of some peers in place of the link."""
        self.core = _native.Relay(rank, size, UNEXPECTED_BYTES, MAX_BLOCK_BYTES)
        self._link, self._shortcuts = link, shortcuts
        self._changed = Condition()  # it also keeps the parcels in order
        self._present = set(range(size)) - {rank}
        self._unsent: set[int] = set()  # the packets that the link still has, by id
        self._landing: set[int] = set()  # the same for blocks that it writes to
        link.listen(self)

    def flush(self) -> None:
        with self._changed:
            for kind, peer, message, data in self.core:
                try:
                    self._carry(kind, peer, message, data)
                except BaseException:  # such as Ctrl-C, which leaves open whether the link has it
                    if kind == _PACKET:
                        self._carry(kind, peer, message, data)
                    else:
                        self.core.lose(peer)
                    raise

    def _carry(self, kind: int, peer: int, message: int, data: Any) -> None:
        if kind == _PACKET:
            self._unsent.add(id(data))
            self._link.send_packet(peer, data, functools.partial(self._packet_left, data))
        else:
            carrier = self._shortcuts.get(peer, self._link)
            done = functools.partial(self._block_moved, kind, peer, message, data)
            if kind != _SEND:
                self._landing.add(id(data))
            (carrier.send if kind == _SEND else carrier.receive)(peer, data, done)

    def _packet_left(self, packet: bytearray, arrived: bool) -> None:
        """If it has not arrived, the connection ends, or the peer misses it in the count."""
        with self._changed:
            self._unsent.discard(id(packet))
            self._changed.notify_all()

    def _block_moved(self, kind: int, peer: int, message: int, block: Bytes, arrived: bool) -> None:
        with self._changed:
            self._landing.discard(id(block))
            self.core.moved(kind, peer, message, block.size, arrived)
            self.flush()
            self._changed.notify_all()

    def await_blocks(self) -> None:
        """A link cannot take a receive back, so a failed call's arrays are only free once this returns."""
        with self._changed:
            awaited = self._landing.copy()
            while awaited and self._changed.wait_for(lambda: awaited - self._landing, _PATIENCE):
                awaited.intersection_update(self._landing)

    def receive_packet(self, peer: int, packet: memoryview) -> bool:
        more = self.core.receive(peer, packet)
        self.flush()
        if not more:
            self.connection_lost(peer)
        return more

    def connection_lost(self, peer: int) -> None:
        self.core.lose(peer)
        with self._changed:
            self.flush()
            self._present.discard(peer)
            self._changed.notify_all()

    def close(self, failing: bool) -> None:
        """The peers' threads answer, whatever their programs are doing."""
        self.core.say_goodbye()
        with self._changed:
            self.flush()
            answered = self._changed.wait_for(lambda: not (self._present or self._unsent), _PATIENCE)
        self._link.close(abort=failing or (self.core.has_timed_out() and not answered))
        self.core.close()

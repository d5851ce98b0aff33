"""A rank's traffic with all other ranks, for all its groups.

Small data is eager: it travels in its packet. Larger data is a rendezvous: it moves once the receiver has
checked the packet, started its receive and answered with a CTS. So whatever is on the link can finish without
either program's help, no transfer holds up another for good, and no engine sees sizes that disagree.

Eager messages use up their sender's credit until they are received. Without credit they are a rendezvous too.
"""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from .link import MAX_BLOCK_BYTES, Bytes, Carrier, Link
from .packets import CREDIT, CTS, GOODBYE, INLINE_BYTES, MESSAGE, OUT_OF_CREDIT, REJECT, Packet

UNEXPECTED_BYTES = 256 << 20  # that a rank holds at most; each sender has an equal share
_MESSAGE_OVERHEAD_BYTES = 1 << 10
_GOODBYE_SECONDS = 2.0
DEPARTURES = {
    "died": "died",
    "lost": "died or cannot be reached",
    "left": "has left the job",
    "closed": "has closed the group or is exiting",
}


@dataclass(eq=False)
class Transfer:
    """One buffer on its way to or from a peer."""

    peer: int | None  # a world rank; None until a receive from any rank has been matched
    buffer: Bytes
    packet: Packet  # what this side sends or expects
    on_end: Callable[[], None] | None = None
    any_tag: bool = False
    is_probe: bool = False
    accept: Callable[[int, Packet], Bytes | None] | None = (
        None  # gives a message's buffer, unless it does not fit
    )
    moving: int = 0  # blocks on the link
    ended: bool = False
    refusal: str = ""  # what became of the peer, if that stopped the transfer


class Endpoint:
    """`changed` guards this, the channels and the groups' queues."""

    def __init__(self, link: Link, rank: int, size: int, shortcuts: dict[int, Carrier]) -> None:
        self.rank = rank
        self.changed = threading.Condition()
        self.departed: dict[int, str] = {}  # what became of each rank that is gone
        self.moved_at = [0.0] * size  # when data last moved to or from each rank
        self.deliver: Callable[[int, Packet], None] = lambda peer, packet: None
        self._link, self._size, self._shortcuts = link, size, shortcuts
        self._requests: dict[int, Transfer] = {}
        self._ids = itertools.count(1)
        self._said_goodbye: set[int] = set()  # ranks that have had this rank's last packet
        self._unsent = 0
        self._share = UNEXPECTED_BYTES // size
        self._credit = [self._share] * size  # with each receiver
        self._owed = [0] * size  # to each sender

    def send_packet(self, peer: int, packet: Packet, inline: Transfer | None = None) -> None:
        encoded = packet.encode(inline.buffer if inline else None)

        def done(arrived: bool) -> None:
            with self.changed:
                self._unsent -= 1
                if inline:
                    self._block_moved(inline, arrived)
                elif not self._unsent and self._said_goodbye:
                    self.changed.notify_all()

        if peer in self._said_goodbye or peer in self.departed:
            if inline:
                inline.refusal = self.departed.get(peer, DEPARTURES["left"])
            return
        self._unsent += 1
        if inline:
            inline.moving = 1
        if peer == self.rank:
            self.receive_packet(peer, memoryview(encoded))
            done(True)
        else:
            self._link.send_packet(peer, encoded, done)

    def send(self, transfer: Transfer, blocking: bool = False) -> None:
        peer, packet = transfer.peer, transfer.packet
        assert peer is not None
        cost = packet.nbytes + _MESSAGE_OVERHEAD_BYTES if packet.kind == MESSAGE else 0
        is_small = transfer.buffer.size <= INLINE_BYTES
        if is_small and cost <= self._credit[peer]:
            self._credit[peer] -= cost
            self.send_packet(peer, packet, transfer)
            return
        if is_small and blocking:
            packet = packet._replace(signature=OUT_OF_CREDIT)
        rendezvous = next(self._ids)
        self._requests[rendezvous] = transfer
        self.send_packet(peer, packet._replace(rendezvous=rendezvous))

    def _return_credit(self, peer: int, packet: Packet) -> None:
        if packet.kind == MESSAGE:
            self._owed[peer] += packet.nbytes + _MESSAGE_OVERHEAD_BYTES
            if self._owed[peer] >= self._share // 4:
                owed, self._owed[peer] = self._owed[peer], 0
                self.send_packet(peer, Packet(CREDIT, nbytes=owed))

    def receive(self, transfer: Transfer, peer: int, packet: Packet) -> None:
        """Take the data that `packet` holds or announces."""
        transfer.peer = peer
        if packet.rendezvous:
            try:
                self._move(transfer, sending=False)
                self.send_packet(peer, Packet(CTS, rendezvous=packet.rendezvous))
            except BaseException:  # such as Ctrl-C; later blocks would land in this receive
                self.connection_lost(peer)
                raise
        else:
            self._return_credit(peer, packet)
            transfer.buffer.data[:] = packet.data
            transfer.moving = 1
            self._block_moved(transfer, True)

    def reject(self, peer: int, packet: Packet) -> None:
        if packet.rendezvous:
            self.send_packet(peer, Packet(REJECT, rendezvous=packet.rendezvous))
        else:
            self._return_credit(peer, packet)

    def detach_sends(self, group: int) -> None:
        """Give a broken group's arrays back. Its requests stand, since a peer may have begun to receive one,
        and would take the next block in its place."""
        for request in self._requests.values():
            if request.packet.group == group:
                with contextlib.suppress(MemoryError):
                    request.buffer = request.buffer.copy()

    def _move(self, transfer: Transfer, sending: bool) -> None:
        assert transfer.peer is not None
        carrier = self._shortcuts.get(transfer.peer, self._link)
        starts = range(0, transfer.buffer.size, MAX_BLOCK_BYTES)
        transfer.moving = len(starts) or 1
        if not starts:
            self._block_moved(transfer, True)

        def done(arrived: bool) -> None:
            with self.changed:
                self._block_moved(transfer, arrived)

        for start in starts:
            block = transfer.buffer[start : start + MAX_BLOCK_BYTES]
            (carrier.send if sending else carrier.receive)(transfer.peer, block, done)

    def _block_moved(self, transfer: Transfer, arrived: bool) -> None:
        assert transfer.peer is not None
        transfer.moving -= 1
        self.moved_at[transfer.peer] = time.monotonic()
        if not arrived:
            transfer.refusal = self.departed.get(transfer.peer, DEPARTURES["lost"])
        elif not transfer.moving and not transfer.refusal:
            transfer.ended = True
            on_end, transfer.on_end = transfer.on_end, None
            if on_end:
                on_end()
        self.changed.notify_all()

    def receive_packet(self, peer: int, encoded: memoryview) -> bool:
        packet = Packet.decode(encoded)
        with self.changed:
            if packet.kind == GOODBYE:
                self._say_goodbye(peer)  # the answer lets the peer stop listening
                self._record_departure(peer, DEPARTURES["left"])
            elif packet.kind == CREDIT:
                self._credit[peer] += packet.nbytes
            elif packet.kind not in (CTS, REJECT):
                self.deliver(peer, packet)
            elif request := self._requests.pop(packet.rendezvous, None):
                if packet.kind == CTS:
                    self._move(request, sending=True)
                else:
                    request.refusal = DEPARTURES["closed"]
        return packet.kind != GOODBYE

    def connection_lost(self, peer: int) -> None:
        with self.changed:
            self._record_departure(peer, DEPARTURES["lost"])

    def _record_departure(self, peer: int, departure: str) -> None:
        self.departed.setdefault(peer, departure)
        self._requests = {
            rendezvous: request for rendezvous, request in self._requests.items() if request.peer != peer
        }
        self.changed.notify_all()

    def _say_goodbye(self, peer: int) -> None:
        self.send_packet(peer, Packet(GOODBYE))
        self._said_goodbye.add(peer)

    def close(self, failing: bool, stalled: bool) -> None:
        """The peers' threads answer, whatever their programs are doing."""
        with self.changed:
            for peer in set(range(self._size)) - {self.rank}:
                self._say_goodbye(peer)
            answered = self.changed.wait_for(
                lambda: len(self.departed) == self._size - 1 and not self._unsent, _GOODBYE_SECONDS
            )
        self._link.close(abort=failing or (stalled and not answered))

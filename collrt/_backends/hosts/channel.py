"""One group's traffic: matching what arrives with what is expected, and the fault that ends it.

Call the methods with `endpoint.changed` held.
"""

from __future__ import annotations

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ... import _native
from ..._diagnostics.errors import CollectiveError, CollectiveTimeoutError, MismatchError, PeerLostError
from .endpoint import DEPARTURES, Endpoint, Transfer
from .packets import CLOSED, FAULT, MESSAGE, PIECE, Packet

TICK = 0.05  # how often a waiting thread looks for trouble
# A rank often goes because of a fault, and the word of that says more than its absence.
GRACE = 0.25
_ERRORS = (CollectiveError, MismatchError, PeerLostError, CollectiveTimeoutError)


class Fault(NamedTuple):
    number: int  # the first collective that it spoils; ranks that lag behind still finish the earlier ones
    error: type[CollectiveError]
    message: str


def disagreement(rank: int, own: Packet, peer: int, other: Packet) -> str | None:
    """What is wrong if `rank` expects `own` and `peer` sends `other`."""
    if (own.signature, own.nbytes, own.form) == (other.signature, other.nbytes, other.form):
        return None
    return _native.describe_mismatch(
        own.signature != other.signature,
        own.key if own.kind == PIECE else 0,
        (rank, own.text, own.nbytes, own.form),
        (peer, other.text, other.nbytes, other.form),
    )


def subject(packet: Packet) -> str:
    return f"call {packet.key}, {packet.text}," if packet.kind == PIECE else packet.text


class Channel:
    """It exists from the group's first packet, which may come before this rank has made the group."""

    def __init__(self, endpoint: Endpoint, group: int) -> None:
        self.endpoint, self.group = endpoint, group
        self.members: Sequence[int] = ()
        self.finished = 0  # collectives
        self.fault: Fault | None = None
        self.on_break: Callable[[], None] = lambda: None
        self.closed_after: dict[int, int] = {}  # how many collectives each rank that has closed it made
        self.released = False  # this rank is done with the group
        self._told = False
        self._arrived: dict[tuple[int, int], deque[tuple[int, Packet]]] = defaultdict(deque)
        self._expected: dict[tuple[int, int], deque[Transfer]] = defaultdict(deque)
        self._loss_seen_at: float | None = None

    @property
    def broken(self) -> bool:
        return self.fault is not None and self.fault.number <= self.finished + 1

    def fail(self, error: type[CollectiveError], message: str) -> None:
        """Break the group, here and for every member."""
        if not self.broken:
            self._record(Fault(self.finished + 1, error, message))
            self._announce_fault()

    def _record(self, fault: Fault) -> None:
        if not self.broken and (self.fault is None or fault.number < self.fault.number):
            self.fault = fault
            self._break_if_due()

    def count_finished(self) -> None:
        if not self.broken:
            self.finished += 1
            self._break_if_due()

    def _break_if_due(self) -> None:
        if self.broken:
            self._expected.clear()
            self._reject_arrived((PIECE, MESSAGE))
            self.endpoint.detach_sends(self.group)
            self.on_break()
            self.endpoint.changed.notify_all()

    def _announce_fault(self) -> None:
        if self.fault and not self._told:
            self._told = True
            number, error, message = self.fault
            self._send_to_members(
                Packet(FAULT, self.group, number, signature=_ERRORS.index(error), text=message)
            )

    def _send_to_members(self, packet: Packet) -> None:
        for member in self.members:
            if member != self.endpoint.rank:
                self.endpoint.send_packet(member, packet)

    def retire(self, issued: int) -> None:
        """Tell the members that this rank will start nothing more."""
        if self.endpoint.rank in self.closed_after:
            return
        self.closed_after[self.endpoint.rank] = issued
        self._announce_fault()
        self._send_to_members(Packet(CLOSED, self.group, issued))
        self._reject_arrived((MESSAGE,))

    def _reject_arrived(self, kinds: tuple[int, ...]) -> None:
        for key in [key for key in self._arrived if key[0] in kinds]:
            for peer, packet in self._arrived.pop(key):
                self.endpoint.reject(peer, packet)

    def deliver(self, peer: int, packet: Packet) -> None:
        key = packet.kind, packet.key
        if packet.kind == FAULT:
            self._record(Fault(packet.key, _ERRORS[packet.signature], packet.text))
        elif packet.kind == CLOSED:
            self.closed_after[peer] = packet.key
        elif transfer := next((t for t in self._expected.get(key, ()) if t.peer in (peer, None)), None):
            self._expected[key].remove(transfer)
            if not self._expected[key]:
                del self._expected[key]
            self._match(transfer, peer, packet)
        elif self.broken or (packet.kind == MESSAGE and self.endpoint.rank in self.closed_after):
            self.endpoint.reject(peer, packet)
        else:
            self._arrived[key].append((peer, packet))

    def expect(self, transfer: Transfer) -> None:
        key = transfer.packet.kind, transfer.packet.key
        arrival = next((a for a in self._arrived.get(key, ()) if transfer.peer in (a[0], None)), None)
        if arrival is None:
            self._expected[key].append(transfer)
            return
        self._arrived[key].remove(arrival)
        if not self._arrived[key]:
            del self._arrived[key]
        self._match(transfer, *arrival)

    def _match(self, transfer: Transfer, peer: int, packet: Packet) -> None:
        if problem := disagreement(self.endpoint.rank, transfer.packet, peer, packet):
            self.fail(MismatchError, problem)
            self.endpoint.reject(peer, packet)
        else:
            self.endpoint.receive(transfer, peer, packet)

    def check_members(self, call: Packet, gone_before: Iterable[int]) -> None:
        """Fail a collective that some member will never make. One that went later may have done its part."""
        closed = [member for member, issued in self.closed_after.items() if issued < call.key]
        if lost := closed or [rank for rank in gone_before if rank in self.members]:
            self._report_loss(call, lost[0], self.endpoint.departed.get(lost[0], DEPARTURES["closed"]))

    def check(self, transfer: Transfer) -> None:
        """Fail if the transfer's peer can no longer do its part."""
        peers = [transfer.peer] if transfer.peer is not None else set(self.members) - {self.endpoint.rank}
        departures = {peer: self._departure_of(transfer, peer) for peer in peers}
        if departures and all(departures.values()):
            self._report_loss(transfer.packet, *min(departures.items()))

    def _departure_of(self, transfer: Transfer, peer: int) -> str:
        if transfer.refusal or transfer.moving or transfer.ended:
            return transfer.refusal
        key = transfer.packet.kind, transfer.packet.key
        unsent = key[0] == MESSAGE and peer in self.closed_after and transfer in self._expected.get(key, ())
        return self.endpoint.departed.get(peer, DEPARTURES["closed"] if unsent else "")

    def _report_loss(self, call: Packet, peer: int, departure: str) -> None:
        now = time.monotonic()
        self._loss_seen_at = self._loss_seen_at or now
        if now - self._loss_seen_at >= GRACE:
            self.fail(PeerLostError, f"{subject(call)} needs rank {peer}, which {departure}")

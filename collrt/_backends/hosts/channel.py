"""One group's traffic: matching what arrives with what is expected, and the fault that ends it.

Call the methods with `endpoint.changed` held.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ... import _native
from ..._diagnostics.errors import CollectiveError, CollectiveTimeoutError, MismatchError, PeerLostError
from .endpoint import DEPARTURES, Endpoint, Transfer
from .matching import Matcher
from .packets import CLOSED, FAULT, MESSAGE, OUT_OF_CREDIT, PIECE, SIDE_MESSAGE, Packet

TICK = 0.05  # how often a waiting thread looks for trouble
# A rank often goes because of a fault, and the report of that says more than its absence.
GRACE = 0.25
_ERRORS = (CollectiveError, MismatchError, PeerLostError, CollectiveTimeoutError)


class Fault(NamedTuple):
    number: int  # the first collective that it spoils; ranks that lag behind still finish the earlier ones
    error: type[CollectiveError]
    message: str


class Loss(NamedTuple):
    peer: int
    departure: str

    @property
    def is_death(self) -> bool:
        return self.departure == DEPARTURES["lost"]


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
        self.matcher = Matcher()
        self.stalled_senders: set[int] = set()  # blocked in a send for lack of credit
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
            self.matcher.unpost_all()
            self._reject_arrived((PIECE, MESSAGE, SIDE_MESSAGE))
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
        self._reject_arrived((MESSAGE, SIDE_MESSAGE))

    def _reject_arrived(self, kinds: tuple[int, ...]) -> None:
        for peer, packet in self.matcher.take_arrivals(kinds):
            self.endpoint.reject(peer, packet)

    def deliver(self, peer: int, packet: Packet) -> None:
        if packet.kind == FAULT:
            self._record(Fault(packet.key, _ERRORS[packet.signature], packet.text))
            return
        if packet.kind == CLOSED:
            self.closed_after[peer] = packet.key
            return
        while transfer := self.matcher.take_receive(peer, packet):
            self._match(transfer, peer, packet)
            if not transfer.is_probe:
                return
        if self.broken or (packet.kind != PIECE and self.endpoint.rank in self.closed_after):
            self.endpoint.reject(peer, packet)
            return
        self.matcher.keep(peer, packet)
        if packet.kind == MESSAGE and packet.signature == OUT_OF_CREDIT:
            self.stalled_senders.add(peer)

    def expect(self, transfer: Transfer) -> None:
        if arrival := self.matcher.find_arrival(transfer):
            self._match(transfer, *arrival)
        else:
            self.matcher.post(transfer)

    def _match(self, transfer: Transfer, peer: int, packet: Packet) -> None:
        if packet.kind == MESSAGE and packet.signature == OUT_OF_CREDIT and not transfer.is_probe:
            self.stalled_senders.discard(peer)
        try:
            buffer = transfer.accept(peer, packet) if transfer.accept else None
        except MemoryError as error:
            self.fail(CollectiveError, f"{transfer.packet.text} failed on rank {self.endpoint.rank}: {error}")
            self.endpoint.reject(peer, packet)
            return
        sent = packet._replace(signature=0) if transfer.accept else packet
        if buffer is None and (problem := disagreement(self.endpoint.rank, transfer.packet, peer, sent)):
            self.fail(MismatchError, problem)
            self.endpoint.reject(peer, packet)
        elif transfer.is_probe and transfer.on_end:
            transfer.on_end()
        else:
            transfer.buffer = transfer.buffer if buffer is None else buffer
            self.endpoint.receive(transfer, peer, packet)

    def check_members(self, call: Packet, gone_before: Iterable[int]) -> None:
        """Fail a collective that some member will never make. One that went later may have done its part."""
        closed = [member for member, issued in self.closed_after.items() if issued < call.key]
        if lost := closed or [rank for rank in gone_before if rank in self.members]:
            self.report_loss(call, lost[0], self.endpoint.departed.get(lost[0], DEPARTURES["closed"]))

    def loss_of(self, transfer: Transfer) -> Loss | None:
        """Why the transfer's peer can no longer do its part. Of any senders, one death counts."""
        peers = [transfer.peer] if transfer.peer is not None else set(self.members) - {self.endpoint.rank}
        losses = [Loss(peer, how) for peer in sorted(peers) if (how := self._departure_of(transfer, peer))]
        deaths = [loss for loss in losses if loss.is_death]
        return deaths[0] if deaths else losses[0] if losses and len(losses) == len(peers) else None

    def check(self, transfer: Transfer) -> None:
        if loss := self.loss_of(transfer):
            self.report_loss(transfer.packet, *loss)

    def _departure_of(self, transfer: Transfer, peer: int) -> str:
        if transfer.refusal or transfer.moving or transfer.ended:
            return transfer.refusal
        unsent = (
            transfer.packet.kind != PIECE and peer in self.closed_after and self.matcher.is_posted(transfer)
        )
        return self.endpoint.departed.get(peer, DEPARTURES["closed"] if unsent else "")

    def report_loss(self, call: Packet, peer: int, departure: str) -> None:
        now = time.monotonic()
        self._loss_seen_at = self._loss_seen_at or now
        if now - self._loss_seen_at >= GRACE:
            self.fail(PeerLostError, f"{subject(call)} needs rank {peer}, which {departure}")

"""A rank's traffic with all other ranks, for all its groups.

Small data travels in a note. Larger data is announced in one, and moves only once the receiver has checked
the announcement, started its receive and accepted. So whatever is on the link can finish without either
program's help, no transfer holds up another for good, and no engine sees sizes that disagree.
"""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from .link import MAX_BLOCK_BYTES, Bytes, Carrier, Link
from .notes import ACCEPT, DECLINE, GOODBYE, INLINE_BYTES, Note

_GOODBYE_PATIENCE = 2.0
FATES = {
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
    note: Note  # what this side sends or expects
    on_end: Callable[[], None] | None = None
    moving: int = 0  # blocks on the link
    ended: bool = False
    refusal: str = ""  # what became of the peer, if that stopped the transfer


class Post:
    """`changed` guards this, the mailboxes and the groups' queues."""

    def __init__(self, link: Link, rank: int, size: int, shortcuts: dict[int, Carrier]) -> None:
        self.rank = rank
        self.changed = threading.Condition()
        self.departed: dict[int, str] = {}  # what became of each rank that is gone
        self.heard_at = [0.0] * size  # when data last moved to or from each rank
        self.deliver: Callable[[int, Note], None] = lambda peer, note: None
        self._link, self._size, self._shortcuts = link, size, shortcuts
        self._offers: dict[int, Transfer] = {}
        self._tickets = itertools.count(1)
        self._dismissed: set[int] = set()  # ranks that have had this rank's last note
        self._unsent = 0

    def tell(self, peer: int, note: Note, inline: Transfer | None = None) -> None:
        encoded = note.encode(inline.buffer if inline else None)

        def done(arrived: bool) -> None:
            with self.changed:
                self._unsent -= 1
                if inline:
                    self._block_moved(inline, arrived)
                elif not self._unsent and self._dismissed:
                    self.changed.notify_all()

        if peer in self._dismissed or peer in self.departed:
            if inline:
                inline.refusal = self.departed.get(peer, FATES["left"])
            return
        self._unsent += 1
        if inline:
            inline.moving = 1
        if peer == self.rank:
            self.hear(peer, memoryview(encoded))
            done(True)
        else:
            self._link.tell(peer, encoded, done)

    def send(self, transfer: Transfer) -> None:
        assert transfer.peer is not None
        if transfer.buffer.size <= INLINE_BYTES:
            self.tell(transfer.peer, transfer.note, transfer)
        else:
            ticket = next(self._tickets)
            self._offers[ticket] = transfer
            self.tell(transfer.peer, transfer.note._replace(ticket=ticket))

    def receive(self, transfer: Transfer, peer: int, note: Note) -> None:
        """Take the data that `note` holds or announces."""
        transfer.peer = peer
        if note.ticket:
            try:
                self._move(transfer, sending=False)
                self.tell(peer, Note(ACCEPT, ticket=note.ticket))
            except BaseException:  # such as Ctrl-C; later blocks would land in this receive
                self.lose(peer)
                raise
        else:
            transfer.buffer.data[:] = note.data
            transfer.moving = 1
            self._block_moved(transfer, True)

    def decline(self, peer: int, note: Note) -> None:
        if note.ticket:
            self.tell(peer, Note(DECLINE, ticket=note.ticket))

    def detach_offers(self, group: int) -> None:
        """Give a broken group's arrays back. Its offers stand, since a peer may have begun to receive one,
        and would take the next block in its place."""
        for offer in self._offers.values():
            if offer.note.group == group:
                with contextlib.suppress(MemoryError):
                    offer.buffer = offer.buffer.copy()

    def _move(self, transfer: Transfer, sending: bool) -> None:
        assert transfer.peer is not None
        carrier = self._shortcuts.get(transfer.peer, self._link)
        starts = range(0, transfer.buffer.size, MAX_BLOCK_BYTES)
        transfer.moving = len(starts)

        def done(arrived: bool) -> None:
            with self.changed:
                self._block_moved(transfer, arrived)

        for start in starts:
            block = transfer.buffer[start : start + MAX_BLOCK_BYTES]
            (carrier.send if sending else carrier.receive)(transfer.peer, block, done)

    def _block_moved(self, transfer: Transfer, arrived: bool) -> None:
        assert transfer.peer is not None
        transfer.moving -= 1
        self.heard_at[transfer.peer] = time.monotonic()
        if not arrived:
            transfer.refusal = self.departed.get(transfer.peer, FATES["lost"])
        elif not transfer.moving and not transfer.refusal:
            transfer.ended = True
            on_end, transfer.on_end = transfer.on_end, None
            if on_end:
                on_end()
        self.changed.notify_all()

    def hear(self, peer: int, encoded: memoryview) -> bool:
        note = Note.decode(encoded)
        with self.changed:
            if note.kind == GOODBYE:
                self._dismiss(peer)  # the answer lets the peer stop listening
                self._record_departure(peer, FATES["left"])
            elif note.kind not in (ACCEPT, DECLINE):
                self.deliver(peer, note)
            elif offer := self._offers.pop(note.ticket, None):
                if note.kind == ACCEPT:
                    self._move(offer, sending=True)
                else:
                    offer.refusal = FATES["closed"]
        return note.kind != GOODBYE

    def lose(self, peer: int) -> None:
        with self.changed:
            self._record_departure(peer, FATES["lost"])

    def _record_departure(self, peer: int, fate: str) -> None:
        self.departed.setdefault(peer, fate)
        self._offers = {ticket: offer for ticket, offer in self._offers.items() if offer.peer != peer}
        self.changed.notify_all()

    def _dismiss(self, peer: int) -> None:
        self.tell(peer, Note(GOODBYE))
        self._dismissed.add(peer)

    def close(self, failing: bool, stalled: bool) -> None:
        """The peers' threads answer, whatever their programs are doing."""
        with self.changed:
            for peer in set(range(self._size)) - {self.rank}:
                self._dismiss(peer)
            answered = self.changed.wait_for(
                lambda: len(self.departed) == self._size - 1 and not self._unsent, _GOODBYE_PATIENCE
            )
        self._link.close(abort=failing or (stalled and not answered))

"""The posted-receive queue and the unexpected-message queue, as in native/p2p/match.c."""

from __future__ import annotations

import itertools
from collections import OrderedDict
from collections.abc import Iterator
from typing import Generic, TypeVar

from .endpoint import Transfer
from .packets import MESSAGE, Packet

Pattern = tuple[int, int | None, int | None]  # a kind of packet, its sender and its key; None matches any
Arrival = tuple[int, Packet]
_Item = TypeVar("_Item")


def _patterns(peer: int, packet: Packet) -> list[Pattern]:
    if packet.kind != MESSAGE:
        return [(packet.kind, peer, packet.key)]
    return [(MESSAGE, source, tag) for source in (peer, None) for tag in (packet.key, None)]


def _pattern_of(receive: Transfer) -> Pattern:
    return receive.packet.kind, receive.peer, None if receive.any_tag else receive.packet.key


class _Queues(Generic[_Item]):
    """A queue of numbered items for each pattern."""

    def __init__(self) -> None:
        self.by_pattern: dict[Pattern, OrderedDict[int, _Item]] = {}

    def add(self, pattern: Pattern, number: int, item: _Item) -> None:
        self.by_pattern.setdefault(pattern, OrderedDict())[number] = item

    def first(self, pattern: Pattern) -> tuple[int, _Item] | None:
        queue = self.by_pattern.get(pattern)
        return next(iter(queue.items())) if queue else None

    def remove(self, pattern: Pattern, number: int) -> None:
        del self.by_pattern[pattern][number]
        if not self.by_pattern[pattern]:
            del self.by_pattern[pattern]


class Matcher:
    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._posted: _Queues[Transfer] = _Queues()
        self._unexpected: _Queues[Arrival] = _Queues()
        self._receives: dict[Transfer, int] = {}
        self._arrivals: dict[int, Arrival] = {}

    def post(self, receive: Transfer) -> None:
        number = self._receives[receive] = next(self._numbers)
        self._posted.add(_pattern_of(receive), number, receive)

    def is_posted(self, receive: Transfer) -> bool:
        return receive in self._receives

    def unpost(self, receive: Transfer) -> None:
        self._posted.remove(_pattern_of(receive), self._receives.pop(receive))

    def unpost_all(self) -> None:
        self._posted.by_pattern.clear()
        self._receives.clear()

    def take_receive(self, peer: int, packet: Packet) -> Transfer | None:
        """The oldest receive that matches."""
        oldest = min(filter(None, map(self._posted.first, _patterns(peer, packet))), default=None)
        if oldest:
            self.unpost(oldest[1])
        return oldest[1] if oldest else None

    def keep(self, peer: int, packet: Packet) -> None:
        number = next(self._numbers)
        arrival = self._arrivals[number] = peer, packet
        for pattern in _patterns(*arrival):
            self._unexpected.add(pattern, number, arrival)

    def find_arrival(self, receive: Transfer) -> Arrival | None:
        """The oldest unexpected packet that matches. It is taken unless the receive is a probe."""
        found = self._unexpected.first(_pattern_of(receive))
        if found and not receive.is_probe:
            self._remove(found[0])
        return found[1] if found else None

    def _remove(self, number: int) -> Arrival:
        arrival = self._arrivals.pop(number)
        for pattern in _patterns(*arrival):
            self._unexpected.remove(pattern, number)
        return arrival

    def take_arrivals(self, kinds: tuple[int, ...]) -> list[Arrival]:
        numbers = [number for number, (_, packet) in self._arrivals.items() if packet.kind in kinds]
        return [self._remove(number) for number in numbers]

    def unexpected_messages(self) -> Iterator[Arrival]:
        return (arrival for arrival in self._arrivals.values() if arrival[1].kind == MESSAGE)

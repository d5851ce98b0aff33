"""Reads the calls that ranks logged, and works out who came last to each collective.

A rank appends tab-separated lines to files named `<world rank>.<anything>`:

    B <CLOCK_MONOTONIC ns> <group id> <key> <description>     a call is issued
    E <CLOCK_MONOTONIC ns> <group id> <key> <ok|failed>       it ends

The key is the group's call number for a collective, and `p<number>` for a send or a receive. A call of
several steps has one B line, and an E line for each step.
"""

from __future__ import annotations

import errno
import heapq
import os
from array import array
from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import NamedTuple

_READ_BYTES = 1 << 18
_BLOCK_CALLS = 64
_FIRST, _LAST, _LAST_RANK, _COUNT = _FIELDS = range(4)

Group = tuple[str, int]  # the id, and how often the rank has used that id before
Record = tuple[int, bool, Group, str, str]  # time, whether it begins a call, group, key, text


class Logs:
    """The files of one attempt."""

    def __init__(self, folder: str, interrupted: Callable[[], bool]) -> None:
        self._interrupted = interrupted
        self._paths: dict[int, list[str]] = {}
        for name in sorted(os.listdir(folder)):
            rank, dot, _ = name.partition(".")
            if dot and rank.isdecimal():
                self._paths.setdefault(int(rank), []).append(os.path.join(folder, name))
        self.ranks = sorted(self._paths)

    def records(self, rank: int) -> Iterator[Record]:
        """One rank's records in order of time."""
        uses: dict[str, tuple[Group, str]] = {}  # each id's current group, and its first key
        files = map(self._parse, self._paths[rank])
        for time, begins, name, key, text in heapq.merge(*files, key=itemgetter(0)):
            if not key.isdecimal():
                yield time, begins, (name, 0), key, text
                continue
            group, first_key = uses.get(name) or ((name, -1), key)
            if begins and key == first_key:  # the numbers start over after another `init`
                group = (name, group[1] + 1)
                uses[name] = group, key
            yield time, begins, group, key, text

    def _parse(self, path: str) -> Iterator[tuple[int, bool, str, str, str]]:
        offset, cut = 0, b""
        while True:
            if self._interrupted():
                raise InterruptedError(errno.EINTR, "interrupted")
            with open(path, "rb", 0) as file:  # not kept open, since a rank may have any number of files
                data = os.pread(file.fileno(), _READ_BYTES, offset)
            if not data:
                return  # a line without its newline was cut short by a kill
            offset += len(data)
            whole, _, cut = (cut + data).rpartition(b"\n")
            for line in whole.decode(errors="replace").split("\n"):
                fields = line.split("\t", 4)
                if len(fields) == 5 and fields[0] in ("B", "E") and fields[1].isdecimal():
                    yield int(fields[1]), fields[0] == "B", fields[2], fields[3], fields[4]


class Arrival(NamedTuple):
    first: int
    last: int
    last_rank: int
    arrived: int


class Arrivals:
    """When the ranks issued each collective, in 32 bytes per collective whatever the number of ranks."""

    def __init__(self, logs: Logs) -> None:
        self.earliest: int | None = None
        self.latest = 0
        self._blocks: dict[tuple[Group, int], array[int]] = {}
        self._reached: dict[Group, dict[int, int]] = {}  # each member's highest call number
        for rank in logs.ranks:
            for time, begins, group, key, _ in logs.records(rank):
                if self.earliest is None or time < self.earliest:
                    self.earliest = time
                self.latest = max(self.latest, time)
                if begins and key.isdecimal():
                    self._add(group, int(key), rank, time)

    def of(self, group: Group, call: int) -> Arrival:
        block, at = self._place(group, call)
        return Arrival(*block[at : at + len(_FIELDS)])

    def absent(self, group: Group, call: int, arrived: int) -> list[int]:
        """The ranks that made earlier calls in the group, but never this one."""
        members = self._reached[group]
        return [rank for rank, last in members.items() if last < call] if arrived < len(members) else []

    def _place(self, group: Group, call: int) -> tuple[array[int], int]:
        number, index = divmod(call, _BLOCK_CALLS)
        if (block := self._blocks.get((group, number))) is None:
            block = self._blocks[group, number] = array("q", [0]) * (_BLOCK_CALLS * len(_FIELDS))
        return block, index * len(_FIELDS)

    def _add(self, group: Group, call: int, rank: int, time: int) -> None:
        block, at = self._place(group, call)
        if not block[at + _COUNT] or time < block[at + _FIRST]:
            block[at + _FIRST] = time
        if time >= block[at + _LAST]:
            block[at + _LAST], block[at + _LAST_RANK] = time, rank
        block[at + _COUNT] += 1
        members = self._reached.setdefault(group, {})
        members[rank] = max(call, members.get(rank, call))

"""The steps that collectives across hosts are made of: calls within the host, and pieces between hosts.

A step that fails raises a bare `CollectiveError`. The core has the cause, and words it for the call.
"""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from ... import _native
from ..._diagnostics.errors import CollectiveError
from ..tracking import CallTracker
from .link import INLINE_BYTES, Bytes
from .plan import Plan, Span

NOTHING: Bytes = np.empty(0, np.uint8)
GRACE = 0.25  # those who know best who is absent give up first: its neighbours, the leaders, the rest


class StepGroup(_native.Group):
    """A group for calls that are not the program's."""

    def __init__(self, ranks: tuple[int, ...], rank: int, steps: CallTracker, path: _native.EngineGroup):
        super().__init__(ranks, ranks.index(rank))
        self.ranks, self.size, self.rank, self.path, self.steps = ranks, len(ranks), rank, path, steps
        self._attach(steps, SimpleNamespace(error=CollectiveError), path)


class Hierarchy:
    """A group's members by host. The first member on each host leads it, and speaks for it on the link."""

    def __init__(
        self, ranks: tuple[int, ...], host_of: Sequence[int], local: StepGroup, core: _native.SpanningGroup
    ) -> None:
        by_host: dict[int, list[int]] = {}
        for member, rank in enumerate(ranks):
            by_host.setdefault(host_of[rank], []).append(member)
        self.ranks, self.local, self.member = ranks, local, ranks.index(local.rank)
        self.hosts = list(by_host.values())  # the members on each
        self.leaders = [ranks[members[0]] for members in self.hosts]
        self.host = self.host_of(self.member)
        self.other_hosts = [host for host in range(len(self.hosts)) if host != self.host]
        self.neighbours, self.leader = self.hosts[self.host], self.leaders[self.host]
        self.leads = self.leader == local.rank
        self.timeout = 0.0
        self._core, self._pieces = core, StepGroup(ranks, local.rank, local.steps, core)
        self._header_bytes = len(core.headers([(NOTHING, 0)]))
        self._leaders_agree = False

    def host_of(self, member: int) -> int:
        return next(host for host, members in enumerate(self.hosts) if member in members)

    def begin(self, plan: Plan) -> None:
        """Check that all members on this host make this call."""
        self._leaders_agree = False
        if not self._core.begin(plan.work):
            raise CollectiveError
        if self.local.size > 1:
            nothing = [(NOTHING, 0)] * self.local.size
            self.local.path.set_timeout(self.timeout)
            self.check_neighbours(nothing, nothing)
            self.local.path.set_timeout(self.timeout + 2 * GRACE)

    def within_host(self, call: Callable[..., Any], *args: object) -> None:
        call(*args, group=self.local)

    def check_neighbours(self, sent: list[Span], expected: list[Span]) -> None:
        """Each neighbour must be in this call, and send what is expected of it."""
        headers = np.empty(len(sent) * self._header_bytes, np.uint8)
        self.within_host(_native.all_to_all_single, headers, self._core.headers(sent))
        self._check(self.local.ranks, headers, expected)

    def _check(self, peers: tuple[int, ...], headers: Bytes, expected: list[Span]) -> None:
        if not self._core.check_headers(peers, headers, expected):
            raise CollectiveError

    def start_checked(self, sends: dict[int, Span], receives: dict[int, Span]) -> list[Any]:
        """Start pieces to and from these world ranks. Each has a header, which a short one travels with."""
        works, headers, start = [], [], self._header_bytes
        for peer, (data, form) in sends.items():
            header = self._core.headers([(data, form)])
            parts = (header + data.data,) if data.size <= INLINE_BYTES else (header, data)
            works += [_native.isend(part, peer, self._pieces) for part in parts]
        for peer, (data, _) in receives.items():
            room = np.empty(start + (data.size if data.size <= INLINE_BYTES else 0), np.uint8)
            headers.append((room, _native.irecv_up_to(room, peer, self._pieces)))
        for (peer, span), (room, work) in zip(receives.items(), headers, strict=True):
            work.wait()
            self._check((peer,), room, [span])
            if span[0].size <= INLINE_BYTES:
                span[0][:] = room[start:]
            else:
                works.append(_native.irecv(span[0], peer, self._pieces))
        return works

    def between_hosts(self, sends: dict[int, Bytes], receives: dict[int, Bytes]) -> None:
        """A leader's exchange with the leaders of these hosts. The first of a call must be with all."""
        outgoing, incoming = (
            {self.leaders[host]: (data, 0) for host, data in side.items() if host != self.host}
            for side in (sends, receives)
        )
        if self._leaders_agree:
            works = [_native.isend(data, peer, self._pieces) for peer, (data, _) in outgoing.items()]
            works += [_native.irecv(data, peer, self._pieces) for peer, (data, _) in incoming.items()]
        else:
            works = self.start_checked(outgoing, incoming)
        for work in works:
            work.wait()
        self._leaders_agree = True

    def gather_between_hosts(self, blocks: list[Bytes]) -> None:
        """A leader sends its host's block to all others, and receives theirs."""
        self.between_hosts(dict.fromkeys(self.other_hosts, blocks[self.host]), dict(enumerate(blocks)))

    def agree(self) -> None:
        """Wait until every member has made this very call. Before that, no output may be written."""
        if self.leads:
            self.gather_between_hosts([NOTHING] * len(self.hosts))
        self.within_host(_native.barrier)

    def scatter_within_host(self, pieces: Sequence[Bytes], own: Bytes) -> None:
        """Each neighbour receives its one of the leader's `pieces` in `own`."""
        nothing = [NOTHING] * self.local.size
        self.within_host(_native.all_to_all, [own, *nothing[1:]], list(pieces) if self.leads else nothing)

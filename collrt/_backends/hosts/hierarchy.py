"""The steps that collectives across hosts are made of: calls within the host, and exchanges between hosts."""

from __future__ import annotations

import struct
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import numpy as np

from ... import _native
from ..._diagnostics.errors import CollectiveError, CollectiveTimeoutError, MismatchError, PeerLostError
from ..._diagnostics.wording import name_ranks
from ..shm.backend import ShmBackend
from ..tracking import CallTracker
from .channel import GRACE, TICK, Channel, disagreement, subject
from .endpoint import DEPARTURES, Transfer
from .link import Bytes
from .packets import PIECE, Packet
from .plan import Plan, Span

NOTHING: Bytes = np.empty(0, np.uint8)
_CALL = struct.Struct("=Q400s")


class BrokenError(Exception):
    """Ends the running collective; the channel has the cause."""


class LocalGroup(_native.Group):
    """The members of a group that are on this host."""

    def __init__(
        self, shm: ShmBackend, steps: CallTracker, ranks: tuple[int, ...], group_id: int, timeout: float
    ) -> None:
        super().__init__(ranks, ranks.index(shm.rank))
        self.ranks, self.size = ranks, len(ranks)
        self.communicator = shm.open_group(ranks, group_id, timeout)
        self._attach(steps, self.communicator, self.communicator.data_path)


class Hierarchy:
    """A group's members by host. The first member on each host leads it, and speaks for it on the link."""

    def __init__(self, ranks: tuple[int, ...], host_of: Sequence[int], local: LocalGroup, channel: Channel):
        by_host: dict[int, list[int]] = {}
        for member, rank in enumerate(ranks):
            by_host.setdefault(host_of[rank], []).append(member)
        self.ranks, self.local, self.channel = ranks, local, channel
        self.member = ranks.index(channel.endpoint.rank)
        self.hosts = list(by_host.values())  # the members on each
        self.leaders = [ranks[members[0]] for members in self.hosts]
        self.host = self.host_of(self.member)
        self.other_hosts = [host for host in range(len(self.hosts)) if host != self.host]
        self.neighbours, self.leader = self.hosts[self.host], self.leaders[self.host]
        self.leads = self.leader == channel.endpoint.rank
        self.timeout = 0.0
        self._changed = channel.endpoint.changed
        self._call = Packet(PIECE)
        self._gone_before: list[int] = []
        self._neighbours_in_call = False

    def host_of(self, member: int) -> int:
        return next(host for host, members in enumerate(self.hosts) if member in members)

    def set_timeout(self, seconds: float) -> None:
        """Those who know best who is absent give up first: its neighbours, the leaders, the rest."""
        self.timeout = seconds
        self.local.communicator.set_timeout(seconds + 2 * GRACE)

    def begin(self, plan: Plan) -> None:
        """Check that all members on this host make this call."""
        channel = self.channel
        self._call = Packet(PIECE, channel.group, channel.finished + 1, 0, plan.signature, text=plan.text)
        self._gone_before = list(channel.endpoint.departed)
        if self.local.size > 1:
            own = np.frombuffer(_CALL.pack(plan.signature, plan.text.encode()), np.uint8)
            calls = np.empty((self.local.size, _CALL.size), np.uint8)
            self._await_neighbours(self.within_host(_native.all_gather, calls, own, async_op=True))
            for rank, (signature, text) in zip(self.local.ranks, _CALL.iter_unpack(calls.data), strict=True):
                if signature != plan.signature:
                    other = self._call._replace(signature=signature, text=text.rstrip(b"\0").decode())
                    self._compare(self._call, rank, other)
        with self._changed:
            self._stop_if_broken()
            self._neighbours_in_call = True

    def end(self) -> None:
        self._neighbours_in_call = False

    def interrupt(self) -> None:
        """Stop this host's part. A neighbour that is not in this call yet may still be finishing the last."""
        if self._neighbours_in_call:
            self.local.communicator.abort(self._call.text)

    def _await_neighbours(self, work: _native.Work) -> None:
        timer = IdleTimer(self.timeout)
        while True:
            try:
                work.wait(TICK)
                return
            except CollectiveError:
                self._fail_as_host_did()
            except TimeoutError:
                with self._changed:
                    self.channel.check_members(self._call, self._gone_before)
                    self._stop_if_broken()
                started = dict(
                    zip(self.local.ranks, self.local.communicator.data_path.started(), strict=False)
                )
                absent = [
                    rank for rank, count in started.items() if count < started[self.channel.endpoint.rank]
                ]
                if timer.is_over() and absent:
                    self._time_out(name_ranks(absent))

    def within_host(self, call: Callable[..., Any], *args: object, async_op: bool = False) -> Any:
        try:
            return call(*args, group=self.local, async_op=async_op)
        except CollectiveError:
            self._fail_as_host_did()

    def _fail_as_host_did(self) -> NoReturn:
        fault = self.local.communicator.fault()
        if fault.kind == "timeout":
            self._time_out(f"rank {fault.peer}")
        if fault.kind != "died":
            with self._changed:  # a neighbour that stopped on purpose has sent its reason
                self._changed.wait_for(lambda: self.channel.broken, 4 * GRACE)
        if departure := DEPARTURES.get(fault.kind):
            self._fail(PeerLostError, f"{subject(self._call)} needs rank {fault.peer}, which {departure}")
        error, message = self.local.communicator.explain()
        self._fail(error, f"{subject(self._call)} failed in a step within the host: {message}")

    def _time_out(self, awaited: str) -> NoReturn:
        message = f"{subject(self._call)} timed out after {self.timeout:g} s waiting for {awaited}"
        self._fail(CollectiveTimeoutError, message)

    def _fail(self, error: type[CollectiveError], message: str) -> NoReturn:
        with self._changed:
            self.channel.fail(error, message)
        raise BrokenError

    def _stop_if_broken(self) -> None:
        if self.channel.broken:
            raise BrokenError

    def _compare(self, own: Packet, peer: int, other: Packet) -> None:
        if problem := disagreement(self.channel.endpoint.rank, own, peer, other):
            self._fail(MismatchError, problem)

    def check_piece(self, expected: Span, peer: int, nbytes: int, form: int) -> None:
        self._compare(self._packet_of(expected), peer, self._call._replace(nbytes=nbytes, form=form))

    def _packet_of(self, span: Span) -> Packet:
        return self._call._replace(nbytes=span[0].size, form=span[1])

    def start(self, sends: dict[int, Span], receives: dict[int, Span]) -> list[Transfer]:
        """Start transfers with these world ranks."""
        incoming = [Transfer(peer, span[0], self._packet_of(span)) for peer, span in receives.items()]
        outgoing = [Transfer(peer, span[0], self._packet_of(span)) for peer, span in sends.items()]
        with self._changed:
            for transfer in outgoing:
                self._stop_if_broken()
                self.channel.endpoint.send(transfer)
            for transfer in incoming:
                self._stop_if_broken()
                self.channel.expect(transfer)
        return incoming + outgoing

    def finish(self, transfers: list[Transfer], whole_hosts: bool = False) -> None:
        timer, endpoint = IdleTimer(self.timeout + GRACE), self.channel.endpoint
        with self._changed:
            while transfers := [transfer for transfer in transfers if not transfer.ended]:
                self._stop_if_broken()
                self._changed.wait(TICK)
                if not timer.is_due():
                    continue
                self.channel.check_members(self._call, self._gone_before)
                for transfer in transfers:
                    self.channel.check(transfer)
                peers = {t.peer for t in transfers if t.peer is not None and not t.ended}
                moving = [endpoint.moved_at[t.peer] for t in transfers if t.moving and t.peer is not None]
                if timer.is_over(max(moving, default=0)) and peers:
                    awaited = self._with_neighbours(peers) if whole_hosts else peers
                    self._time_out(f"{name_ranks(awaited)} on another host, or the link is down")

    def _with_neighbours(self, leaders: Iterable[int]) -> list[int]:
        return [self.ranks[member] for leader in leaders for member in self.hosts[self.leaders.index(leader)]]

    def between_hosts(self, sends: dict[int, Bytes], receives: dict[int, Bytes]) -> None:
        """A leader's exchange with the leaders of these hosts."""
        outgoing, incoming = (
            {self.leaders[host]: (data, 0) for host, data in side.items() if host != self.host}
            for side in (sends, receives)
        )
        self.finish(self.start(outgoing, incoming), whole_hosts=True)

    def agree(self) -> None:
        """Wait until every member has made this very call. Before that, no output may be written."""
        if self.leads:
            everyone = dict.fromkeys(self.other_hosts, NOTHING)
            self.between_hosts(everyone, everyone)
        self.within_host(_native.barrier)

    def scatter_within_host(self, pieces: Sequence[Bytes], own: Bytes) -> None:
        """Each neighbour receives its one of the leader's `pieces` in `own`."""
        nothing = [NOTHING] * self.local.size
        self.within_host(_native.all_to_all, [own, *nothing[1:]], list(pieces) if self.leads else nothing)


class IdleTimer:
    """Time without progress. A long gap between two looks is this process having been stopped."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self.idle = seconds, 0.0
        self._looked_at = time.monotonic()

    def is_due(self) -> bool:
        return time.monotonic() - self._looked_at >= TICK / 2

    def is_over(self, progress_at: float = 0) -> bool:
        now = time.monotonic()
        self.idle = 0 if progress_at > self._looked_at else self.idle + min(now - self._looked_at, 1)
        self._looked_at = now
        return self.idle >= self._seconds

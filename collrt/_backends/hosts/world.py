"""The world of a job that spans hosts."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from ... import _native
from ..._api.group import ProcessGroup, World
from ..._diagnostics import faults
from ..._diagnostics.activity import WORLD_ID, Activity
from ..._diagnostics.errors import CollectiveError, CollectiveTimeoutError
from ..shm.membership import Membership
from .group import SpanningGroup
from .link import Bytes, Carrier, Done, Link
from .mailbox import Mailbox
from .notes import Note
from .post import Post
from .team import Team
from .work import Settler

_SPANNING_WORLD_ID = WORLD_ID + 1  # the engine's own world is the ranks of this host
_ELSEWHERE = Activity(0, "present", 0, 0, "", -1, 0)
_PARTNER = re.compile(r"^((?:send|recv) .* (?:dst|src)=)(\d+)")


class HostGroup(ProcessGroup):
    """A group within one host, at full speed. The engine knows a rank by its seat: its place on the host."""

    _is_inner = False  # it only serves other groups, so its calls are not the program's

    def __init__(self, world: World, ranks: tuple[int, ...], timeout: float, seated: Sequence[int]) -> None:
        super().__init__(world, ranks, timeout)
        self._seated = seated
        self._set_seats(tuple(map(seated.index, ranks)))

    def _read_fault(self) -> faults.Fault:
        fault = super()._read_fault()
        rank, peer = (self._seated[seat] if seat >= 0 else seat for seat in (fault.rank, fault.peer))
        return fault._replace(rank=rank, peer=peer, call=_with_world_rank(fault.call, self._seated))


def _with_world_rank(call: str, seated: Sequence[int]) -> str:
    return _PARTNER.sub(lambda match: f"{match[1]}{seated[int(match[2])]}", call)


class SharedMemoryCarrier:
    """Carries the large messages that neighbours send each other in a group that spans hosts."""

    def __init__(self, group: ProcessGroup) -> None:
        self._group = group

    def send(self, peer: int, block: Bytes, done: Done) -> None:
        self._start(_native.isend, peer, block, done)

    def receive(self, peer: int, block: Bytes, done: Done) -> None:
        self._start(_native.irecv, peer, block, done)

    def _start(self, call: Any, peer: int, block: Bytes, done: Done) -> None:
        try:
            future = call(block, peer, self._group).get_future()
        except (CollectiveError, ValueError):
            done(False)
        else:
            future.add_done_callback(lambda ended: done(ended.exception() is None))


class SpanningWorld(World):
    membership: Membership

    def __init__(self, rank: int, host_of: list[int], timeout: float, membership: Membership, link: Link):
        self._host_of, self._link = host_of, link
        self._seated = [other for other, host in enumerate(host_of) if host == host_of[rank]]
        self._mailboxes: dict[int, Mailbox] = {}
        self._spanning: set[SpanningGroup] = set()
        self._stalled = self._left = False
        super().__init__(rank, len(host_of), timeout, membership)
        link.listen(self._post)

    def _make_world_group(self, timeout: float) -> ProcessGroup:
        self._host = HostGroup(self, tuple(self._seated), float("inf"), self._seated)
        self._open(self._host, WORLD_ID, self.membership.directory.world_offset)
        self._host._is_inner = True
        shortcuts: dict[int, Carrier] = dict.fromkeys(self._seated, SharedMemoryCarrier(self._host))
        self._post = Post(self._link, self.rank, self.size, shortcuts)
        self._post.deliver = self._deliver
        self._settler = Settler(self._post.changed)
        return self._make_group(tuple(range(self.size)), _SPANNING_WORLD_ID, timeout)

    def _make_group(self, ranks: tuple[int, ...], group_id: int, timeout: float) -> ProcessGroup:
        here = tuple(rank for rank in ranks if self._host_of[rank] == self._host_of[self.rank])
        local = HostGroup(self, here, timeout, self._seated)
        self._open(local, group_id, self.membership.directory.join(group_id, len(here), timeout))
        if here == ranks:
            return local
        local._is_inner = True
        with self._post.changed:
            mailbox = self._mailbox(group_id)
        group = SpanningGroup(self, Team(ranks, self._host_of, local, mailbox), self._settler, timeout)
        self._spanning.add(group)
        return group

    def _mailbox(self, group_id: int) -> Mailbox:
        if group_id not in self._mailboxes:
            self._mailboxes[group_id] = Mailbox(self._post, group_id)
        return self._mailboxes[group_id]

    def _deliver(self, peer: int, note: Note) -> None:
        mailbox = self._mailbox(note.group)
        mailbox.deliver(peer, note)
        self._forget_if_unused(mailbox)

    def _forget_if_unused(self, mailbox: Mailbox) -> None:
        if mailbox.released and len(mailbox.closed_after) == len(mailbox.members):
            self._mailboxes.pop(mailbox.group, None)

    def _release(self, group: ProcessGroup) -> None:
        if not isinstance(group, SpanningGroup):
            super()._release(group)
            return
        group._close()
        self._spanning.discard(group)
        mailbox, local = group._mailbox, group._team.local
        with self._post.changed:
            self._stalled |= mailbox.fault is not None and mailbox.fault.error is CollectiveTimeoutError
            mailbox.released = True
            self._forget_if_unused(mailbox)
        super()._release(local)
        for step in self.membership.job.in_flight():
            if step._group is local:
                step.exception()  # the job keeps a failure until it is seen, and the group has reported it

    def shares_host_with(self, rank: int) -> bool:
        return rank in self._seated

    def activities(self) -> list[Activity]:
        by_rank = [_ELSEWHERE] * self.size
        for rank, activity in zip(self._seated, super().activities(), strict=False):
            by_rank[rank] = activity._replace(call=_with_world_rank(activity.call, self._seated))
        return by_rank

    def in_flight(self) -> list[Any]:
        works: list[Any] = [
            work for work in super().in_flight() if not getattr(work._group, "_is_inner", False)
        ]
        for group in self._spanning.copy():
            works += group._in_flight()
        return works

    def close(self, finish_work: bool = True) -> None:
        if self._left or self.is_forked():
            return
        self._left = True
        try:
            self.close_groups(list(self._groups), finish_work)
        finally:
            self._post.close(failing=not finish_work, stalled=self._stalled)
            self._host._close()
            self.membership.close()
            self._settler.close()

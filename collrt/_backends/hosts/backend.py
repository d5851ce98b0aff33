"""The back end of a job that spans hosts: shared memory within each host, and a link between them."""

from __future__ import annotations

import math
from typing import Any

from ... import _native
from ..._diagnostics.activity import WORLD_ID
from ..._diagnostics.errors import CollectiveError, CollectiveTimeoutError
from ..._platform.environment import Placement
from ..interface import Backend, Communicator
from ..shm.backend import ShmBackend
from ..tracking import CallTracker
from .channel import Channel
from .communicator import HostsCommunicator
from .endpoint import Endpoint
from .hierarchy import Hierarchy, LocalGroup
from .link import Bytes, Carrier, Done, Link
from .packets import Packet

_SPANNING_WORLD_ID = WORLD_ID + 1  # the engine's own world is the ranks of this host


class SharedMemoryCarrier:
    """Carries the large messages between ranks of one host in a group that spans hosts."""

    def __init__(self, group: LocalGroup) -> None:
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


class HostsBackend(Backend):
    def __init__(
        self, rank: int, host_of: list[int], placement: Placement, timeout: float, link: Link
    ) -> None:
        self.rank, self.size, self._host_of = rank, len(host_of), host_of
        neighbours = tuple(other for other, host in enumerate(host_of) if host == host_of[rank])
        self._shm = ShmBackend(placement, timeout, neighbours)
        self._steps = CallTracker()  # of the calls within the host, which are not the program's
        self._channels: dict[int, Channel] = {}
        self._stalled = False
        try:
            self._host = LocalGroup(self._shm, self._steps, neighbours, WORLD_ID, math.inf)
        except BaseException:
            self._shm.close(failing=True)
            raise
        shortcuts: dict[int, Carrier] = dict.fromkeys(neighbours, SharedMemoryCarrier(self._host))
        self._endpoint = Endpoint(link, rank, self.size, shortcuts)
        self._endpoint.deliver = self._deliver
        link.listen(self._endpoint)

    def open_group(self, ranks: tuple[int, ...], group_id: int, timeout: float) -> Communicator:
        here = tuple(rank for rank in ranks if self.shares_host_with(rank))
        group_id = _SPANNING_WORLD_ID if group_id == WORLD_ID else group_id
        if here == ranks:
            return self._shm.open_group(ranks, group_id, timeout)
        local = LocalGroup(self._shm, self._steps, here, group_id, timeout)
        with self._endpoint.changed:
            channel = self._channel(group_id)
        return HostsCommunicator(Hierarchy(ranks, self._host_of, local, channel), timeout, self._release)

    def shares_host_with(self, rank: int) -> bool:
        return self._host_of[rank] == self._host_of[self.rank]

    def _channel(self, group_id: int) -> Channel:
        if group_id not in self._channels:
            self._channels[group_id] = Channel(self._endpoint, group_id)
        return self._channels[group_id]

    def _deliver(self, peer: int, packet: Packet) -> None:
        channel = self._channel(packet.group)
        channel.deliver(peer, packet)
        self._forget_if_unused(channel)

    def _forget_if_unused(self, channel: Channel) -> None:
        if channel.released and len(channel.closed_after) == len(channel.members):
            self._channels.pop(channel.group, None)

    def _release(self, hierarchy: Hierarchy) -> None:
        channel = hierarchy.channel
        with self._endpoint.changed:
            self._stalled |= channel.fault is not None and channel.fault.error is CollectiveTimeoutError
            channel.released = True
            self._forget_if_unused(channel)
        hierarchy.local.communicator.close()
        for step in self._steps.unfinished():
            if step._group is hierarchy.local:
                step.exception()  # a failure is kept until it is seen, and the group has reported it

    def close(self, failing: bool) -> None:
        self._endpoint.close(failing, self._stalled)
        self._shm.close(failing)
        self._steps.close()

"""The back end of a job that spans hosts: shared memory within each host, and a link between them."""

import math
from typing import Any

from ... import _native
from ..._diagnostics.errors import CollectiveError
from ..._platform.environment import Placement
from ..._system import WORLD_ID
from ..interface import Backend, Communicator
from ..shm import ShmBackend
from ..tracking import CallTracker
from .communicator import HostsCommunicator
from .hierarchy import StepGroup
from .link import Bytes, Carrier, Done, Link
from .relay import Relay

_LOCAL_WORLD_ID = 1 << 63  # of the world's members on this host; WORLD_ID itself carries the large messages


class SharedMemoryCarrier:
    """Carries the large messages between ranks of one host in a group that spans hosts."""

    def __init__(self, group: StepGroup) -> None:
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
        self._steps = CallTracker()
        try:
            carrier: Carrier = SharedMemoryCarrier(self._open_local(neighbours, WORLD_ID, math.inf))
            self._relay = Relay(link, rank, self.size, dict.fromkeys(neighbours, carrier))
        except BaseException:
            self._shm.close(failing=True)
            raise

    def _open_local(self, ranks: tuple[int, ...], group_id: int, timeout: float) -> StepGroup:
        return StepGroup(ranks, self.rank, self._steps, self._shm.open_group(ranks, group_id, timeout))

    def open_group(self, ranks: tuple[int, ...], group_id: int, timeout: float) -> Communicator:
        here = tuple(rank for rank in ranks if self.shares_host_with(rank))
        if here == ranks:
            return self._shm.open_group(ranks, group_id, timeout)
        local = self._open_local(here, _LOCAL_WORLD_ID if group_id == WORLD_ID else group_id, timeout)
        communicator = HostsCommunicator(self._relay.core, ranks, group_id, timeout, local.path)
        communicator.start(self._relay, ranks, self._host_of, local)
        communicator.set_timeout(timeout)
        return communicator

    def shares_host_with(self, rank: int) -> bool:
        return self._host_of[rank] == self._host_of[self.rank]

    def close(self, failing: bool) -> None:
        self._relay.close(failing)
        self._shm.close(failing)
        self._steps.close()

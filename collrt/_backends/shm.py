"""The back end of one host: the native engine over shared memory. See native/api/collrt.h."""

import os
from collections.abc import Sequence
from typing import Any

from .. import _native, _system
from .._diagnostics import stacks
from .._diagnostics.errors import CollectiveTimeoutError
from .._platform.environment import Placement
from .interface import Backend, Communicator


class ShmCommunicator(_native.EngineGroup, Communicator):
    closes_anywhere = True
    data_path: Any = property(lambda self: self)

    def shrink(self, ranks: tuple[int, ...], timeout: float) -> tuple[tuple[int, ...], int]:
        members, salt = self.find_survivors()
        found = tuple(ranks[member] for member in members)
        if salt is None:
            absent = _system.name_ranks(found)
            raise CollectiveTimeoutError(f"shrink timed out after {timeout:g} s waiting for {absent}")
        return found, salt


class ShmBackend(Backend):
    def __init__(self, placement: Placement, timeout: float, world_ranks: Sequence[int] = ()) -> None:
        """`world_ranks` are those of this host's ranks, in a job that has others too."""
        if placement.size > _system.MAX_RANKS:
            raise ValueError(f"a host can hold {_system.MAX_RANKS} ranks of a job, not {placement.size}")
        self.rank, self.size = world_ranks[placement.rank] if world_ranks else placement.rank, placement.size
        self._local_rank_of = {rank: local for local, rank in enumerate(world_ranks)}
        where = placement.rank, placement.size, placement.board or "", placement.launcher, placement.is_thread
        self.job = _native.Job(os.fsencode(placement.job), *where, timeout, tuple(world_ranks))
        stacks.start_answering(self)

    def open_group(self, ranks: tuple[int, ...], group_id: int, timeout: float) -> ShmCommunicator:
        if self._local_rank_of:
            ranks = tuple(self._local_rank_of[rank] for rank in ranks)
        return ShmCommunicator(self.job, ranks, group_id, timeout)

    def close(self, failing: bool) -> None:
        stacks.stop_answering(self)
        self.job.close()

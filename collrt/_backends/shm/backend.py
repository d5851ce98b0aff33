"""A rank's part in a job of one host. Joining and leaving are in C; see native/api/collrt.h."""

from __future__ import annotations

import os
from collections.abc import Sequence

from ... import _native, _system
from ..._diagnostics import stacks
from ..._platform.environment import Placement
from ..interface import Backend
from .communicator import ShmCommunicator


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
        return ShmCommunicator(_native.EngineGroup(self.job, ranks, group_id, timeout))

    def close(self, failing: bool) -> None:
        stacks.stop_answering(self)
        self.job.close()

"""A group within one host. The engine runs its calls, and this puts its faults into words."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from ... import _native
from ..._diagnostics import faults
from ..._diagnostics.activity import WORLD_ID, Activity
from ..interface import Communicator, Explanation

if TYPE_CHECKING:
    from .backend import ShmBackend

_ELSEWHERE = Activity(0, "present", 0, 0, "", -1, 0)
_PARTNER = re.compile(r"^((?:send|recv) .* (?:dst|src)=)(\d+)")


class ShmCommunicator(Communicator):
    """The engine knows a rank by its local rank: its place among the ranks of this host."""

    data_path: _native.EngineGroup

    def __init__(self, backend: ShmBackend, ranks: tuple[int, ...], group_id: int, timeout: float) -> None:
        self._backend, self._ranks, self._id = backend, ranks, group_id
        directory = backend.directory
        is_world = group_id == WORLD_ID
        self._offset = directory.world_offset if is_world else directory.join(group_id, len(ranks), timeout)
        local_ranks = tuple(backend.local_rank_of[rank] for rank in ranks)
        self.data_path = _native.EngineGroup(backend.job, local_ranks, group_id, self._offset)
        self.set_timeout(timeout)

    def set_timeout(self, seconds: float) -> None:
        self._timeout = seconds
        self.data_path.set_timeout(seconds)

    def interrupt(self) -> None:
        self.data_path.interrupt()

    def abort(self) -> None:
        self.data_path.abort()

    def retire(self, sent_all: bool) -> None:
        self.data_path.retire(sent_all)

    def close(self) -> None:
        self.data_path.close()
        if self._id != WORLD_ID:
            self._backend.directory.leave(self._offset, self._timeout)

    def fault(self) -> faults.Fault:
        """With world ranks."""
        fields = self.data_path.fault()
        assert fields is not None
        fault, world_ranks = faults.Fault(*fields), self._backend.world_ranks
        rank, peer = (world_ranks[local] if local >= 0 else local for local in (fault.rank, fault.peer))
        return fault._replace(rank=rank, peer=peer, call=self._with_world_rank(fault.call))

    def explain(self) -> Explanation:
        fault, started, backend = self.fault(), self.data_path.started(), self._backend
        lost = fault.lost_rank
        returncode = None if lost is None else backend.blame(lost, fault.kind == "died")
        activities = self._activities() if started else []
        scene = faults.Scene(
            backend.rank,
            self._id,
            self._ranks,
            started,
            activities,
            self._timeout,
            returncode,
            backend.arena_in_shm,
        )
        return faults.explain(fault, scene)

    def _activities(self) -> list[Activity]:
        """By world rank."""
        world_ranks = self._backend.world_ranks
        by_rank = [_ELSEWHERE] * (max(world_ranks) + 1)
        for rank, activity in zip(world_ranks, self._backend.activities(), strict=False):
            by_rank[rank] = activity._replace(call=self._with_world_rank(activity.call))
        return by_rank

    def _with_world_rank(self, call: str) -> str:
        return _PARTNER.sub(lambda match: f"{match[1]}{self._backend.world_ranks[int(match[2])]}", call)

"""A group within one host. The engine runs its calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ... import _native
from ..._diagnostics.errors import CollectiveTimeoutError
from ..._diagnostics.wording import name_ranks
from ..interface import Communicator, Explanation


class Fault(NamedTuple):
    kind: str  # cr_fault_kind in native/shm/layout.h, in lower case
    peer: int  # the other party's world rank, or -1


class ShmCommunicator(Communicator):
    data_path: _native.EngineGroup
    closes_anywhere = True

    def __init__(self, group: _native.EngineGroup, world_ranks: Sequence[int]) -> None:
        """`world_ranks` is indexed by local rank: a rank's place among the ranks of this host."""
        self.data_path, self._world_ranks = group, world_ranks

    def set_timeout(self, seconds: float) -> None:
        self.data_path.set_timeout(seconds)

    def interrupt(self) -> None:
        self.data_path.interrupt()

    def abort(self, call: str, /) -> None:
        self.data_path.abort(call)

    def retire(self, sent_all: bool) -> None:
        self.data_path.retire(sent_all)

    def close(self) -> None:
        self.data_path.close()

    def shrink(self, ranks: tuple[int, ...], timeout: float) -> tuple[tuple[int, ...], int]:
        members, salt = self.data_path.shrink()
        found = tuple(ranks[member] for member in members)
        if salt is None:
            raise CollectiveTimeoutError(
                f"shrink timed out after {timeout:g} s waiting for {name_ranks(found)}"
            )
        return found, salt

    def fault(self) -> Fault:
        kind, peer = self.data_path.fault()
        return Fault(kind, self._world_ranks[peer] if peer >= 0 else peer)

    def explain(self) -> Explanation:
        return self.data_path.explain()

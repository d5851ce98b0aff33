"""A group within one host. The engine runs its calls."""

from __future__ import annotations

from ... import _native
from ..._diagnostics.errors import CollectiveTimeoutError
from ..._system import name_ranks
from ..interface import Communicator, Explanation


class ShmCommunicator(Communicator):
    data_path: _native.EngineGroup
    closes_anywhere = True

    def __init__(self, group: _native.EngineGroup) -> None:
        self.data_path = group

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

    def explain(self) -> Explanation:
        return self.data_path.explain()

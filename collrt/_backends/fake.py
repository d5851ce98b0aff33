"""The fake back end: one rank of any world, with no peers. native/python/backends/fake.c runs its calls."""

from .._diagnostics.errors import CollectiveError
from .interface import Backend, Communicator, Explanation

MAX_RANKS = 1 << 20


class FakeCommunicator(Communicator):
    """No call is ever pending, and there is nobody to tell of anything."""

    has_peers = False
    closes_anywhere = True

    def explain(self) -> Explanation:
        return CollectiveError, "a fake group never breaks"

    def shrink(self, ranks: tuple[int, ...], timeout: float) -> tuple[tuple[int, ...], int]:
        return ranks, 0

    def set_timeout(self, seconds: float) -> None: ...
    def interrupt(self) -> None: ...
    def abort(self, call: str, /) -> None: ...
    def retire(self, sent_all: bool) -> None: ...
    def close(self) -> None: ...


class FakeBackend(Backend):
    def __init__(self, rank: int, size: int) -> None:
        if size > MAX_RANKS:
            raise ValueError(f"a fake world can have {MAX_RANKS} ranks, not {size}")
        self.rank, self.size = rank, size

    def open_group(self, ranks: tuple[int, ...], group_id: int, timeout: float) -> Communicator:
        return FakeCommunicator()

    def close(self, failing: bool) -> None: ...


class _WorkerCommunicator(FakeCommunicator):
    has_peers = True
    data_path = (
        "a rank's worker process is no rank, and cannot communicate; if this call is at the script's "
        'top level, put it under `if __name__ == "__main__":`'
    )


class WorkerBackend(FakeBackend):
    """For a rank's worker that imports the script again: it has the rank's place, but makes no calls."""

    def open_group(self, ranks: tuple[int, ...], group_id: int, timeout: float) -> FakeCommunicator:
        return _WorkerCommunicator()

"""The world of a rank's worker that imports the script again: it has the rank's place, but makes no calls."""

from __future__ import annotations

from .._backends.fake import FakeBackend, FakeCommunicator


class _WorkerCommunicator(FakeCommunicator):
    has_peers = True
    data_path = (
        "a rank's worker process is no rank, and cannot communicate; if this call is at the script's "
        'top level, put it under `if __name__ == "__main__":`'
    )


class WorkerBackend(FakeBackend):
    def open_group(self, ranks: tuple[int, ...], group_id: int, timeout: float) -> FakeCommunicator:
        return _WorkerCommunicator()

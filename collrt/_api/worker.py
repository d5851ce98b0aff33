"""The world of a rank's worker that imports the script again: it has the rank's place, but makes no calls."""

from __future__ import annotations

from typing import Any, NoReturn

from .._backends.fake import FakeBackend, FakeCommunicator


class _Refusal:
    def submit(self, *_: object) -> NoReturn:
        raise RuntimeError(
            "a rank's worker process is no rank, and cannot communicate; if this call is at the script's "
            'top level, put it under `if __name__ == "__main__":`'
        )

    wait = cancel = hand_over = submit

    def abort(self, call: str, /) -> None: ...


class _WorkerCommunicator(FakeCommunicator):
    has_peers = True
    data_path: Any = _Refusal()


class WorkerBackend(FakeBackend):
    def open_group(self, ranks: tuple[int, ...], group_id: int, timeout: float) -> FakeCommunicator:
        return _WorkerCommunicator()

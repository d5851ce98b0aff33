"""Joining through a torch.distributed Store, with Gloo between hosts."""

import time
from collections.abc import Callable
from typing import Any

from ..._diagnostics.errors import CollectiveTimeoutError, PeerLostError
from ..._platform.environment import fresh_job_name
from ..._system import name_ranks
from ..interface import Backend
from . import discovery
from .link import Link


class _Session:
    """Keys of this attempt's own. A store outlives restarts, so it may hold the keys of earlier ones."""

    def __init__(self, store: Any, rank: int, size: int, timeout: float) -> None:
        self._store, self._rank, self._size, self._timeout = store, rank, size, timeout
        self._deadline, self._round = time.monotonic() + timeout, 0
        self.prefix = self._answer_requests() if rank == 0 else self._request_prefix()

    def _request_prefix(self) -> str:
        reply = f"collrt/reply/{fresh_job_name()}"
        self._store.set(f"collrt/request/{self._rank}", reply)
        self._await(lambda: [] if self._store.check([reply]) else [0])
        prefix: str = self._store.get(reply).decode()
        self._store.set(f"{prefix}/present/{self._rank}", "")
        return prefix

    def _answer_requests(self) -> str:
        prefix, store, absent = f"collrt/{fresh_job_name()}", self._store, set(range(1, self._size))

        def answer() -> list[int]:
            for rank in list(absent):
                if store.check([f"{prefix}/present/{rank}"]):
                    absent.remove(rank)
                elif store.check([request := f"collrt/request/{rank}"]):
                    store.set(store.get(request).decode(), prefix)
            return list(absent)

        self._await(answer)
        return prefix

    def _await(self, find_absent: Callable[[], list[int]]) -> None:
        """Polls, since a store's own wait ignores Ctrl-C and does not say who is missing."""
        start = time.monotonic()
        while absent := find_absent():
            now = time.monotonic()
            if now > self._deadline:
                raise CollectiveTimeoutError(
                    f"init timed out after {self._timeout:g} s waiting for {name_ranks(absent)}"
                )
            time.sleep(min(0.0005 + (now - start) / 20, 0.05))

    def swap(self, word: str) -> list[str]:
        self._round += 1
        keys = [f"{self.prefix}/{self._round}/{rank}" for rank in range(self._size)]
        self._store.set(keys[self._rank], word)
        absent = list(range(self._size))

        def find_absent() -> list[int]:
            if self._store.check(keys):
                return []
            if time.monotonic() < self._deadline:
                return absent
            return [rank for rank in absent if not self._store.check([keys[rank]])]

        self._await(find_absent)
        return [value.decode() for value in self._store.multi_get(keys)]


def join_through_store(store: Any, rank: int, size: int, timeout: float) -> Backend:
    """Join the job of the `size` ranks that call this with one store."""
    import torch.distributed as dist

    def connect() -> Link:
        from .gloo import GlooLink

        return GlooLink(store, session.prefix, rank, size, timeout)

    try:
        session = _Session(store, rank, size, timeout)
        return discovery.join(rank, size, timeout, session.swap, connect)
    except dist.DistNetworkError as error:
        raise PeerLostError(f"init lost its connection to the job's store: {error}") from None

"""One rank's groups and async calls, from `init` to `shutdown`."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
import warnings
import weakref
from _blake2 import blake2b  # hashlib's, without loading OpenSSL in every rank
from collections import Counter

from .. import _native
from .._backends.interface import Backend, Communicator
from .._backends.tracking import CallTracker
from .._diagnostics.activity import WORLD_ID
from .._diagnostics.errors import CollectiveError
from .._platform.lifetime import is_failure
from .group import ProcessGroup

# A failing rank's pending calls may need calls that its peers will never make, so it waits only this long.
FAILING_SECONDS = 1.0


class World:
    """It owns the back end from the start, also if opening the world's own group fails."""

    def __init__(self, backend: Backend, timeout: float) -> None:
        self.backend, self.rank, self.size = backend, backend.rank, backend.size
        self.calls = CallTracker()
        self.lock = threading.RLock()
        self._pid = os.getpid()
        self._groups: dict[weakref.ref[ProcessGroup], Communicator] = {}  # the open ones
        self._dropped: list[Communicator] = []  # of groups that are gone, and still to be closed
        self._handling_at_start = sys.exc_info()[1]
        self._private_groups: dict[tuple[int, ...], ProcessGroup] = {}
        self._made: Counter[bytes] = Counter()
        self._closed = False
        backend.close_world = self.close
        try:
            self.group = self._open(tuple(range(self.size)), WORLD_ID, timeout)
        except BaseException:
            backend.close(failing=True)
            raise

    def _open(self, ranks: tuple[int, ...], group_id: int, timeout: float) -> ProcessGroup:
        group = ProcessGroup(self, ranks, timeout, self.backend.open_group(ranks, group_id, timeout))
        self._groups[weakref.ref(group, self._forget)] = group._communicator
        return group

    def _forget(self, reference: weakref.ref[ProcessGroup]) -> None:
        """Frees a group that nothing refers to. It has no pending call, since a call would."""
        communicator = self._groups.pop(reference, None)
        if communicator is None or self.is_forked():
            return
        if communicator.closes_anywhere:
            communicator.close()
        else:
            self._dropped.append(communicator)

    def _close_dropped(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._dropped.pop().close()

    def _open_groups(self) -> list[ProcessGroup]:
        return [group for reference in list(self._groups) if (group := reference()) is not None]

    def new_group(self, ranks: tuple[int, ...], timeout: float | None = None, kind: str = "") -> ProcessGroup:
        """The k-th group of a kind that each member makes of the same ranks is the same group."""
        timeout = timeout or self.group._timeout
        if self.rank not in ranks:
            return ProcessGroup(self, ranks, timeout, None)
        self._close_dropped()
        with self.lock:
            members = blake2b(f"{kind}{ranks}".encode(), digest_size=16).digest()
            digest = blake2b(b"%d" % self._made[members], key=members, digest_size=8).digest()
            group = self._open(ranks, int.from_bytes(digest, "little") | 1 << 63, timeout)
            self._made[members] += 1
        return group

    def private_group(self, ranks: tuple[int, ...]) -> ProcessGroup:
        """collrt's own group of these ranks, made at its first use. It never pairs with the program's."""
        group = self._private_groups.get(ranks)
        if group is None:
            with self.lock:
                if ranks not in self._private_groups:
                    self._private_groups[ranks] = self.new_group(ranks, kind="private")
                group = self._private_groups[ranks]
        return group

    def wait_all(self) -> None:
        first_error = None
        for work in self.calls.unfinished():
            _wait_quietly(work)
            first_error = first_error or work.exception()
        if first_error:
            raise first_error

    def is_forked(self) -> bool:
        return os.getpid() != self._pid

    def _is_failing(self) -> bool:
        """Whether an exception is on its way up, as in a `finally`. One from before `init` does not count."""
        error = sys.exc_info()[1]
        return is_failure(error) and error is not self._handling_at_start

    def close_groups(
        self, groups: list[ProcessGroup], finish_work: bool = True, failing: bool = False
    ) -> None:
        if self.is_forked():
            return  # they are the parent's
        with self.lock:
            groups = [group for group in groups if self._groups.pop(weakref.ref(group), None)]
        try:
            if finish_work:
                self._finish_work(groups, failing or self._is_failing())
        finally:
            for group in groups:
                self._release(group)

    def _release(self, group: ProcessGroup) -> None:
        group._refuse_calls()
        group._communicator.close()

    def _finish_work(self, groups: list[ProcessGroup], failing: bool) -> None:
        """Peers learn at each stage what this rank will no longer do, so none waits for it in vain."""
        unreported = {group for group in groups if group._communicator.explanation is None}
        for group in [] if failing else groups:
            _native.await_operations(group)
        closing = set(groups)
        pending = [work for work in self.calls.unfinished() if work._group in closing]
        sends = [work for work in pending if work._kind == "send"]
        deadline = time.monotonic() + FAILING_SECONDS if failing else None
        for sent_all, works in ((False, sends), (True, pending)):
            for group in groups:
                group._refuse_calls()
                group._communicator.retire(sent_all)
            for work in works:
                _wait_quietly(work, deadline)
        for work in [] if failing else pending:  # a failing rank has an error of its own to report
            if work._group in unreported and (error := work.exception()):
                unreported.remove(work._group)
                warnings.warn(
                    f"an async call failed, and nobody waited for it: {error}", RuntimeWarning, stacklevel=5
                )

    def close(self, finish_work: bool = True, failing: bool = False) -> None:
        if self._closed or self.is_forked():
            return
        self._closed = True
        failing = failing or not finish_work or self._is_failing()
        try:
            self.close_groups(self._open_groups(), finish_work, failing)
            self._close_dropped()
        finally:
            self.backend.close(failing)
            self.calls.close()
            del self.backend.close_world


def _wait_quietly(work: _native.Work, deadline: float | None = None) -> None:
    """Raises only what is not the call's own error: the exception of a signal's handler."""
    try:
        work.wait(None if deadline is None else max(deadline - time.monotonic(), 0))
    except Exception as error:
        expected = (CollectiveError,) if deadline is None else (CollectiveError, TimeoutError)
        if not isinstance(error, expected) and error is not work.exception():
            raise

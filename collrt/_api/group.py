"""Process groups, and the world that owns them and their async calls from `init` to `shutdown`."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
import time
import warnings
import weakref
from _blake2 import blake2b  # hashlib's, without loading OpenSSL in every rank
from collections import Counter
from typing import Any

from .. import _native
from .._backends.fake import FakeCommunicator
from .._backends.interface import Backend, Communicator
from .._backends.tracking import CallTracker
from .._diagnostics.errors import CollectiveError, MismatchError
from .._platform.lifetime import is_failure
from .._platform.locks import Lock
from .._system import WORLD_ID, name_ranks

# A failing rank's pending calls may need calls that its peers will never make, so it waits only this long.
FAILING_SECONDS = 1.0


class ProcessGroup(_native.Group):
    """Ranks that make calls together. It comes from `init` or `new_group`."""

    __module__ = "collrt"
    _has_had_threads = False  # for its async operations

    def __init__(
        self, world: World, ranks: tuple[int, ...], timeout: float, communicator: Communicator | None
    ) -> None:
        """A rank that is no member has no communicator."""
        self._rank = ranks.index(world.rank) if communicator else None
        super().__init__(ranks, -1 if self._rank is None else self._rank)
        self._world, self._ranks, self._timeout = world, ranks, timeout
        self._communicator = communicator or FakeCommunicator()
        if communicator:
            self._attach(world.calls, communicator, communicator.data_path)

    @property
    def rank(self) -> int | None:
        """This process's place in the group; None if it is no member."""
        return self._rank

    @property
    def size(self) -> int:
        """The number of members."""
        return len(self._ranks)

    @property
    def ranks(self) -> tuple[int, ...]:
        """The members' world ranks, in the group's order."""
        return self._ranks

    def close(self) -> None:
        """Finish the group's pending calls and free it. This waits for no other member."""
        self._world.close_groups([self])

    def __repr__(self) -> str:
        return f"<ProcessGroup of {name_ranks(self._ranks)}; rank {self._rank}>"

    def __reduce__(self) -> Any:
        raise TypeError(
            "a ProcessGroup belongs to its rank and cannot be pickled or copied; pass on its .ranks"
        )

    def _change_timeout(self, seconds: float) -> None:
        self._timeout = seconds
        self._communicator.set_timeout(seconds)

    def _interrupt(self) -> None:
        self._communicator.interrupt()

    def _supplies_data_of(self, member: int) -> bool:
        """Whether this rank is that member, or stands in for it on a back end that has no peers."""
        return member == self._rank or not self._communicator.has_peers


class World:
    """It owns the back end from the start, also if opening the world's own group fails."""

    patience: float | None = None  # of a closing group with its operations, whose later steps then fail
    is_lenient = False  # it passes over open receives, and over failures that go to a future
    ends_with_process = False  # so a call that fails unseen makes the process fail

    def __init__(self, backend: Backend, timeout: float) -> None:
        self.backend, self.rank, self.size = backend, backend.rank, backend.size
        self.calls = CallTracker()
        self.lock = Lock()
        self._pid = os.getpid()
        self._groups: dict[weakref.ref[ProcessGroup], Communicator] = {}  # the open ones
        self._dropped: list[Communicator] = []  # of groups that are gone, and still to be closed
        self._handling_at_start = sys.exc_info()[1]
        self._private_groups: dict[tuple[int, ...], ProcessGroup] = {}
        self._made: Counter[int] = Counter()
        self._closed = False
        backend.close_world = self.close
        try:
            self.group = self.open_group(tuple(range(self.size)), None, timeout)
        except BaseException:
            backend.close(failing=True)
            raise

    def open_group(self, ranks: tuple[int, ...], salt: int | None, timeout: float) -> ProcessGroup:
        """`salt` has 64 bits that only this group's members have chosen. None is for the world's group."""
        self._close_dropped()
        group_id = WORLD_ID if salt is None else salt | 1 << 63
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
        while self._dropped:
            with contextlib.suppress(IndexError):  # another thread took the last
                self._dropped.pop().close()

    def _open_groups(self) -> list[ProcessGroup]:
        return [group for reference in list(self._groups) if (group := reference()) is not None]

    def new_group(self, ranks: tuple[int, ...], timeout: float | None = None, kind: str = "") -> ProcessGroup:
        """The k-th group of a kind that each member makes of the same ranks is the same group."""
        timeout = timeout or self.group._timeout
        if self.rank not in ranks:
            return ProcessGroup(self, ranks, timeout, None)
        members = _digest(kind, ranks)
        with self.lock:
            group = self.open_group(ranks, members + self._made[members], timeout)
            self._made[members] += 1
        return group

    def private_group(self, ranks: tuple[int, ...]) -> ProcessGroup:
        """collrt's own group of these ranks, made at its first use. It never pairs with the program's."""
        with self.lock:
            if ranks not in self._private_groups:
                self._private_groups[ranks] = self.new_group(ranks, kind="private")
            return self._private_groups[ranks]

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
        failing = failing or not finish_work or self._is_failing()
        try:
            if finish_work:
                self._finish_work(groups, failing)
        finally:
            for group in groups:
                group._refuse_calls()
                group._communicator.close()
        for group in groups:
            _join_operations(group, FAILING_SECONDS if failing else None)

    def _finish_work(self, groups: list[ProcessGroup], failing: bool) -> None:
        """Peers learn at each stage what this rank will no longer do, so none waits for it in vain."""
        unreported = {group for group in groups if group._communicator.explanation is None}
        for group in [] if failing else groups:
            _native.await_operations(group, self.patience)
        closing = set(groups)
        pending = [work for work in self.calls.unfinished() if work._group in closing]
        pending.sort(key=lambda work: work._kind == "recv")  # a group reports its first failure only
        sends = [work for work in pending if work._kind == "send"]
        deadline = time.monotonic() + FAILING_SECONDS if failing else None
        for sent_all, works in [(False, sends), (True, pending)] if sends else [(True, pending)]:
            for group in groups:
                group._refuse_calls()
                group._communicator.retire(sent_all)
            for work in works:
                _wait_quietly(work, deadline)
        for work in [] if failing else pending:  # a failing rank has an error of its own to report
            if work._group in unreported and (error := work.exception()):
                lost = work._kind != "recv" or isinstance(error, MismatchError)  # not if nothing was sent
                lost &= not (self.is_lenient and work._watched)
                if lost and self.ends_with_process:
                    _native.fail_at_exit()
                if lost or not self.is_lenient:
                    unreported.remove(work._group)
                    message = f"an async call failed, and nobody waited for it: {error}"
                    warnings.warn(message, RuntimeWarning, stacklevel=5)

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


@functools.lru_cache(maxsize=64)
def _digest(kind: str, ranks: tuple[int, ...]) -> int:
    """62 bits, which leaves room to add a count."""
    return int.from_bytes(blake2b(f"{kind}{ranks}".encode(), digest_size=8).digest(), "little") >> 2


def _join_operations(group: ProcessGroup, seconds: float | None) -> None:
    """A thread that is still inside PyTorch when Python exits aborts the process."""
    if _native.await_operations(group, seconds) and group._has_had_threads:
        for thread in threading.enumerate():
            if getattr(thread, "_holds", None) == id(group) and thread is not threading.current_thread():
                thread.join(seconds)


def _wait_quietly(work: _native.Work, deadline: float | None = None) -> None:
    """Raises only what is not the call's own error: the exception of a signal's handler."""
    try:
        work.wait(None if deadline is None else max(deadline - time.monotonic(), 0))
    except Exception as error:
        expected = (CollectiveError,) if deadline is None else (CollectiveError, TimeoutError)
        if not isinstance(error, expected) and error is not work.exception():
            raise

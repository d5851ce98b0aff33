"""Process groups, and the world that they belong to."""

from __future__ import annotations

import contextlib
import os
import threading
import warnings
from _blake2 import blake2b  # hashlib's, without loading OpenSSL in every rank
from collections import Counter
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, NoReturn, cast

from .. import _native
from .._backends.shm.membership import Membership
from .._diagnostics import faults
from .._diagnostics.activity import WORLD_ID, Activity
from .._diagnostics.errors import CollectiveError
from .._diagnostics.wording import name_ranks
from .work import Work

if TYPE_CHECKING:
    from concurrent.futures import Future

    from .deferred import DeferredLine


class ProcessGroup(_native.Group):
    """Ranks that make calls together. It comes from `init` or `new_group`."""

    __module__ = "collrt"

    def __init__(self, world: World, ranks: tuple[int, ...], timeout: float) -> None:
        self._rank = ranks.index(world.rank) if world.rank in ranks else None
        super().__init__(ranks, -1 if self._rank is None else self._rank)
        self._world, self._ranks = world, ranks
        self._fake = world.membership is None
        self._id = self._offset = 0
        self._explanation: tuple[type[CollectiveError], str] | None = None
        self._deferred: DeferredLine | None = None
        self._change_timeout(timeout)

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
        self._set_timeout(seconds)

    def _error(self) -> CollectiveError:
        """A new exception each time, since one that is raised again piles up tracebacks."""
        if self._explanation is None:
            self._explanation = self._explain()
        error, message = self._explanation
        return error(message)

    def _fail(self, error: CollectiveError) -> NoReturn:
        """End the group with a fault that only Python has seen. Its later calls repeat the error."""
        self._explanation = type(error), str(error)
        self._abandon()
        raise error

    def _abandon(self) -> None:
        """`_interrupt` ends only a group that has a call pending; this ends any."""
        place = None
        with contextlib.suppress(CollectiveError, ValueError):  # it has ended, or is closing
            place = self._reserve()
        self._interrupt()
        if place is not None:
            place.exception()  # or wait_all would report it as a call of the program's

    def _read_fault(self) -> faults.Fault:
        fields = self._fault()
        assert fields is not None
        return faults.Fault(*fields)

    def _explain(self) -> tuple[type[CollectiveError], str]:
        fault, started, membership = self._read_fault(), self._started(), self._world.membership
        assert membership is not None
        returncode = (
            None if fault.lost_rank is None else membership.blame(fault.lost_rank, fault.kind == "died")
        )
        activities = self._world.activities() if started else []
        scene = faults.Scene(
            self._world.rank,
            self._id,
            self._ranks,
            started,
            activities,
            self._timeout,
            returncode,
            membership.arena_in_shm,
        )
        return faults.explain(fault, scene)

    def _future_of(self, work: _native.Work) -> Future[list[Any]]:
        from .futures import WorkFuture

        if self._world.membership and not work._ended:
            return self._world.membership.get_notifier().future_of(work)
        future = WorkFuture(work)
        future._settle()
        return future

    def _awaiter_of(self, work: _native.Work) -> Generator[Any, None, list[Any]]:
        return Work.__await__(cast(Work, work))

    def _defer(self, sizes: Work, make_call: Callable[[], Work]) -> Work:
        """Reserve the next place for the async call that `make_call` issues once `sizes` is in."""
        from .deferred import DeferredLine

        if self._fake:
            return make_call()
        with self._world.lock:
            if self._deferred is None:
                self._deferred = DeferredLine(self)
        return self._deferred.add(sizes, make_call)

    def _fill_reserved(self) -> None:
        if self._deferred:
            self._deferred.issue_ready()


class World:
    """One rank's groups, from `init` to `shutdown`. Without a membership they are fake."""

    def __init__(self, rank: int, size: int, timeout: float, membership: Membership | None) -> None:
        self.rank, self.size, self.membership = rank, size, membership
        self.lock = threading.RLock()
        self._pid = os.getpid()
        self._groups: dict[ProcessGroup, None] = {}
        self._made: Counter[bytes] = Counter()
        try:
            self.group = self._make_world_group(timeout)
        except BaseException:
            if membership:
                membership.close()
            raise
        self._groups[self.group] = None

    def _make_world_group(self, timeout: float) -> ProcessGroup:
        group = ProcessGroup(self, tuple(range(self.size)), timeout)
        if self.membership:
            self._open(group, WORLD_ID, self.membership.directory.world_offset)
        return group

    def _make_group(self, ranks: tuple[int, ...], group_id: int, timeout: float) -> ProcessGroup:
        group = ProcessGroup(self, ranks, timeout)
        if self.membership:
            self._open(group, group_id, self.membership.directory.join(group_id, len(ranks), timeout))
        return group

    def _release(self, group: ProcessGroup) -> None:
        group._close()
        if self.membership and group._id != WORLD_ID:
            self.membership.directory.leave(group._offset, group._timeout)

    def _open(self, group: ProcessGroup, group_id: int, offset: int) -> None:
        assert self.membership is not None
        group._open(self.membership.job, group_id, offset)
        group._id, group._offset = group_id, offset
        group._change_timeout(group._timeout)

    def new_group(self, ranks: tuple[int, ...], timeout: float | None = None) -> ProcessGroup:
        """The k-th group that each member makes of the same ranks is the same group."""
        timeout = timeout or self.group._timeout
        if self.rank not in ranks:
            return ProcessGroup(self, ranks, timeout)
        with self.lock:
            members = blake2b(repr(ranks).encode(), digest_size=16).digest()
            digest = blake2b(b"%d" % self._made[members], key=members, digest_size=8).digest()
            group = self._make_group(ranks, int.from_bytes(digest, "little") | 1 << 63, timeout)
            self._made[members] += 1
            self._groups[group] = None
        return group

    def shares_host_with(self, rank: int) -> bool:
        return True

    def activities(self) -> list[Activity]:
        """By world rank."""
        return self.membership.activities() if self.membership else []

    def in_flight(self) -> list[_native.Work]:
        return self.membership.job.in_flight() if self.membership else []

    def wait_all(self) -> None:
        _issue_deferred(list(self._groups))
        first_error = None
        for work in self.in_flight():
            _wait_quietly(work)
            first_error = first_error or work.exception()
        if first_error:
            raise first_error

    def is_forked(self) -> bool:
        return os.getpid() != self._pid

    def close_groups(self, groups: list[ProcessGroup], finish_work: bool = True) -> None:
        if self.membership and self.is_forked():
            return  # they are the parent's
        with self.lock:
            groups = [group for group in groups if self._groups.pop(group, False) is None]
        try:
            if finish_work:
                self._finish_work(groups)
        finally:
            for group in groups:
                self._release(group)

    def _finish_work(self, groups: list[ProcessGroup]) -> None:
        """Peers learn at each stage what this rank will no longer do, so none waits for it in vain."""
        unreported = {group for group in groups if group._explanation is None}
        _issue_deferred(groups)
        closing = set(groups)
        pending = [work for work in self.in_flight() if work._group in closing]
        sends = [work for work in pending if work._kind == "send"]
        for sent_all, works in ((False, sends), (True, pending)):
            for group in groups:
                group._retire(sent_all)
            for work in works:
                _wait_quietly(work)
        for work in pending:
            if work._group in unreported and (error := work.exception()):
                unreported.remove(work._group)
                warnings.warn(
                    f"an async call failed, and nobody waited for it: {error}", RuntimeWarning, stacklevel=5
                )

    def close(self, finish_work: bool = True) -> None:
        try:
            self.close_groups(list(self._groups), finish_work)
        finally:
            if self.membership:
                self.membership.close()


def _issue_deferred(groups: list[ProcessGroup]) -> None:
    for group in groups:
        if group._deferred:
            group._deferred.issue_all()


def _wait_quietly(work: _native.Work) -> None:
    with contextlib.suppress(CollectiveError):
        work.wait()

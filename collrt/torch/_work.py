"""The handles that PyTorch gets. C++ calls `wait` and `get_future` on them, and crashes on None."""

from __future__ import annotations

import concurrent.futures
import contextlib
import datetime
import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch.distributed as dist
from torch import Tensor

from .._api.group import ProcessGroup
from .._api.work import Work as CoreWork
from .._diagnostics.errors import CollectiveTimeoutError
from ._future import CallFuture
from ._line import Line

NO_TIMEOUT = datetime.timedelta(0)


class Finished(dist.Work):
    """What every blocking call returns; making a new one would cost as much as the call."""

    def wait(self, timeout: datetime.timedelta = NO_TIMEOUT) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def is_success(self) -> bool:
        return True

    def exception(self) -> None:
        return None

    def result(self) -> Any:
        raise RuntimeError("a call with asyncOp=False has no result or future; its tensors are ready")

    get_future = result


class Handle(dist.Work):
    """An async call. Subclasses say how to wait for it."""

    def __init__(self, outputs: Sequence[Tensor], line: Line | None) -> None:
        super().__init__()
        self._outputs, self._line = list(outputs), line

    def _finish(self, seconds: float | None) -> bool:
        """Raise the call's error, or return whether it has ended within `seconds`."""
        raise NotImplementedError

    def _when_ended(self, action: Callable[[], None]) -> None:
        raise NotImplementedError

    def wait(self, timeout: datetime.timedelta | float | None = NO_TIMEOUT) -> bool:
        given = timeout.total_seconds() if isinstance(timeout, datetime.timedelta) else timeout
        seconds = given if given and given > 0 else None  # PyTorch says "no limit" with 0 or -1 ms
        if not self._finish(seconds):
            raise CollectiveTimeoutError(
                f"Operation timed out! It is still pending after the timeout of {seconds:g} s"
            )
        return True

    def is_completed(self) -> bool:
        try:
            return self._finish(0)
        except Exception:
            return True

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        try:
            self._finish(0)
        except Exception as error:
            return error
        return None

    def result(self) -> list[Tensor]:
        self._finish(None)
        return self._outputs

    def get_future(self) -> CallFuture:
        future = CallFuture(self.result, self._line)
        self._when_ended(future.settle)
        return future


def reworded(error: TimeoutError) -> TimeoutError:
    """Programs written for Gloo tell a time-out by the word " timeout "."""
    if not isinstance(error, CollectiveTimeoutError):  # a signal handler's
        return error
    return CollectiveTimeoutError(f"the group's timeout has passed: {error}")


def _ends_within(work: CoreWork, seconds: float | None) -> bool:
    if seconds == 0 and not work.is_completed():
        return False
    try:
        return work.wait(seconds)
    except CollectiveTimeoutError as error:
        raise reworded(error) from None
    except TimeoutError:
        return False


def _after(work: CoreWork | None, action: Callable[[], None]) -> None:
    if work is None or work.is_completed():
        action()
    else:
        work.get_future().add_done_callback(lambda _: action())


class Collective(Handle):
    """`call` is a future while the call waits for its turn in the line. It may then leave nothing to do."""

    def __init__(
        self,
        call: CoreWork | concurrent.futures.Future[CoreWork | None],
        outputs: Sequence[Tensor],
        line: Line,
    ) -> None:
        super().__init__(outputs, line)
        self._call = call

    def _finish(self, seconds: float | None) -> bool:
        call = self._call
        if not isinstance(call, concurrent.futures.Future):
            return _ends_within(call, seconds)
        start = time.monotonic()
        if not concurrent.futures.wait([call], seconds).done:
            return False
        work = call.result()
        return work is None or _ends_within(work, _left(seconds, start))

    def _when_ended(self, action: Callable[[], None]) -> None:
        if isinstance(self._call, concurrent.futures.Future):
            self._call.add_done_callback(
                lambda call: _after(None if call.exception() else call.result(), action)
            )
        else:
            _after(self._call, action)


class TimedCollective(Collective):
    """A call with a time-out of its own. As with the group's, the group is of no use once it passes."""

    def limit(self, seconds: float, group: ProcessGroup) -> TimedCollective:
        self._seconds, self._group, self._start = seconds, group, time.monotonic()
        self._expired = False
        return self

    def _finish(self, seconds: float | None) -> bool:
        if not self._expired:
            left = max(self._seconds - (time.monotonic() - self._start), 0)
            if seconds is not None and seconds < left:
                return super()._finish(seconds)
            if super()._finish(left):
                return True
            self._expired = True
            self._group._interrupt()
            with contextlib.suppress(Exception):  # only then are the tensors the caller's again
                super()._finish(None)
        raise CollectiveTimeoutError(f"the call's own timeout of {self._seconds:g} s has passed")

    def _when_ended(self, action: Callable[[], None]) -> None:
        assert self._line is not None
        self._line.add(action)  # somebody has to be waiting when the time is up


class Message(Handle):
    """A send or a receive. These end in any order, so they stay out of the line."""

    def __init__(self, work: CoreWork, outputs: Sequence[Tensor], ranks: tuple[int, ...]) -> None:
        super().__init__(outputs, None)
        self._work, self._ranks = work, ranks

    def _finish(self, seconds: float | None) -> bool:
        return _ends_within(self._work, seconds)

    def _when_ended(self, action: Callable[[], None]) -> None:
        _after(self._work, action)

    def _source_rank(self) -> int:
        return self._ranks.index(self._work.source_rank())

    source_rank = _source_rank


class Batch(Handle):
    """The async calls of one coalescing block."""

    def __init__(self, handles: list[Handle], line: Line) -> None:
        super().__init__([tensor for handle in handles for tensor in handle._outputs], line)
        self._handles = handles

    def _finish(self, seconds: float | None) -> bool:
        start = time.monotonic()
        return all(handle._finish(_left(seconds, start)) for handle in self._handles)

    def _when_ended(self, action: Callable[[], None]) -> None:
        pending = len(self._handles) + 1
        ended = itertools.count(1)

        def count() -> None:
            if next(ended) == pending:
                action()

        for handle in self._handles:
            handle._when_ended(count)
        count()


def _left(seconds: float | None, start: float) -> float | None:
    return seconds and max(seconds - (time.monotonic() - start), 0)

"""The handles that PyTorch gets. C++ calls `wait` and `get_future` on them, and crashes on None."""

import datetime
import itertools
import sys
import time
from collections.abc import Callable, Sequence

import torch.distributed as dist
from torch import Tensor

from .._api.group import ProcessGroup
from .._diagnostics.errors import CollectiveTimeoutError
from .._native import Work as CoreWork
from . import _ddp
from ._future import CallFuture, call_in_turn
from ._timeouts import ends_within, group_timeout, seconds_left

NO_TIMEOUT = datetime.timedelta(0)
_SHORTEST_TIMEOUT = 1e-3
_SECONDS_TO_NAME_ABSENT_RANKS = 5.0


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

    def result(self) -> list[Tensor]:
        raise RuntimeError("a call with asyncOp=False has no result or future; its tensors are ready")

    get_future = result  # type: ignore[assignment]


class Handle(dist.Work):
    """An async call. Subclasses say how to wait for it."""

    def __init__(self, outputs: Sequence[Tensor], group: ProcessGroup | None) -> None:
        super().__init__()
        self._outputs, self._group = list(outputs), group

    def _ends_within(self, seconds: float | None) -> bool:
        """Wait. Whatever this raises comes from a signal handler, and the call may still be pending."""
        raise NotImplementedError

    def _error(self) -> BaseException | None:
        """How the call, which has ended, failed."""
        raise NotImplementedError

    def _when_ended(self, action: Callable[[], object]) -> None:
        raise NotImplementedError

    def _outcome(self) -> list[Tensor] | BaseException:
        self._ends_within(None)
        return self._error() or self._outputs

    def wait(self, timeout: datetime.timedelta | float | None = NO_TIMEOUT) -> bool:
        given = timeout.total_seconds() if isinstance(timeout, datetime.timedelta) else timeout
        seconds = given if given and given > 0 else None  # PyTorch says "no limit" with 0 or -1 ms
        if not self._ends_within(seconds):
            raise CollectiveTimeoutError(
                f"Operation timed out! It is still pending after the timeout of {seconds:g} s"
            )
        if error := self._error():
            raise error
        return True

    def is_completed(self) -> bool:
        return self._ends_within(0)

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> BaseException | None:
        return self._error() if self._ends_within(0) else None

    def result(self) -> list[Tensor]:
        self.wait()
        return self._outputs

    def get_future(self) -> CallFuture:
        future = CallFuture(self._outcome, self._group)
        self._when_ended(future.settle)
        if _ddp.is_reducer(sys._getframe().f_back):
            _ddp.finish_with_backward(future, self._outputs)
        return future


def reworded(error: BaseException | None) -> BaseException | None:
    """Programs written for Gloo tell a time-out by the word " timeout "."""
    if not isinstance(error, CollectiveTimeoutError):
        return error
    return CollectiveTimeoutError(f"the group's timeout has passed: {error}")


class Collective(Handle):
    def __init__(self, work: CoreWork, outputs: Sequence[Tensor], group: ProcessGroup | None) -> None:
        super().__init__(outputs, group)
        self._work = work

    def _ends_within(self, seconds: float | None) -> bool:
        return ends_within(self._work, seconds)

    def _error(self) -> BaseException | None:
        return reworded(self._work.exception())

    def _when_ended(self, action: Callable[[], object]) -> None:
        if self._work.is_completed():
            action()
        else:
            self._work.get_future().add_done_callback(lambda _: action())


class TimedCollective(Collective):
    """A call with a time-out of its own. As with the group's, the group is of no use once it passes."""

    _group: ProcessGroup

    def limit(self, seconds: float) -> "TimedCollective":
        self._seconds, self._start, self._expired = seconds, time.monotonic(), False
        return self

    def _ends_within(self, seconds: float | None) -> bool:
        left = max(self._seconds - (time.monotonic() - self._start), 0)
        if seconds is not None and seconds < left:
            return super()._ends_within(seconds)
        if not super()._ends_within(left):
            self._expire()
        return True

    def _expire(self) -> None:
        """Let the group's own time-out strike now, since that one names the absent ranks."""
        self._expired = True
        with group_timeout(self._group, _SHORTEST_TIMEOUT):
            ended = super()._ends_within(_SECONDS_TO_NAME_ABSENT_RANKS)
        if not ended:
            self._group._interrupt()
            super()._ends_within(None)  # only then are the tensors the caller's again

    def _error(self) -> BaseException | None:
        error = super()._error()
        if error and self._expired:
            _, found, absent = str(error).partition("waiting for")
            cause = f", {found}{absent}" if found else f": {error}"
            return CollectiveTimeoutError(f"the call's own timeout of {self._seconds:g} s has passed{cause}")
        return error

    def _when_ended(self, action: Callable[[], object]) -> None:
        call_in_turn(self._group, action)  # somebody has to be waiting when the time is up


class Message(Collective):
    """A send or a receive. These end in any order, so they never queue behind callbacks."""

    def __init__(self, work: CoreWork, outputs: Sequence[Tensor], ranks: tuple[int, ...]) -> None:
        super().__init__(work, outputs, None)
        self._ranks = ranks

    def _source_rank(self) -> int:
        return self._ranks.index(self._work.source_rank())

    source_rank = _source_rank


class Batch(Handle):
    """The async calls of one coalescing block."""

    def __init__(self, handles: list[Handle], group: ProcessGroup) -> None:
        super().__init__([tensor for handle in handles for tensor in handle._outputs], group)
        self._handles = handles

    def _ends_within(self, seconds: float | None) -> bool:
        start = time.monotonic()
        return all(handle._ends_within(seconds_left(seconds, start)) for handle in self._handles)

    def _error(self) -> BaseException | None:
        return next(filter(None, (handle._error() for handle in self._handles)), None)

    def _when_ended(self, action: Callable[[], object]) -> None:
        pending = len(self._handles) + 1
        ended = itertools.count(1)

        def count() -> None:
            if next(ended) == pending:
                action()

        for handle in self._handles:
            handle._when_ended(count)
        count()

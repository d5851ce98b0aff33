"""The handles that PyTorch gets. C++ calls `wait` and `get_future` on them, and crashes on None."""

from __future__ import annotations

import concurrent.futures
import contextlib
import datetime
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch import Tensor

from .._core.errors import CollectiveError, CollectiveTimeoutError
from .._core.group import ProcessGroup
from .._core.work import Work as CoreWork

if TYPE_CHECKING:
    from ._line import Line

NO_TIMEOUT = datetime.timedelta(0)
TensorFuture = torch.futures.Future[list[Tensor]]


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

    def __init__(self, outputs: Sequence[Tensor]) -> None:
        super().__init__()
        self._outputs = list(outputs)
        self._future: TensorFuture | None = None

    def _finish(self, seconds: float | None) -> bool:
        """Raise the call's error, or return whether it has ended within `seconds`."""
        raise NotImplementedError

    def _settle_later(self, future: TensorFuture) -> None:
        raise NotImplementedError

    def wait(self, timeout: datetime.timedelta | None = NO_TIMEOUT) -> bool:
        seconds = timeout.total_seconds() if timeout and timeout > NO_TIMEOUT else None
        if not self._finish(seconds):
            raise CollectiveTimeoutError(f"Operation timed out! It is still pending after {seconds:g} s")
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

    def get_future(self) -> TensorFuture:
        if self._future is None:
            # Only `then` can make a future that C++ sees as failed; after set_exception, DDP crashes.
            source: TensorFuture = torch.futures.Future()
            self._future = source.then(torch.futures.Future.value)
            self._settle_later(source)
        return self._future

    def _settle(self, future: TensorFuture) -> None:
        try:
            outputs = self.result()
        except Exception as error:
            future.set_exception(error)  # type: ignore[arg-type]
        else:
            future.set_result(outputs)


def _ends_within(work: CoreWork, seconds: float | None) -> bool:
    if seconds == 0 and not work.is_completed():
        return False
    try:
        return work.wait(seconds)
    except TimeoutError as error:
        if isinstance(error, CollectiveError):
            raise
        return False


class Collective(Handle):
    """`call` is a future while the call waits for its turn in the line. It may then leave nothing to do."""

    def __init__(
        self,
        call: CoreWork | concurrent.futures.Future[CoreWork | None],
        outputs: Sequence[Tensor],
        line: Line,
    ) -> None:
        super().__init__(outputs)
        self._call, self._line = call, line

    def _finish(self, seconds: float | None) -> bool:
        call = self._call
        if not isinstance(call, concurrent.futures.Future):
            return _ends_within(call, seconds)
        start = time.monotonic()
        if not concurrent.futures.wait([call], seconds).done:
            return False
        work = call.result()
        return work is None or _ends_within(work, _left(seconds, start))

    def _settle_later(self, future: TensorFuture) -> None:
        # A callback may wait for this future, and then nobody else would settle it.
        if self._line.is_calling_back() or (not self._line.busy and self.is_completed()):
            self._settle(future)
        else:
            self._line.add(lambda: self._finish(None), lambda: self._settle(future))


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
        raise CollectiveTimeoutError(
            f"Operation Timed out after its own timeout of {self._seconds:g} s: not every rank made the call"
        )


class Message(Handle):
    """A send or a receive. These end in any order, so they stay out of the line."""

    def __init__(self, work: CoreWork, outputs: Sequence[Tensor], ranks: tuple[int, ...]) -> None:
        super().__init__(outputs)
        self._work, self._ranks = work, ranks

    def _finish(self, seconds: float | None) -> bool:
        return _ends_within(self._work, seconds)

    def _settle_later(self, future: TensorFuture) -> None:
        self._work.get_future().add_done_callback(lambda _: self._settle(future))

    def _source_rank(self) -> int:
        return self._ranks.index(self._work.source_rank())

    source_rank = _source_rank


class Batch(Handle):
    """The async calls of one coalescing block."""

    def __init__(self, handles: list[Handle]) -> None:
        super().__init__([tensor for handle in handles for tensor in handle._outputs])
        self._handles = handles

    def _finish(self, seconds: float | None) -> bool:
        start = time.monotonic()
        return all(handle._finish(_left(seconds, start)) for handle in self._handles)

    def _settle_later(self, future: TensorFuture) -> None:
        parts = torch.futures.collect_all([handle.get_future() for handle in self._handles])
        parts.add_done_callback(lambda _: self._settle(future))


def _left(seconds: float | None, start: float) -> float | None:
    return seconds and max(seconds - (time.monotonic() - start), 0)

"""The handle of an async call."""

from __future__ import annotations

import abc
import datetime
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

from .. import _native

if TYPE_CHECKING:
    from concurrent.futures import Future


class Work(abc.ABC):
    """An async call. It advances while Python computes or sleeps, keeps its arrays alive, and finishes even
    if this handle is dropped. Leave its arrays alone until it has. `await work` gives its result."""

    __module__ = "collrt"

    @abc.abstractmethod
    def wait(self, timeout: float | datetime.timedelta | None = None) -> bool:
        """Wait for the call and return True, or raise its error.

        If `timeout` passes first, raise a plain TimeoutError and leave the call pending.
        """

    @abc.abstractmethod
    def is_completed(self) -> bool:
        """Whether the call has ended, well or not."""

    @abc.abstractmethod
    def exception(self) -> BaseException | None:
        """The error of a call that has failed, else None. Does not wait."""

    @abc.abstractmethod
    def result(self) -> list[Any]:
        """Wait, and return the list of the call's output arrays."""

    @abc.abstractmethod
    def get_future(self) -> Future[list[Any]]:
        """A future of the result. Its callbacks may run on another thread, and may make calls."""

    def source_rank(self) -> int:
        """Wait for an irecv, and return the sender's world rank."""
        raise ValueError("only the Work of an irecv has a source rank")

    def tag(self) -> int:
        """Wait for an irecv, and return the tag of its message."""
        raise ValueError("only the Work of an irecv has a tag")

    def cancel(self) -> bool:
        """Withdraw a receive that has matched nothing, and say whether it was. Its result is then `[]`."""
        return False

    def __await__(self) -> Generator[Any, None, list[Any]]:
        import asyncio

        return asyncio.wrap_future(self.get_future()).__await__()


Work.register(_native.Work)

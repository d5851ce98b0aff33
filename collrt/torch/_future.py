"""The torch future of an async call."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor

from ._callbacks import CallbackQueue

Result = TypeVar("Result")
TorchFuture = torch.futures.Future


class _Failure:
    """The value of a failed future, since Python cannot make C++ see one as failed.

    DDP looks for the tensors in a value by pickling it, and crashes if there are none, as after
    `set_exception`. Here it gets the error instead.
    """

    def __init__(self, error: BaseException) -> None:
        self._error = error.with_traceback(None)

    def throw(self) -> NoReturn:
        raise copy.copy(self._error)

    def __reduce__(self) -> NoReturn:
        self.throw()


class CallFuture(TorchFuture[list[Tensor]]):
    """Waiting on it drives the call, so a callback can wait for it whichever thread that blocks."""

    def __init__(
        self, get_outcome: Callable[[], list[Tensor] | BaseException], callbacks: CallbackQueue | None
    ) -> None:
        super().__init__()
        self._get_outcome, self._callbacks = get_outcome, callbacks
        self._settling = threading.Lock()

    def settle(self) -> bool:
        """Wait for the call, take its outcome unless another thread does, and return whether it went well."""
        outcome: Any = self._get_outcome()
        failed = isinstance(outcome, BaseException)
        if self._settling.acquire(blocking=False):
            if failed:
                outcome = _Failure(outcome)
                self._set_unwrap_func(_Failure.throw)
            self.set_result(outcome)
        return not failed

    def wait(self) -> list[Tensor]:
        self._finish()
        return self.value()

    def then(self, callback: Callable[[TorchFuture[list[Tensor]]], Result]) -> TorchFuture[Result]:
        if self._callbacks is None or self._can_call_back_now():
            return super().then(callback)
        gate: TorchFuture[None] = TorchFuture()
        result = gate.then(lambda _: callback(self))
        self._open_in_turn(gate, self._callbacks)
        return result

    def add_done_callback(self, callback: Callable[[TorchFuture[list[Tensor]]], None]) -> None:
        if self._callbacks is None or self._can_call_back_now():
            return super().add_done_callback(callback)
        gate: TorchFuture[None] = TorchFuture()
        gate.add_done_callback(lambda _: callback(self))
        self._open_in_turn(gate, self._callbacks)

    def _can_call_back_now(self) -> bool:
        return self.done() and not (self._callbacks and self._callbacks.busy)

    def _open_in_turn(self, gate: TorchFuture[None], callbacks: CallbackQueue) -> None:
        def open_gate() -> None:
            self._finish()
            gate.set_result(None)

        callbacks.add(open_gate)

    def _finish(self) -> None:
        if not self.done():
            self.settle()
        if not self.done():  # another thread is about to set it
            super().then(lambda _: None).wait()  # a plain wait would raise the failure

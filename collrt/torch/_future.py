"""The torch future of an async call."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor

from ._line import Line

Result = TypeVar("Result")
TorchFuture = torch.futures.Future


class _Failure:
    """The value of a failed future, since Python cannot make C++ see one as failed.

    DDP looks for the tensors in a value by pickling it, and crashes if there are none, as after
    `set_exception`. Here it gets the error instead.
    """

    def __init__(self, error: Exception) -> None:
        self._error = error.with_traceback(None)

    def throw(self) -> NoReturn:
        raise copy.copy(self._error)

    def __reduce__(self) -> NoReturn:
        self.throw()


class CallFuture(TorchFuture[list[Tensor]]):
    """Waiting on it drives the call, so a callback can wait for it whichever thread that blocks."""

    def __init__(self, get_result: Callable[[], list[Tensor]], line: Line | None) -> None:
        super().__init__()
        self._get_result, self._line = get_result, line
        self._settling = threading.Lock()

    def settle(self) -> None:
        """Wait for the call, and take its outcome unless another thread is doing that."""
        outcome: Any
        try:
            outcome = self._get_result()
        except Exception as error:
            outcome = _Failure(error)
        if self._settling.acquire(blocking=False):
            if isinstance(outcome, _Failure):
                self._set_unwrap_func(_Failure.throw)
            self.set_result(outcome)

    def wait(self) -> list[Tensor]:
        self._finish()
        return self.value()

    def then(self, callback: Callable[[TorchFuture[list[Tensor]]], Result]) -> TorchFuture[Result]:
        if self._line is None or self._can_call_back_now():
            return super().then(callback)
        gate: TorchFuture[None] = TorchFuture()
        result = gate.then(lambda _: callback(self))
        self._open_in_turn(gate, self._line)
        return result

    def add_done_callback(self, callback: Callable[[TorchFuture[list[Tensor]]], None]) -> None:
        if self._line is None or self._can_call_back_now():
            return super().add_done_callback(callback)
        gate: TorchFuture[None] = TorchFuture()
        gate.add_done_callback(lambda _: callback(self))
        self._open_in_turn(gate, self._line)

    def _can_call_back_now(self) -> bool:
        return self.done() and not (self._line and self._line.busy)

    def _open_in_turn(self, gate: TorchFuture[None], line: Line) -> None:
        def open_gate() -> None:
            self._finish()
            gate.set_result(None)

        line.add(open_gate)

    def _finish(self) -> None:
        if not self.done():
            self.settle()
        if not self.done():  # another thread is about to set it
            torch.futures.collect_all([self]).wait()

"""The torch future of an async call.

A callback may start collectives, as PowerSGD's do, while the main thread starts the next bucket's. Left to
race, ranks would make them in different orders. So a callback is an operation, which holds its group: every
rank makes its calls as if each callback had run the moment it was attached.
"""

import copy
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import torch

from .. import _native
from .._api.group import ProcessGroup
from .._api.operation import start
from .._platform.locks import Lock

Result = TypeVar("Result")
TorchFuture = torch.futures.Future


IN_TURN = _native.Operation("", None, ())


def call_in_turn(group: ProcessGroup, action: Callable[[], Any]) -> None:
    try:
        start(IN_TURN, group, action)
    except (ValueError, RuntimeError):  # a group that takes no more calls has no order to keep
        action()


class _Failure:
    """The value of a failed future, since Python cannot make C++ see one as failed.

    DDP looks for the tensors in a value by pickling it, and crashes if there are none, as after
    `set_exception`. It prints a hook's value that is no tensor. Either way it gets the error instead.
    """

    def __init__(self, error: BaseException) -> None:
        self._error = error.with_traceback(None)

    def throw(self) -> NoReturn:
        raise copy.copy(self._error)

    __reduce__ = __str__ = throw


class CallFuture(TorchFuture[Any]):
    """Waiting on it drives the call, so a callback can wait for it whichever thread that blocks."""

    def __init__(self, get_outcome: Callable[[], Any], group: ProcessGroup | None) -> None:
        """The outcome is the value, or an exception. Without a group, callbacks keep no order."""
        super().__init__()
        self._get_outcome, self._group = get_outcome, group
        self._settling = Lock()

    def settle(self) -> bool:
        """Wait for the call, take its outcome unless another thread has, and return whether it went well."""
        outcome = self._get_outcome()
        failed = isinstance(outcome, BaseException)
        with self._settling:
            if not self.done():
                if failed:
                    self._set_unwrap_func(_Failure.throw)
                self.set_result(_Failure(outcome) if failed else outcome)
        return not failed

    def wait(self) -> Any:
        if not self.done():
            self.settle()
        return self.value()

    def then(self, callback: Callable[[TorchFuture[Any]], Result]) -> TorchFuture[Result]:
        if self._group is None:
            return super().then(callback)
        gate: TorchFuture[None] = TorchFuture()
        called = gate.then(lambda _: callback(self))
        result = CallFuture(lambda: _outcome_of(called), self._group)  # so that its callbacks keep the order
        self._open_in_turn(self._group, gate, result.settle)
        return result

    def add_done_callback(self, callback: Callable[[TorchFuture[Any]], None]) -> None:
        if self._group is None:
            return super().add_done_callback(callback)
        gate: TorchFuture[None] = TorchFuture()
        gate.add_done_callback(lambda _: callback(self))
        self._open_in_turn(self._group, gate, bool)

    def _open_in_turn(self, group: ProcessGroup, gate: TorchFuture[None], after: Callable[[], bool]) -> None:
        def open_gate() -> None:
            self.settle()
            gate.set_result(None)
            after()

        if self.done() and _native.await_operations(group, 0):
            open_gate()
        else:
            call_in_turn(group, open_gate)


def _outcome_of(future: TorchFuture[Any]) -> Any:
    try:
        return future.wait()
    except RuntimeError as error:  # into which PyTorch turns whatever a callback raises
        return error

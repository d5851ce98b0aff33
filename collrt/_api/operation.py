"""Public calls of several steps. native/python/work/operation.h says what an operation guarantees."""

import contextvars
import threading
from _blake2 import blake2b  # hashlib's, without loading OpenSSL in every rank
from collections.abc import Callable
from typing import Any, NoReturn

from .. import _native
from .._diagnostics.errors import CollectiveError
from .group import ProcessGroup


def signature_of(*values: object) -> int:
    """A hash of what the ranks must agree on, by its repr, which must be the same in every process."""
    return int.from_bytes(blake2b(repr(values).encode(), digest_size=8).digest(), "little")


class _Task:
    """What the extension calls, with the Work, when an async operation has its turn."""

    def __init__(self, group: ProcessGroup, resume: Callable[[_native.Work], Any]) -> None:
        self._group, self._resume = group, [resume]  # its arrays go with the thread that runs it

    def __call__(self, work: _native.Work) -> None:
        """A new thread of the extension is not listed by `threading`, so `simulate` would not see it work."""
        if _native.holds(self._group):
            return self._run(work)
        thread = threading.Thread(target=self._run, args=[work], name="collrt-operation", daemon=True)
        vars(thread)["_holds"], self._group._has_had_threads = id(self._group), True
        try:
            thread.start()
        except RuntimeError:  # the system has no thread to spare
            thread.run()

    def _run(self, work: _native.Work) -> None:
        while following := self._resume.pop()(work):
            self, work = following


def start(
    operation: _native.Operation, group: ProcessGroup, function: Callable[[], list[Any]], outputs: Any = ()
) -> _native.Work:
    """The async form: take the group's next place now, and run the function on a thread when its turn comes.

    What it returns is the Work's result. `outputs` is a tuple of the arrays that it writes, or their plan.
    """
    context = contextvars.copy_context()  # it holds the world of a simulated rank
    task = _Task(group, lambda work: context.run(operation.resume, work, function))
    return operation.start(group, task, outputs)


def raise_shared(error: BaseException) -> NoReturn:
    """Raise what every member raises at this point, so that the groups stay in step and usable."""
    _native.failure_is_shared()
    raise error


def end_group(group: ProcessGroup, error: CollectiveError, call: str) -> NoReturn:
    """Break the group in the call of that name, and raise. Its later calls repeat the error."""
    group._communicator.explanation = type(error), str(error)
    group._communicator.abort(call)
    raise error

"""Public calls of several steps. native/python/work/operation.h says what an operation guarantees."""

from __future__ import annotations

import contextvars
import threading
from _blake2 import blake2b  # hashlib's, without loading OpenSSL in every rank
from collections.abc import Callable
from typing import Any, NoReturn, cast

from .. import _native
from .._diagnostics.errors import MismatchError
from .group import ProcessGroup
from .work import Work


def signature_of(*values: object) -> int:
    """A hash of what the ranks must agree on, by its repr, which must be the same in every process."""
    return int.from_bytes(blake2b(repr(values).encode(), digest_size=8).digest(), "little")


def start(
    operation: _native.Operation, group: ProcessGroup, function: Callable[..., list[Any]], *args: Any
) -> Work:
    """The async form: take the group's next place now, and run the function on a thread when its turn comes.

    What the function returns is the Work's result.
    """
    context = contextvars.copy_context()  # it holds the world of a simulated rank

    def task(work: _native.Work) -> None:
        """It runs on a thread that `threading` does not list, and so `simulate` would not see at work."""
        arguments = (operation.resume, work, function, *args)
        thread = threading.Thread(target=context.run, args=arguments, name="collrt-operation", daemon=True)
        try:
            thread.start()
        except RuntimeError:  # the system has no thread to spare
            thread.run()

    return cast(Work, operation.start(group, task))


def raise_shared(error: BaseException) -> NoReturn:
    """Raise what every member raises at this point, so that the groups stay in step and usable."""
    _native.failure_is_shared()
    raise error


def raise_mismatch(message: str, group: ProcessGroup) -> NoReturn:
    """End the group over a mismatch that every member has seen. Its later calls repeat the error."""
    group._communicator.explanation = MismatchError, message
    group._communicator.abort(message.partition(":")[0])
    raise MismatchError(message)

"""What spawn and simulate have in common: their arguments, a rank's life, and whose error to raise."""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, cast

from .. import _native
from .._api import init
from .._diagnostics.errors import CollectiveError, PeerLostError

Result = TypeVar("Result")


def check_arguments(fn: object, n: int) -> int:
    if not callable(fn):
        raise TypeError(f"fn must be callable, not {type(fn).__name__}")
    if inspect.iscoroutinefunction(fn):
        raise TypeError("fn is async, and nothing would await it; pass lambda: asyncio.run(fn())")
    size = operator.index(n)
    if not 1 <= size <= _native.MAX_RANKS:
        raise ValueError(f"n must be from 1 to {_native.MAX_RANKS}, not {size}")
    return size


def live_as_rank(fn: Callable[..., Result], args: Iterable[Any]) -> Result:
    """If this raises, the caller reports the error and then leaves, so that peers fail only afterwards."""
    init.init()
    try:
        result = fn(*args)
    except SystemExit as request:
        # Raised in the caller, this would end the whole program early and in silence, as a success.
        if request.code not in (None, 0):
            raise
        result = cast(Result, None)
    init.shutdown()
    return result


def is_consequence(error: BaseException) -> bool:
    return isinstance(error, PeerLostError)


def first_cause(errors: Mapping[int, BaseException]) -> int:
    """Of the ranks that failed, in this order, the first with an error of its own."""
    return min(
        errors, key=lambda rank: isinstance(errors[rank], CollectiveError) + is_consequence(errors[rank])
    )


def note_rank(error: BaseException, rank: int, size: int) -> BaseException:
    # Not add_note, which a frozen dataclass refuses and Python 3.10 lacks.
    vars(error)["__notes__"] = [*getattr(error, "__notes__", ()), f"raised on rank {rank} of {size}"]
    return error

"""What spawn, simulate and Pool have in common: their arguments, a rank's life, and whose error to raise."""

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


def result_of(fn: Callable[..., Result], args: Iterable[Any], kwargs: Mapping[str, Any]) -> Result:
    try:
        return fn(*args, **kwargs)
    except SystemExit as request:
        # Raised in the caller, this would end the whole program early and in silence, as a success.
        if request.code not in (None, 0):
            raise
        return cast(Result, None)


def run_as_rank(fn: Callable[..., Result], args: Iterable[Any]) -> Result:
    """If this raises, the caller reports the error and then leaves, so that peers fail only afterwards."""
    init.init()
    result = result_of(fn, args, {})
    init.shutdown()
    return result


class Outcomes:
    """The ranks' results and errors, in the order in which they came."""

    def __init__(self) -> None:
        self.results: dict[int, Any] = {}
        self.errors: dict[int, BaseException] = {}
        self._crashed: set[int] = set()

    def add(self, rank: int, result: Any, error: BaseException | None) -> None:
        if error is None:
            self.results[rank] = result
        else:
            self.errors[rank] = error

    def add_crash(self, rank: int, error: PeerLostError) -> None:
        self.errors[rank] = error
        self._crashed.add(rank)

    def _only_lost_a_peer(self, rank: int) -> bool:
        return isinstance(self.errors[rank], PeerLostError) and rank not in self._crashed

    @property
    def cause_is_known(self) -> bool:
        return not all(map(self._only_lost_a_peer, self.errors))

    def culprit(self) -> int:
        """Of the ranks that failed, the first with an error of its own; else the first that crashed."""

        def remoteness(rank: int) -> tuple[bool, ...]:
            error, survived = self.errors[rank], rank not in self._crashed
            return isinstance(error, CollectiveError), isinstance(error, PeerLostError), survived

        return min(self.errors, key=remoteness)

    def results_or_raise(self, size: int) -> list[Any]:
        if not self.errors:
            return [self.results[rank] for rank in range(size)]
        error = self.errors[rank := self.culprit()]
        # Not add_note, which a frozen dataclass refuses and Python 3.10 lacks.
        vars(error)["__notes__"] = [*getattr(error, "__notes__", ()), f"raised on rank {rank} of {size}"]
        raise error

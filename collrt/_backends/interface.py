"""What a back end supplies: a `Backend` for the rank, and a `Communicator` for each of its groups.

A back end checks no argument and has no handles of its own. The extension plans each call and gives it to
the communicator's `data_path`; native/python/backends/interface.h is that half of the interface.
"""

import abc
from collections.abc import Callable

from .. import _native
from .._diagnostics.errors import CollectiveError

Explanation = tuple[type[CollectiveError], str]


class Communicator(abc.ABC):
    """One member's connection to a group."""

    data_path: _native.EngineGroup | str | None = None  # text refuses all calls, and None fakes them
    has_peers = True
    closes_anywhere = False  # `close` is safe wherever the garbage collector may run
    explanation: Explanation | None = None  # set once the group's fault has been reported

    def error(self) -> CollectiveError:
        """The error of a broken group. It is new each time, since raising one again piles up tracebacks."""
        if self.explanation is None:
            self.explanation = self.explain()
        error, message = self.explanation
        return error(message)

    @abc.abstractmethod
    def explain(self) -> Explanation:
        """Why the group has broken."""

    @abc.abstractmethod
    def set_timeout(self, seconds: float) -> None:
        """How long a call may make no progress."""

    @abc.abstractmethod
    def interrupt(self) -> None:
        """If a call is pending, fail it and break the group, for all members."""

    @abc.abstractmethod
    def abort(self, call: str, /) -> None:
        """Break the group for all members: in the pending call, or else in the one of that name."""

    @abc.abstractmethod
    def retire(self, sent_all: bool) -> None:
        """Tell the members that this rank issues no more calls, or also has nothing left to send."""

    @abc.abstractmethod
    def close(self) -> None:
        """Fail the pending calls and free the group."""

    def shrink(self, ranks: tuple[int, ...], timeout: float) -> tuple[tuple[int, ...], int]:
        """Agree with the live members on which of `ranks` survive, and on a number for their new group."""
        raise NotImplementedError("shrink needs a group whose members are all on one host")


class Backend(abc.ABC):
    """One rank's connection to its job."""

    rank: int
    size: int
    close_world: Callable[[], None]  # set by the world, for a back end whose transport is about to end

    @abc.abstractmethod
    def open_group(self, ranks: tuple[int, ...], group_id: int, timeout: float) -> Communicator:
        """Join the group of these world ranks, without waiting for them. All members pass the same id."""

    def shares_host_with(self, rank: int) -> bool:
        return True

    @abc.abstractmethod
    def close(self, failing: bool) -> None:
        """Leave the job. With `failing`, the process's exit must not wait for the other ranks."""

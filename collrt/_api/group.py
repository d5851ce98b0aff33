"""Process groups."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from .. import _native
from .._backends.fake import FakeCommunicator
from .._backends.interface import Communicator
from .._diagnostics.errors import CollectiveError
from .._diagnostics.wording import name_ranks
from .work import Work

if TYPE_CHECKING:
    from .deferred import DeferredLine
    from .world import World


class ProcessGroup(_native.Group):
    """Ranks that make calls together. It comes from `init` or `new_group`."""

    __module__ = "collrt"

    def __init__(
        self, world: World, ranks: tuple[int, ...], timeout: float, communicator: Communicator | None
    ) -> None:
        """A rank that is no member has no communicator."""
        self._rank = ranks.index(world.rank) if communicator else None
        super().__init__(ranks, -1 if self._rank is None else self._rank)
        self._world, self._ranks, self._timeout = world, ranks, timeout
        self._communicator = communicator or FakeCommunicator()
        self._fake = self._communicator.data_path is None
        self._deferred: DeferredLine | None = None
        if communicator:
            self._attach(world.calls, communicator, communicator.data_path)

    @property
    def rank(self) -> int | None:
        """This process's place in the group; None if it is no member."""
        return self._rank

    @property
    def size(self) -> int:
        """The number of members."""
        return len(self._ranks)

    @property
    def ranks(self) -> tuple[int, ...]:
        """The members' world ranks, in the group's order."""
        return self._ranks

    def close(self) -> None:
        """Finish the group's pending calls and free it. This waits for no other member."""
        self._world.close_groups([self])

    def __repr__(self) -> str:
        return f"<ProcessGroup of {name_ranks(self._ranks)}; rank {self._rank}>"

    def __reduce__(self) -> Any:
        raise TypeError(
            "a ProcessGroup belongs to its rank and cannot be pickled or copied; pass on its .ranks"
        )

    def _change_timeout(self, seconds: float) -> None:
        self._timeout = seconds
        self._communicator.set_timeout(seconds)

    def _interrupt(self) -> None:
        self._communicator.interrupt()

    def _fail(self, error: CollectiveError) -> NoReturn:
        """End the group with a fault that only Python has seen. Its later calls repeat the error."""
        self._communicator.explanation = type(error), str(error)
        self._communicator.abort()
        raise error

    def _defer(self, sizes: Work, make_call: Callable[[], Work]) -> Work:
        """Reserve the next place for the async call that `make_call` issues once `sizes` is in."""
        from .deferred import DeferredLine

        if self._fake:
            return make_call()
        with self._world.lock:
            if self._deferred is None:
                self._deferred = DeferredLine(self)
        return self._deferred.add(sizes, make_call)

    def _fill_reserved(self) -> None:
        if self._deferred:
            self._deferred.issue_ready()

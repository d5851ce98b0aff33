"""Process groups."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .. import _native
from .._backends.fake import FakeCommunicator
from .._backends.interface import Communicator
from .._diagnostics.wording import name_ranks

if TYPE_CHECKING:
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

    def _supplies_data_of(self, member: int) -> bool:
        """Whether this rank is that member, or stands in for it on a back end that has no peers."""
        return member == self._rank or not self._communicator.has_peers

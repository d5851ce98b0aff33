"""The groups of the core that serve PyTorch, and closing them: on request, and at exit."""

from __future__ import annotations

import os
from collections.abc import Sequence

import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store

from .._api.exiting import close_at_exit
from .._api.group import ProcessGroup, World
from .._backends.hosts.store import join_through_store
from ._calls import Calls
from ._gloo_calls import GlooCalls

# Until a group closes, peers cannot learn that it makes no more calls, and a callback may be waiting for one
# of theirs that waits for this rank in turn.
_CALLBACK_PATIENCE = 5.0


class OpenGroup:
    """A group of the core that serves PyTorch. `gloo_devices` is not None if it stands in for Gloo's."""

    def __init__(self, world: World, core: ProcessGroup, gloo_devices: frozenset[str] | None) -> None:
        self.world, self.core, self.gloo_devices = world, core, gloo_devices
        self.name = "collrt" if gloo_devices is None else "gloo"
        self.calls = Calls(core) if gloo_devices is None else GlooCalls(core)
        self.process_group: dist.ProcessGroup | None = None
        self._store: Store | None = None  # only of a world's own group
        open_groups.append(self)

    @classmethod
    def join(
        cls, store: Store, rank: int, size: int, timeout: float, gloo_devices: frozenset[str] | None
    ) -> OpenGroup:
        world = World(join_through_store(store, rank, size, timeout), timeout)
        world.patience, world.is_lenient = _CALLBACK_PATIENCE, True
        close_at_exit(world, _close_all)
        group = cls(world, world.group, gloo_devices)
        group._store = store
        return group

    def split(self, members: Sequence[int], timeout: float) -> OpenGroup:
        ranks = tuple(self.core.ranks[member] for member in members)
        return OpenGroup(self.world, self.world.new_group(ranks, timeout), self.gloo_devices)

    def shrink(self, excluded: Sequence[int], timeout: float) -> OpenGroup:
        """PyTorch destroys the old group next. If that ends its world, the survivors need a new one."""
        members = sorted(set(range(self.core.size)).difference(excluded))
        if self._store is None:
            return self.split(members, timeout)
        store, rank = PrefixStore("shrunk/", self._store), members.index(self.core.rank)  # type: ignore[arg-type]
        return self.join(store, rank, len(members), timeout, self.gloo_devices)

    def close(self, finish_work: bool) -> None:
        """A world's own group takes the others with it."""
        if self not in open_groups:
            return
        is_last = self.core is self.world.group
        closing = [other for other in open_groups if other.world is self.world] if is_last else [self]
        for other in closing:
            open_groups.remove(other)
            other.process_group = None
        if is_last:
            self.world.close(finish_work)
        else:
            self.world.close_groups([self.core], finish_work)


open_groups: list[OpenGroup] = []


def _close_all(failing: bool) -> None:
    for group in list(open_groups):
        group.close(finish_work=not failing)


os.register_at_fork(after_in_child=open_groups.clear)

"""Making PyTorch's process groups, and closing them: on request, and at exit."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store
from torch.distributed import distributed_c10d as c10d

from .. import _native
from .._api.group import ProcessGroup
from .._api.init import thread_rank
from .._api.world import World
from .._backends.hosts.store import join_through_store
from .._platform.settings import timeout_seconds
from . import _dynamo
from ._backend import HAS_PYTHON_BACKENDS, Backend
from ._callbacks import CallbackQueue
from ._calls import Calls
from ._gloo_calls import GlooCalls
from ._process_group import CPU, Group, GroupWithoutBackend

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
        _open.append(self)

    @classmethod
    def join(
        cls, store: Store, rank: int, size: int, timeout: float, gloo_devices: frozenset[str] | None
    ) -> OpenGroup:
        world = World(join_through_store(store, rank, size, timeout), timeout)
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
        if self not in _open:
            return
        is_last = self.core is self.world.group
        closing = [other for other in _open if other.world is self.world] if is_last else [self]
        try:
            for other in closing:
                _open.remove(other)
                if finish_work:
                    other.calls._callbacks.drain(_CALLBACK_PATIENCE)
        finally:
            if is_last:
                self.world.close(finish_work)
            else:
                self.world.close_groups([self.core], finish_work)
            for other in closing:
                other.calls._callbacks.stop()
                other.process_group = None


_open: list[OpenGroup] = []


def find_open(group: dist.ProcessGroup | None) -> OpenGroup | None:
    if group is None:
        return None
    served = None
    with contextlib.suppress(AttributeError, RuntimeError):  # another library's backend, or none for the CPU
        served = group._get_backend(CPU)._open  # type: ignore[attr-defined]
    return next((each for each in _open if each is served or each.process_group is group), None)


def _refuse_thread_ranks() -> None:
    ranks: Any = _native.get_world() if thread_rank.get() else None
    if ranks and ranks.size > 1 and type(c10d._world) is c10d._World:
        raise RuntimeError(
            "the PyTorch backend cannot run under collrt.simulate: its ranks are threads, and "
            "torch.distributed keeps one default group for the whole process; use collrt.spawn"
        )


def create_group(options: Any, gloo_devices: frozenset[str] | None) -> dist.ProcessGroup | Backend:
    """A whole process group, or only its CPU backend if another backend serves its other devices."""
    _refuse_thread_ranks()
    timeout, ranks = timeout_seconds(options.timeout), tuple(options.global_ranks_in_group)
    if ranks and (default := find_open(dist.group.WORLD)):
        group = OpenGroup(default.world, default.world.new_group(ranks, timeout), gloo_devices)
    else:
        group = OpenGroup.join(options.store, options.group_rank, options.group_size, timeout, gloo_devices)
    if not HAS_PYTHON_BACKENDS:
        group.process_group = GroupWithoutBackend(group, options)
    elif options.process_group.name() == "custom":
        group.process_group = Group(group, options)
    else:
        group.process_group = options.process_group
        return Backend(group)
    return group.process_group


def _close_all() -> None:
    # After an uncaught exception, pending work may wait for calls that will never be made.
    finish_work = not hasattr(sys, "last_value")
    with warnings.catch_warnings():  # PyTorch programs may leave a receive open, and end in silence
        warnings.filterwarnings("ignore", "an async call failed", RuntimeWarning)
        for group in list(_open):
            group.close(finish_work)


def _after_fork() -> None:
    """The child has no thread to run callbacks, so its calls must reach the core, which refuses them."""
    for group in _open:
        group.calls._callbacks = CallbackQueue()
    _open.clear()


_dynamo.hide_package()
atexit.register(_close_all)
os.register_at_fork(after_in_child=_after_fork)

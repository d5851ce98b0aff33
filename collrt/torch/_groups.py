"""Making PyTorch's process groups, and closing them: on request, and at exit."""

from __future__ import annotations

import atexit
import os
import sys
import warnings
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from .. import _native
from .._api.init import thread_rank
from .._api.world import World
from .._backends.hosts.store import join_through_store
from .._platform.settings import timeout_seconds
from ._calls import TorchGroup
from ._line import Line

# Until a group closes, peers cannot learn that it makes no more calls, and a callback may be waiting for one
# of theirs that waits for this rank in turn.
_CALLBACK_PATIENCE = 5.0
_worlds: dict[TorchGroup, World] = {}  # of the open groups


def _refuse_thread_ranks() -> None:
    ranks = _native.get_world() if thread_rank.get() else None
    if ranks and ranks.size > 1 and type(c10d._world) is c10d._World:
        raise RuntimeError(
            "the PyTorch backend cannot run under collrt.simulate: its ranks are threads, and "
            "torch.distributed keeps one default group for the whole process; use collrt.spawn"
        )


def create_group(options: Any) -> TorchGroup:
    _refuse_thread_ranks()
    timeout, ranks = timeout_seconds(options.timeout), tuple(options.global_ranks_in_group)
    default = dist.group.WORLD
    if ranks and isinstance(default, TorchGroup) and default in _worlds:
        world = _worlds[default]
        core = world.new_group(ranks, timeout)
    else:
        world = World(
            join_through_store(options.store, options.group_rank, options.group_size, timeout), timeout
        )
        core = world.group
    group = TorchGroup(core, options.store, _close)
    _worlds[group] = world
    return group


def _close(group: TorchGroup, finish_work: bool) -> None:
    """A world's own group takes the others with it."""
    if (world := _worlds.get(group)) is None:
        return
    is_last = group._group is world.group
    closing = [other for other in _worlds if _worlds[other] is world] if is_last else [group]
    try:
        for other in closing:
            del _worlds[other]
            if finish_work:
                other._line.drain(_CALLBACK_PATIENCE)
    finally:
        if is_last:
            world.close(finish_work)
        else:
            world.close_groups([group._group], finish_work)
        for other in closing:
            other._line.stop()


def _close_all() -> None:
    # After an uncaught exception, pending work may wait for calls that will never be made.
    finish_work = not hasattr(sys, "last_value")
    with warnings.catch_warnings():  # PyTorch programs may leave a receive open, and end in silence
        warnings.filterwarnings("ignore", "an async call failed", RuntimeWarning)
        for group in list(_worlds):
            _close(group, finish_work)


def _after_fork() -> None:
    """The child has no threads to serve a line, so its calls must reach the core, which refuses them."""
    for group in _worlds:
        group._line = Line()
    _worlds.clear()


atexit.register(_close_all)
os.register_at_fork(after_in_child=_after_fork)

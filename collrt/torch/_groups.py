"""Making PyTorch's process groups."""

import contextlib
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from .. import _native
from .._api.init import thread_rank
from .._platform.settings import timeout_seconds
from . import _dynamo
from ._backend import HAS_PYTHON_BACKENDS, Backend
from ._open_group import OpenGroup, open_groups
from ._process_group import CPU, Group, GroupWithoutBackend


def find_open(group: dist.ProcessGroup | None) -> OpenGroup | None:
    if group is None:
        return None
    served = None
    with contextlib.suppress(AttributeError, RuntimeError):  # another library's backend, or none for the CPU
        served = group._get_backend(CPU)._open  # type: ignore[attr-defined]
    return next((each for each in open_groups if each is served or each.process_group is group), None)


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


_dynamo.hide_package()

"""The "collrt" backend of torch.distributed. PyTorch finds it without this import."""

import torch.distributed as _dist

from .._plugins.torch import register as _register
from ._memory import empty, share_buffers

__all__ = ["empty", "is_collrt", "share_buffers"]


def is_collrt(group: _dist.ProcessGroup | None = None) -> bool:
    """Whether collrt serves the CPU tensors of `group`, or of the default group, under whichever name."""
    from ._groups import find_open

    return find_open(group or _dist.group.WORLD) is not None


_register()  # for programs that switch PyTorch's entry points off

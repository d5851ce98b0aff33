"""The "collrt" backend of torch.distributed. PyTorch finds it without this import."""

from .._plugins.torch import register as _register
from ._memory import empty

__all__ = ["empty"]

_register()  # for programs that switch PyTorch's entry points off

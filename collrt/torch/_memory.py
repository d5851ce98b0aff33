"""Tensors in shared memory, which peers use in place."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .. import _native
from .._api import shared_arrays

_SMALLEST_SHARED_BYTES = 64 << 10  # below this, a call is copied whatever its memory


def _tensor_on(memory: Any, model: torch.Tensor) -> torch.Tensor:
    storage = torch.from_numpy(memory).untyped_storage()
    return torch.empty(0, dtype=model.dtype, device="cpu").set_(storage, 0, model.shape, model.stride())


def empty(shape: int | Sequence[int], dtype: torch.dtype | None = None) -> torch.Tensor:
    """Like `torch.empty`, but in memory that peers use in place, so that collectives on it skip the rings."""
    model = torch.empty(shape if isinstance(shape, Sequence) else (shape,), dtype=dtype, device="meta")
    if not model.numel():
        return torch.empty_like(model, device="cpu")
    return _tensor_on(shared_arrays.empty(model.nbytes, np.uint8), model)


def share_buffers(model: torch.nn.Module) -> None:
    """Make the FSDP2 modules in `model` keep their all-gather and reduce-scatter buffers in shared memory."""
    from torch.distributed.fsdp import FSDPModule

    sharded = [module for module in model.modules() if isinstance(module, FSDPModule)]
    if not sharded:
        raise ValueError("the model has no FSDP2 modules; call fully_shard first. DDP needs no such call")
    for module in sharded:
        module.set_allocate_memory_from_process_group_for_comm(True)


def move_to_shared_memory(storage: torch.UntypedStorage) -> None:
    """All its tensors follow. A storage that cannot be resized has been moved already, or lent to NumPy."""
    if storage.nbytes() >= _SMALLEST_SHARED_BYTES and storage.resizable() and not storage.is_shared():
        with contextlib.suppress(MemoryError):
            shared = torch.from_numpy(shared_arrays.empty(storage.nbytes(), np.uint8)).untyped_storage()
            shared.copy_(storage)
            storage._swap_data_ptr_(shared)  # type: ignore[attr-defined]


def new_buffer(count: int, dtype: torch.dtype) -> torch.Tensor:
    """For FSDP2, which asks at every step. New pages would cost more than the copy that sharing saves."""
    if count * dtype.itemsize < _SMALLEST_SHARED_BYTES or torch._C._len_torch_dispatch_stack():
        return torch.empty(count, dtype=dtype, device="cpu")
    return torch.from_numpy(_native.new_buffer(count * dtype.itemsize)).view(dtype)

"""Tensors that peers use in place."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from .._api import shared_arrays


def empty(shape: int | Sequence[int], dtype: torch.dtype | None = None) -> torch.Tensor:
    """Like `torch.empty`, but in memory that peers use in place, so that collectives on it skip the rings."""
    model = torch.empty(shape if isinstance(shape, Sequence) else (shape,), dtype=dtype, device="meta")
    if not model.numel():
        return torch.empty_like(model, device="cpu")
    storage = torch.from_numpy(shared_arrays.empty(model.nbytes, np.uint8)).untyped_storage()
    return torch.empty(0, dtype=model.dtype, device="cpu").set_(storage, 0, model.shape, model.stride())

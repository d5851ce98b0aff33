"""An ndarray as a PyTorch tensor. PyTorch is imported only when that is asked for."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray


def to_tensor(array: NDArray[Any]) -> Any:
    """It shares the array's memory if PyTorch can."""
    import torch

    if not (array.flags.writeable and array.dtype.isnative) or min(array.strides, default=0) < 0:
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    if not array.dtype.name.startswith(("bfloat", "float8")):
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))

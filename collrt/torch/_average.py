"""AVG of integers, which the core lacks: exact, and rounded towards zero as by NCCL."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from .._api.user_reductions import JointReduction


def _is_integer(dtype: torch.dtype) -> bool:
    return not (dtype.is_floating_point or dtype.is_complex or dtype == torch.bool)


class Average(JointReduction):
    def __init__(self, types: list[torch.dtype]) -> None:
        self._types, self.dtypes = types, [np.dtype(f"V{dtype.itemsize}") for dtype in types]

    def __call__(self, index: int, rows: NDArray[Any]) -> None:
        table, size = torch.from_numpy(rows).view(self._types[index]), len(rows)
        if not _is_integer(table.dtype):
            table[-1] = sum(table.to(torch.promote_types(table.dtype, torch.float32))) / size
            return
        wide = np.int64 if table.dtype.is_signed else np.uint64
        wholes, rests = np.divmod(table.numpy().astype(wide), wide(size))  # their sums cannot overflow
        carry, rest = np.divmod(rests.sum(0), wide(size))
        floor = wholes.sum(0) + carry
        table.numpy()[-1] = floor + ((floor < 0) & (rest > 0))


def average_for(tensors: Sequence[torch.Tensor]) -> str | Average:
    types = [tensor.dtype for tensor in tensors]
    return Average(types) if any(map(_is_integer, types)) else "avg"

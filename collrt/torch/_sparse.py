"""all_reduce of sparse tensors: every rank gathers all entries, and adds them up in rank order."""

import torch
from torch import Tensor

from .. import _native
from .._api.group import ProcessGroup
from .._diagnostics.errors import MismatchError
from ._tensors import source, target


def check(tensor: Tensor, reduction: str) -> None:
    if not tensor.is_cpu:
        raise TypeError(f"collrt takes CPU tensors, but this one is on {tensor.device}")
    if reduction not in ("sum", "avg"):
        raise ValueError(f"all_reduce of a sparse tensor takes SUM or AVG, not {reduction.upper()}")
    if reduction == "avg" and not (tensor.is_floating_point() or tensor.is_complex()):
        raise TypeError(f"AVG needs floating-point numbers, not {tensor.dtype}")


def all_reduce(tensor: Tensor, reduction: str, group: ProcessGroup) -> None:
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        own = tensor.coalesce()
        counts = _gather_counts(own, group)
        indices = own.indices().new_empty((sum(counts), own.sparse_dim()))
        values = own.values().new_empty((sum(counts), *own.values().shape[1:]))
        _native.all_gather_coalesced(
            [[*map(target, whole.split_with_sizes(counts))] for whole in (indices, values)],
            [source(own.indices().T), source(own.values())],
            group,
        )
        if values.dtype in (torch.float16, torch.bfloat16):  # rounded once, as dense ones are
            values = values.float()
        total = torch.sparse_coo_tensor(indices.T, values, own.shape, check_invariants=False).coalesce()
        if reduction == "avg":
            total.values().div_(group.size)
        tensor.copy_(total.to(tensor.dtype))


def _gather_counts(own: Tensor, group: ProcessGroup) -> list[int]:
    form = f"shape {tuple(own.shape)} with {own.sparse_dim()} sparse axes"
    counts, forms = zip(*_native.all_gather_object((len(own.values()), form), group), strict=True)
    for rank, other in zip(group.ranks, forms, strict=True):
        if other != forms[0]:
            raise MismatchError(
                f"sparse all_reduce: rank {group.ranks[0]} has {forms[0]}, but rank {rank} has {other}"
            )
    return list(counts)

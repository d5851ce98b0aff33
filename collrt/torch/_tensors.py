"""The one place where a tensor becomes memory."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from .. import _native
from .._native import Pointer, element_type

_SCALAR = (1,)  # programs mix 0-d tensors with those of one element
# The quick way, for a dense tensor of real numbers; None for any other.
usual_pointer = partial(_native.usual_pointer, Tensor, getattr(Tensor, "__dlpack_c_exchange_api__", None))


def pointer(tensor: Tensor, written: bool = True) -> Pointer:
    """The tensor's own memory. Writing through this leaves autograd's version counter alone."""
    return usual_pointer(tensor) or _checked_pointer(tensor, written)


def pointers(tensors: Sequence[Tensor], written: bool = True) -> list[Pointer]:
    return [pointer(tensor, written) for tensor in tensors]


def check_device(tensor: Tensor) -> None:
    if not tensor.is_cpu:
        raise TypeError(
            f"the collrt backend takes CPU tensors, but this one is on {tensor.device}; "
            "move it with .cpu(), or use a group of that device's backend"
        )


def _checked_pointer(tensor: Tensor, written: bool) -> Pointer:
    tensor = _plain(tensor)
    if tensor.is_conj() or tensor.is_neg():
        if written:
            raise ValueError(
                "this call writes to a lazily conjugated or negated view; "
                "pass tensor.resolve_conj().resolve_neg() instead"
            )
        tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.numel() and (not tensor.untyped_storage().nbytes() or not tensor.data_ptr()):
        raise ValueError(f"a tensor of shape {tuple(tensor.shape)} has no memory: its storage was freed")
    dtype = tensor.dtype
    element = element_type(str(dtype).removeprefix("torch."), dtype.itemsize)
    return Pointer(tensor, tensor.data_ptr(), element, tensor.shape or _SCALAR, tensor.stride() or _SCALAR)


def _plain(tensor: Tensor) -> Tensor:
    """A dense CPU tensor that holds its own elements."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"expected a tensor, not {type(tensor).__name__}")
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        from torch.distributed._functional_collectives import AsyncCollectiveTensor

        if isinstance(tensor, AsyncCollectiveTensor):
            return _plain(tensor.wait())
        raise TypeError(
            f"a {type(tensor).__name__} has no memory of its own; pass the plain tensor inside it, "
            "such as a DTensor's to_local()"
        )
    check_device(tensor)
    if tensor.layout != torch.strided or tensor.is_nested:
        kind = "nested" if tensor.is_nested else tensor.layout
        raise TypeError(f"this call takes dense tensors, not {kind}; only all_reduce takes torch.sparse_coo")
    return tensor

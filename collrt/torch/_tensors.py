"""Tensors as memory for the core's calls."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from torch import Tensor

from .. import _native
from .._native import Pointer

# The quick way, for a dense tensor of real numbers; None for any other.
usual_pointer = partial(_native.usual_pointer, Tensor, getattr(Tensor, "__dlpack_c_exchange_api__", None))


def pointer(tensor: Tensor, written: bool = True) -> Pointer:
    """The tensor's own memory. Writing through this leaves autograd's version counter alone."""
    return usual_pointer(tensor) or Pointer.of_tensor(tensor, written)


def pointers(tensors: Sequence[Tensor], written: bool = True) -> list[Pointer]:
    return [pointer(tensor, written) for tensor in tensors]

"""Tensors as memory for the core's calls. native/python/arrays/tensors.c checks them."""

import enum
from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor

from .. import _native
from .._ndarray.arguments import leaves


class Form(enum.IntFlag):
    """How a call sees a tensor. native/python/arrays/tensors.h has the same numbers."""

    READ = 0
    WRITTEN = 1
    FLAT = 2  # without its shape; a tensor that is not contiguous is returned as it is
    BYTES = 4  # with FLAT, also without its dtype
    QUICK = 8  # None for all but a plain dense tensor of real numbers


def pointer_maker(form: Form) -> Callable[[Tensor], Any]:
    """A function from a tensor to its memory. It has no Python frame, which would cost as much as it does."""
    return partial(_native.tensor_pointer, getattr(Tensor, "__dlpack_c_exchange_api__", None), int(form))


source, target = pointer_maker(Form.READ), pointer_maker(Form.WRITTEN)


def tensors_in(*arguments: Any, **named: Any) -> list[Tensor]:
    return [each for each in leaves([arguments, *named.values()]) if isinstance(each, Tensor)]

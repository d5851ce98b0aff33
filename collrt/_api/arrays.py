"""Where an argument becomes an ndarray. native/python/arrays/views.c does the same for memory."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .. import _native

_MAX_AXES = 64
_PLAIN = frozenset({bool, int, float, complex, str, bytes, np.ndarray})


def to_ndarray(x: Any, what: str = "the array", dtype: DTypeLike | None = None) -> NDArray[Any]:
    """Like `np.asarray`, for all that NumPy or the core takes as an array. Errors call it `what`.

    The result has the values that `x` shows, or `x` is refused. It shares the memory of `x` where it can,
    and is then read-only if `x` is immutable.
    """
    if type(x) is np.ndarray and dtype is None:
        return x
    if isinstance(x, bytes):
        x = np.frombuffer(x, np.uint8)  # NumPy would make one string of it.
    return np.asarray(_readable(x, what, _MAX_AXES), dtype)


def _readable(x: Any, what: str, depth: int) -> Any:
    """`x`, or a stand-in from which `np.asarray` gets the right values."""
    if isinstance(x, (list, tuple)):
        if not depth:
            raise ValueError(f"{what} is nested more than {_MAX_AXES} deep")
        if all(kind in _PLAIN or issubclass(kind, np.generic) for kind in set(map(type, x))):
            return x
        items = [_readable(item, what, depth - 1) for item in x]
        return items if isinstance(x, list) else tuple(items)
    if isinstance(x, np.ndarray):
        if hasattr(x, "_mask"):
            raise TypeError(f"{what} is a masked array, and its mask would be lost; pass its filled()")
        return x
    if not hasattr(x, "__dlpack__"):
        return x
    if (tensor := _native.plain_tensor(x, what)) is not None:
        return _view_of_tensor(tensor, what)
    return x if hasattr(x, "__array__") else np.from_dlpack(x)


def _view_of_tensor(tensor: Any, what: str) -> Any:
    name = str(tensor.dtype).removeprefix("torch.")
    if not name.startswith(("bfloat", "float8")):
        return tensor.numpy()
    import torch

    try:
        import ml_dtypes
    except ImportError:
        raise TypeError(f"{what} has dtype {name}, for which NumPy needs the package ml_dtypes") from None
    bits = tensor.view(torch.int16 if tensor.itemsize == 2 else torch.int8)
    return bits.numpy().view(getattr(ml_dtypes, name))

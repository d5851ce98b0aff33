"""Where an argument becomes an ndarray. native/python/arrays/views.c does the same for memory."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .. import _native

_MAX_AXES = 64
_SCALARS = frozenset({bool, int, float, complex, str, bytes})


def to_ndarray(x: Any, what: str = "the array", dtype: DTypeLike | None = None) -> NDArray[Any]:
    """Like `np.asarray`, for all that NumPy or the core takes as an array. Errors call it `what`.

    The result has the values that `x` shows once pending collectives have written them, or `x` is refused.
    It shares the memory of `x` where it can, and is then read-only if `x` is immutable.
    """
    if type(x) is np.ndarray and dtype is None:
        _native.await_writers(x)
        return x
    if isinstance(x, bytes):
        x = np.frombuffer(x, np.uint8)  # NumPy would make one string of it.
    array = np.asarray(x := _readable(x, what, _MAX_AXES), dtype)
    may_mix = isinstance(x, (list, tuple)) or hasattr(x, "columns") or hasattr(x, "iloc")
    if dtype is None and array.dtype.kind in "fc" and may_mix:
        _refuse_rounded_integers(x, array, what)
    return array


def copy_in_turn(tensor: Any) -> Any:
    _native.await_writers(tensor)
    return tensor.detach().clone()


def _refuse_rounded_integers(x: Any, array: NDArray[Any], what: str) -> None:
    """NumPy makes floats of a table or a list that also has floats, or missing values."""
    large = abs(array.real) >= np.float64(2**53)
    if not large.any():
        return
    exact = x.rows() if hasattr(x, "iter_rows") else x  # Polars would convert to floats first
    for value, stored in zip(np.asarray(exact, object)[large], array.real[large], strict=True):
        if isinstance(value, (int, np.integer)) and int(value) != int(stored):
            raise TypeError(
                f"{what} mixes integers with floats, and {array.dtype} would round {value}; "
                "pass each column on its own, or a record array such as to_records() gives"
            )


def _readable(x: Any, what: str, depth: int) -> Any:
    """`x`, or a stand-in from which `np.asarray` gets the right values."""
    if isinstance(x, (list, tuple)):
        if not depth:
            raise ValueError(f"{what} is nested more than {_MAX_AXES} deep")
        if all(kind in _SCALARS or issubclass(kind, np.generic) for kind in set(map(type, x))):
            return x
        items = [_readable(item, what, depth - 1) for item in x]
        return items if isinstance(x, list) else tuple(items)
    _native.await_writers(x)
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


def to_tensor(array: NDArray[Any]) -> Any:
    """The way back. It shares the array's memory if PyTorch can."""
    import torch

    if not (array.flags.writeable and array.dtype.isnative) or min(array.strides, default=0) < 0:
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    if not array.dtype.name.startswith(("bfloat", "float8")):
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))

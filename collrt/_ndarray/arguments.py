"""Shapes, axes, arrays and dtypes, as NumPy's functions take them."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._api.arrays import to_ndarray

Array = NDArray[Any]
Shape = tuple[int, ...]


def as_integer(value: Any, what: str) -> int:
    if isinstance(value, (bool, np.bool_)) or not hasattr(value, "__index__"):
        raise TypeError(f"{what} must be an integer, not {value!r}")
    return operator.index(value)


def as_shape(value: Any, what: str = "shape") -> Shape:
    lengths = value if np.iterable(value) else (value,)
    shape = tuple(as_integer(length, f"each length of {what}") for length in lengths)
    if any(length < 0 for length in shape):
        raise ValueError(f"{what} {shape} has a negative length")
    return shape


def as_axis(value: Any, ndim: int) -> int:
    axis = as_integer(value, "an axis")
    if not -ndim <= axis < ndim:
        raise np.exceptions.AxisError(axis, ndim)
    return axis % ndim


def as_axes(value: Any, ndim: int) -> tuple[int, ...]:
    axes = tuple(as_axis(axis, ndim) for axis in (value if np.iterable(value) else (value,)))
    if len(set(axes)) < len(axes):
        raise ValueError(f"an axis is repeated in {value!r}")
    return axes


def cut(length: int, parts: int) -> list[int]:
    """Any length is cut among ranks so: pieces of ceil(length / parts), the last ones short or empty."""
    piece = -(-length // parts)
    return [max(0, min(piece, length - index * piece)) for index in range(parts)]


def as_array(value: Any, what: str) -> Array:
    if value is None:
        raise TypeError(f"{what} must be an array, not None")
    array = np.asarray(value) if isinstance(value, bytes) else to_ndarray(value, what)
    if array.dtype.hasobject:
        raise TypeError(f"{what} has dtype {array.dtype}, whose Python objects cannot be sharded")
    return array if (dtype := builtin(array.dtype)) is array.dtype else array.view(dtype)


def leaves(value: Any) -> list[Any]:
    return [leaf for each in value for leaf in leaves(each)] if isinstance(value, tuple | list) else [value]


def mapped(kinds: type | tuple[type, ...], change: Callable[[Any], Any], value: Any) -> Any:
    """`value` with each instance of `kinds` in its dicts, lists and tuples changed."""
    if isinstance(value, dict):
        return {key: mapped(kinds, change, each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        items = [mapped(kinds, change, each) for each in value]
        return getattr(value, "_make", tuple)(items) if isinstance(value, tuple) else items
    return change(value) if isinstance(value, kinds) else value


def builtin(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """NumPy's own object in place of an unpickled copy, for which `ufunc.at` has no fast loop."""
    is_copy = not dtype.isbuiltin and dtype.kind in "biufc" and dtype.isnative
    return np.dtype(dtype.char) if is_copy and not dtype.metadata and not dtype.fields else dtype


def kind_of(dtype: np.dtype[Any]) -> str:
    """NumPy's letter for the dtype's kind, with bfloat16 among the floats."""
    return "f" if dtype.kind == "V" and dtype.name == "bfloat16" else dtype.kind


def is_half(dtype: np.dtype[Any]) -> bool:
    """float16 or bfloat16, whose sums are accumulated in float32."""
    return dtype.itemsize == 2 and kind_of(dtype) == "f"

"""Inputs whose reduction is exact in any order, so that every library owes the same answer."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Call = Callable[[], Any]

PERIOD = 251  # a prime, so no misplaced tile or slice lines up with the pattern
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
DTYPES = ("bool", *INTEGERS, "float16", "bfloat16", "float32", "float64", "complex64", "complex128")
FOLDS: dict[str, np.ufunc] = dict(sum=np.add, avg=np.add, prod=np.multiply, min=np.minimum, max=np.maximum)
FOLDS |= dict(band=np.bitwise_and, bor=np.bitwise_or, bxor=np.bitwise_xor)
LARGEST_EXACT = {"int8": 127, "uint8": 255, "int16": 32767, "uint16": 65535, "bfloat16": 256, "float16": 2048}


def dtype_named(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        importlib.import_module("ml_dtypes")  # which tells NumPy the name
    return np.dtype(name)


def _repeat(pattern: Array, count: int, start: int) -> Array:
    return np.tile(np.roll(pattern, -(start % PERIOD)), count // PERIOD + 1)[:count]


class Data:
    """Every rank's input, for one dtype and reduction, without asking that rank."""

    def __init__(self, dtype: str, reduction: str, ranks: int) -> None:
        self.dtype, self.reduction, self.ranks = dtype_named(dtype), reduction, ranks

    def _pattern(self, rank: int) -> Array:
        ramp = (np.arange(PERIOD) + 7 * rank) % PERIOD
        if self.dtype == bool:
            return np.asarray(ramp % 3 == 0)
        if self.reduction == "prod":
            return np.where(ramp % 3, 1, 0 if self.dtype.kind == "u" else -1).astype(self.dtype)
        largest = LARGEST_EXACT.get(self.dtype.name, 2**24)
        return (ramp % max(2, largest // self.ranks)).astype(self.dtype)

    def of(self, rank: int, count: int, start: int = 0) -> Array:
        return _repeat(self._pattern(rank), count, start)

    def reduced(self, count: int, start: int = 0) -> Array:
        total = functools.reduce(FOLDS[self.reduction], map(self._pattern, range(self.ranks)))
        if self.reduction == "avg":
            total = (total / self.ranks).astype(self.dtype)
        return _repeat(total, count, start)

    def agree(self, result: Array, expected: Array) -> bool:
        if self.reduction != "avg" or self.dtype.kind in "biu" or result.shape != expected.shape:
            return np.array_equal(result, expected)
        # A library may divide or multiply by the reciprocal.
        step = 2**-7 if self.dtype.name == "bfloat16" else float(np.finfo(self.dtype).eps)
        return np.allclose(result.astype(complex), expected.astype(complex), rtol=2 * step, atol=0)

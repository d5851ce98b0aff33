"""The ndarray methods of a sharded array. Each is the NumPy function of its name."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ._arguments import Shape
from ._dispatch import HINT, unsupported


def _method(function: Callable[..., Any], name: str | None = None) -> Callable[..., Any]:
    def method(self: NumPyMethods, *args: Any, **kwargs: Any) -> Any:
        return self._call(function, (self, *args), kwargs)

    method.__name__ = method.__qualname__ = name or function.__name__
    method.__doc__ = f"`np.{function.__name__}` of the whole array."
    return method


def _refused(name: str) -> Callable[..., NoReturn]:
    def method(self: NumPyMethods, *args: Any, **kwargs: Any) -> NoReturn:
        unsupported(name, f"use .full().{name}() to gather the whole array, or .save(path)")

    return method


class NumPyMethods(NDArrayOperatorsMixin):
    @property
    def shape(self) -> Shape:
        raise NotImplementedError

    def _call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    all = _method(np.all)
    any = _method(np.any)
    argmax = _method(np.argmax)
    argmin = _method(np.argmin)
    argpartition = _method(np.argpartition)
    argsort = _method(np.argsort)
    clip = _method(np.clip)
    copy = _method(np.copy)
    cumprod = _method(np.cumprod)
    cumsum = _method(np.cumsum)
    diagonal = _method(np.diagonal)
    dot = _method(np.dot)
    mean = _method(np.mean)
    nonzero = _method(np.nonzero)
    prod = _method(np.prod)
    ravel = _method(np.ravel)
    repeat = _method(np.repeat)
    round = _method(np.round)
    searchsorted = _method(np.searchsorted)
    squeeze = _method(np.squeeze)
    std = _method(np.std)
    swapaxes = _method(np.swapaxes)
    take = _method(np.take)
    trace = _method(np.trace)
    var = _method(np.var)
    __getitem__ = _method(operator.getitem, "__getitem__")
    __setitem__ = _method(operator.setitem, "__setitem__")
    tolist = _refused("tolist")
    tobytes = _refused("tobytes")
    tofile = _refused("tofile")

    @property
    def T(self) -> Any:
        """A view with the axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> Any:
        """A view with the last two axes swapped."""
        return self.swapaxes(-1, -2)

    @property
    def real(self) -> Any:
        """A view of the real part."""
        return self._call(np.real, (self,), {})

    @real.setter
    def real(self, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Any:
        """A view of the imaginary part."""
        return self._call(np.imag, (self,), {})

    @imag.setter
    def imag(self, value: Any) -> None:
        self.imag[...] = value

    def transpose(self, *axes: Any) -> Any:
        """A view with the axes permuted, by default reversed. The sharding follows, so nothing moves."""
        return self._call(np.transpose, (self, axes[0] if len(axes) == 1 else axes or None), {})

    def reshape(self, *shape: Any, **options: Any) -> Any:
        """The same elements in another shape: a view if none of them has to move."""
        return self._call(np.reshape, (self, shape[0] if len(shape) == 1 else shape), options)

    def flatten(self, order: str = "C") -> Any:
        """A one-dimensional copy."""
        return self.reshape(-1, order=order, copy=True)

    def compress(self, condition: Any, axis: int | None = None) -> Any:
        """`np.compress` of the whole array."""
        return self._call(np.compress, (condition, self, axis), {})

    def conj(self) -> Any:
        """The complex conjugate."""
        return np.conjugate(self) if np.iscomplexobj(self) else self.copy()

    conjugate = conj

    def fill(self, value: Any) -> None:
        """Set every element."""
        self[...] = value

    def sort(self, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        """Sort in place."""
        self[...] = self._call(np.sort, (self, operator.index(axis), *args), kwargs)

    def partition(self, kth: Any, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        """Partition in place."""
        self[...] = self._call(np.partition, (self, kth, operator.index(axis), *args), kwargs)

    def item(self, *index: Any) -> Any:
        """One element as a Python scalar, on every rank."""
        if not index and set(self.shape) - {1}:
            raise ValueError(f"an array of shape {self.shape} has no single item; give an index")
        key = index[0] if len(index) == 1 else index or 0
        if not isinstance(key, tuple):
            flat = range(math.prod(self.shape))[key]
            key = np.unravel_index(flat, self.shape) if self.shape else ()
        return self[key].item()

    def __bool__(self) -> bool:
        if set(self.shape) - {1}:
            raise ValueError(f"the truth value of shape {self.shape} is ambiguous; use .all() or .any()")
        return bool(self.item())

    def _scalar(self) -> Any:
        if self.shape:
            raise TypeError(
                f"only a 0-dimensional ShardedArray turns into a number, not shape {self.shape}; {HINT}"
            )
        return self[()]

    def __int__(self) -> int:
        return int(self._scalar())

    def __float__(self) -> float:
        return float(self._scalar())

    def __complex__(self) -> complex:
        return complex(self._scalar())

    def __index__(self) -> int:
        return operator.index(self._scalar())

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self._scalar(), ndigits)

    def __format__(self, spec: str) -> str:
        return format(self._scalar(), spec) if spec else str(self)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-dimensional ShardedArray has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, value: Any) -> bool:
        return bool((self == value).any())

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise TypeError(f"a ShardedArray does not turn into an ndarray by itself; {HINT}")

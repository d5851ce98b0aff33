"""The ndarray methods that only a sharded array has, and its conversions to Python's values."""

import math
import operator
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np

from .._ndarray.arguments import Shape
from .._ndarray.methods import ArrayMethods, method
from ._dispatch import HINT, unsupported
from ._geometry import Geometry


class NumPyMethods(ArrayMethods):
    _local: np.ndarray[Any, Any]
    _geometry: Geometry
    _is_index = False  # NumPy is about to convert the array, to index a plain one

    @property
    def shape(self) -> Shape:
        """The global shape."""
        return self._geometry.shape

    dtype = property(lambda self: self._local.dtype, doc="The type of the elements.")
    ndim = property(lambda self: len(self._geometry.shape), doc="The number of axes.")
    size = property(lambda self: math.prod(self.shape), doc="The number of elements in the whole array.")
    itemsize = property(lambda self: self._local.itemsize, doc="The size of an element in bytes.")
    nbytes = property(lambda self: self.size * self.itemsize, doc="The size of the whole array in bytes.")
    T = property(ArrayMethods.transpose, doc="A view with the axes reversed.")
    real = property(method(np.real), lambda self, value: self.real.fill(value))
    imag = property(method(np.imag), lambda self, value: self.imag.fill(value))

    argpartition, searchsorted = method(np.argpartition), method(np.searchsorted)
    diagonal, nonzero, trace = method(np.diagonal), method(np.nonzero), method(np.trace)
    ravel, repeat, squeeze, take = method(np.ravel), method(np.repeat), method(np.squeeze), method(np.take)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        """The same elements in another shape: a view where NumPy gives one."""
        return self._call(np.reshape, (self, shape[0] if len(shape) == 1 else shape), options)

    def flatten(self, order: str = "C") -> Any:
        """A one-dimensional copy."""
        return self.reshape(-1, order=order, copy=True)

    def compress(self, condition: Any, axis: int | None = None) -> Any:
        """`np.compress` of the whole array."""
        return self._call(np.compress, (condition, self, axis), {})

    def conj(self: Any) -> Any:
        """The complex conjugate."""
        return np.conjugate(self) if np.iscomplexobj(self) else self

    conjugate = conj

    def fill(self, value: Any) -> None:
        """Set every element."""
        self[...] = value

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

    def tolist(self) -> Any:
        """Nested lists, of a replicated array."""
        return np.asarray(self).tolist()

    def tobytes(self, order: Any = "C") -> bytes:
        """The bytes of a replicated array."""
        return np.asarray(self).tobytes(order)

    def tofile(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Refused, since all ranks would write the one file at once."""
        unsupported("tofile", "use its .save(path)")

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
        self._is_index = bool(self.shape) and self.dtype.kind in "biu"  # NumPy tries this first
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

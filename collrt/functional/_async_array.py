"""The result of a functional collective: an array that cannot be read before it is complete."""

import functools
import operator
from collections.abc import Callable, Generator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from .. import _native
from .._api.arrays import to_tensor
from .._ndarray.arguments import mapped


def _after_waiting(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args: function(self.wait(), *args)


class AsyncArray(_native.PendingArray, NDArrayOperatorsMixin):
    """An array that a collective is still filling. Every use of its data waits first.

    Operators, NumPy functions and ndarray methods work on it and return plain ndarrays. Only the
    calls of `collrt.functional` make one.
    """

    __module__ = "collrt.functional"
    __slots__ = ("__weakref__", "_known_split_sizes")
    _known_split_sizes: list[int]

    def is_completed(self) -> bool:
        """Whether `wait` would return or raise at once."""
        return self._work.is_completed()

    def to_torch(self) -> Any:
        """Wait, and return the result as a tensor that shares its memory."""
        return to_tensor(self.wait())

    def __await__(self) -> Generator[Any, None, NDArray[Any]]:
        yield from self._work.__await__()
        return self.wait()

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype. Only the result of a scatter waits for it."""
        return self.wait().dtype if self._dtype is None else self._dtype

    @property
    def ndim(self) -> int:
        """The number of axes. Only the result of a scatter waits for it."""
        return self.wait().ndim if self._dtype is None else self._ndim

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape. This waits only while the sizes are still being discovered."""
        shape = self._shape()
        return self.wait().shape if shape is None else shape

    @property
    def split_sizes(self) -> list[int] | None:
        """The length that came from each rank in a gather or an all-to-all, otherwise None. This waits."""
        self.wait()
        sizes = getattr(self, "_known_split_sizes", None) or self._lengths()
        return None if sizes is None else list(sizes)

    def __len__(self) -> int:
        if not self._ndim:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __getattr__(self, name: str) -> Any:
        # Libraries probe for attributes; one that no ndarray has is no reason to wait.
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"'AsyncArray' object has no attribute {name!r}")
        return getattr(self.wait(), name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is None:  # NumPy 1 does not know this value.
            return np.asarray(self.wait(), dtype)
        return np.array(self.wait(), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return getattr(ufunc, method)(*_waited(inputs), **_waited(kwargs))

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        args, kwargs = _waited(args), _waited(kwargs)
        if all(kind in (AsyncArray, np.ndarray) for kind in types):
            # No second dispatch: it would come back here for an AsyncArray in some other container.
            return self.wait().__array_function__(function, (np.ndarray,), args, kwargs)
        return function(*args, **kwargs)

    def __dlpack__(self, **options: Any) -> Any:
        return self.wait().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # kDLCPU

    def __reduce_ex__(self, protocol: Any) -> Any:
        # Pickles and copies are plain ndarrays: a pending operation means nothing elsewhere.
        return self.wait().__reduce_ex__(protocol)

    def __copy__(self) -> NDArray[Any]:
        return self.wait().copy()

    def __repr__(self) -> str:
        # Debuggers and tracebacks call this, so it must neither block nor raise.
        if not self.is_completed():
            return f"AsyncArray(<pending>, dtype={self._dtype})"
        error = self._work.exception()
        if error is not None:
            return f"AsyncArray(<failed: {type(error).__name__}>, dtype={self._dtype})"
        values = np.array2string(self.wait(), separator=", ", prefix="AsyncArray(")
        return f"AsyncArray({values}, dtype={self.dtype})"

    __getitem__, __setitem__ = _after_waiting(operator.getitem), _after_waiting(operator.setitem)
    __contains__, __iter__ = _after_waiting(operator.contains), _after_waiting(iter)
    __bool__, __index__ = _after_waiting(bool), _after_waiting(operator.index)
    __int__, __float__, __complex__ = _after_waiting(int), _after_waiting(float), _after_waiting(complex)
    __bytes__, __str__, __format__ = _after_waiting(bytes), _after_waiting(str), _after_waiting(format)


_waited = functools.partial(mapped, AsyncArray, AsyncArray.wait)

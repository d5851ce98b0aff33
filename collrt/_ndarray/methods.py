"""The ndarray methods that are the NumPy functions of their names."""

import copy
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin


def method(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(self: "ArrayMethods", *args: Any, **kwargs: Any) -> Any:
        return self._call(function, (self, *args), kwargs)

    call.__name__ = call.__qualname__ = function.__name__
    call.__doc__ = f"`np.{function.__name__}` of this array."
    return call


class ArrayMethods(NDArrayOperatorsMixin):
    _rows_read: tuple[tuple[int, weakref.ref[Any]], ...] = ()  # the last two, with their views
    _swap: tuple[int, weakref.ref[Any], Any] | None = None  # the assignment that would end one

    def _call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return self._call(function, args, kwargs)

    all, any = method(np.all), method(np.any)
    argmax, argmin, argsort = method(np.argmax), method(np.argmin), method(np.argsort)
    cumprod, cumsum = method(np.cumprod), method(np.cumsum)
    max, min, prod, sum = method(np.max), method(np.min), method(np.prod), method(np.sum)
    mean, std, var = method(np.mean), method(np.std), method(np.var)
    copy, dot, round, swapaxes = method(np.copy), method(np.dot), method(np.round), method(np.swapaxes)

    def __getitem__(self, key: Any) -> Any:
        item = self._call("getitem", (self, key), {})
        if type(key) is int and item.ndim:
            self._rows_read = (*self._rows_read[-1:], (key, weakref.ref(item)))
        return item

    def __setitem__(self, key: Any, value: Any) -> None:
        """`a[i], a[j] = a[j], a[i]` swaps, although rows are views: `rng.shuffle` does that to all but
        ndarrays. The second assignment, which would change nothing, gets the row that the first replaced."""
        read, swap, self._rows_read, self._swap = self._rows_read, self._swap, (), None
        if type(key) is int and len(read) == 2 and read[0][1]() is value and read[1][0] == key:
            if value is not None and (replaced := read[1][1]()) is not None:
                if replaced.shape != value.shape:
                    raise ValueError(f"items of shapes {replaced.shape} and {value.shape} cannot swap places")
                self._swap = read[0][0], read[1][1], copy.copy(replaced)
        elif type(key) is int and swap and swap[0] == key and swap[1]() is value:
            value = swap[2] if ((value == self[key]) | (value != value)).all() else value
        self._call("setitem", (self, key, value), {})

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Any:
        """The values limited to a range."""
        return self._call(np.clip, (self, min, max), {"out": out})

    def sort(self, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        """Sort in place."""
        self[...] = self._call(np.sort, (self, axis, *args), kwargs)

    def transpose(self, *axes: Any) -> Any:
        """A view with the axes permuted, by default reversed."""
        return self._call(np.transpose, (self, axes[0] if len(axes) == 1 else axes or None), {})

    @property
    def mT(self) -> Any:
        """A view with the last two axes swapped."""
        return self.swapaxes(-1, -2)

"""NumPy's functions on a jagged array, and the ndarray methods that stand for them."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

F = TypeVar("F", bound=Callable[..., Any])

# By NumPy's function, or by the name of a ufunc method.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}


def implements(*functions: Any) -> Callable[[F], F]:
    def register(implementation: F) -> F:
        FUNCTIONS.update(dict.fromkeys(functions, implementation))
        return implementation

    return register


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(*args: Any, **kwargs: Any) -> Any:
        return FUNCTIONS[function](*args, **kwargs)

    method.__name__ = method.__qualname__ = function.__name__
    method.__doc__ = f"`{function.__name__}` within each item, by default along the ragged axis."
    return method


class NumPyMethods(NDArrayOperatorsMixin):
    all, any = _method(np.all), _method(np.any)
    argmax, argmin = _method(np.argmax), _method(np.argmin)
    cumprod, cumsum = _method(np.cumprod), _method(np.cumsum)
    max, min = _method(np.max), _method(np.min)
    prod, sum = _method(np.prod), _method(np.sum)
    mean, std, var = _method(np.mean), _method(np.std), _method(np.var)

    def __getitem__(self, key: Any) -> Any:
        """The first entry selects items, and the rest index each of them."""
        return FUNCTIONS[operator.getitem](self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        FUNCTIONS[operator.setitem](self, key, value)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function not in FUNCTIONS or kwargs.get("out") is not None:
            raise TypeError(
                f"numpy.{function.__name__}{' with out' * ('out' in kwargs)} does not take a JaggedArray; "
                "use to_padded() or contiguous().values"
            )
        return FUNCTIONS[function](*args, **{name: x for name, x in kwargs.items() if name != "out"})

    def argsort(self, axis: int | None = -1, kind: Any = None) -> Any:
        """The indices that sort each item along an axis. Equal elements keep their order."""
        return FUNCTIONS[np.argsort](self, axis, kind)

    def sort(self, axis: int | None = -1, kind: Any = None) -> None:
        """Sort in place."""
        self[:] = FUNCTIONS[np.sort](self, axis, kind)

    def clip(self, min: Any = None, max: Any = None) -> Any:
        """The values limited to a range."""
        return FUNCTIONS[np.clip](self, min, max)

    def round(self, decimals: int = 0) -> Any:
        """The values rounded."""
        return FUNCTIONS[np.round](self, decimals)

    def copy(self) -> Any:
        """A copy without gaps."""
        return FUNCTIONS[np.copy](self)

    def dot(self, other: Any) -> Any:
        """The product with a dense matrix or vector."""
        return FUNCTIONS[np.dot](self, other)

    def transpose(self, *axes: Any) -> Any:
        """A view with the axes permuted. Axis 0, which counts the items, stays first."""
        return FUNCTIONS[np.transpose](self, axes[0] if len(axes) == 1 else axes or None)

    def swapaxes(self, axis1: int, axis2: int) -> Any:
        """A view with two of the items' axes swapped."""
        return FUNCTIONS[np.swapaxes](self, axis1, axis2)

    @property
    def mT(self) -> Any:
        """A view with the last two axes swapped."""
        return self.swapaxes(-1, -2)

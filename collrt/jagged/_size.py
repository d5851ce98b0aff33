"""The symbolic size that stands for the ragged axis in a shape."""

import itertools
import operator
import weakref
from typing import Any

import numpy as np

from .._platform.locks import Lock
from ._layout import Layout


class _Name:
    """Shared by all printed layouts with the same lengths, and forgotten with the last of them."""

    _numbers = itertools.count(1)

    def __init__(self) -> None:
        self.text = f"j{next(self._numbers)}"


_name_of_lengths: weakref.WeakValueDictionary[bytes, _Name] = weakref.WeakValueDictionary()
_name_of_layout: weakref.WeakKeyDictionary[Layout, _Name] = weakref.WeakKeyDictionary()
_naming = Lock()


class RaggedSize:
    """A multiple of the lengths of a batch. It equals only the same multiple of the same lengths.

    It orders as PyTorch's nested ints do: multiples of one size by their factors, and against integers as
    an unknown number of at least 2. A comparison that this leaves open raises ValueError.
    """

    __array_ufunc__ = None  # So that NumPy's integers leave `*` and `==` to this class.

    def __init__(self, layout: Layout, factor: int = 1) -> None:
        self._layout = layout
        self._factor = factor

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, RaggedSize):
            return NotImplemented
        return self._factor == other._factor and self._layout.same_lengths(other._layout)

    def _at_least(self, other: object, margin: int) -> bool:
        """Whether `self >= other + margin`."""
        if isinstance(other, RaggedSize):
            if self._layout.same_lengths(other._layout):
                return self._factor >= other._factor + margin
        elif not isinstance(other, int | np.integer):
            raise TypeError(f"a ragged size is compared with an integer or its like, not with {other!r}")
        elif other + margin <= 2:
            return True
        raise ValueError(f"the order of {self!r} and {other!r} is indeterminate")

    def __ge__(self, other: object) -> bool:
        return self._at_least(other, 0)

    def __gt__(self, other: object) -> bool:
        return self._at_least(other, 1)

    def __le__(self, other: object) -> bool:
        return not self._at_least(other, 1)

    def __lt__(self, other: object) -> bool:
        return not self._at_least(other, 0)

    def __hash__(self) -> int:
        return hash((self._layout.digest, self._factor))

    def __mul__(self, factor: int | np.integer[Any]) -> "RaggedSize":
        if not isinstance(factor, int | np.integer):
            return NotImplemented
        return RaggedSize(self._layout, self._factor * operator.index(factor))

    __rmul__ = __mul__

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self._layout.lengths, self._factor)

    def __repr__(self) -> str:
        with _naming:
            name = _name_of_lengths.get(self._layout.digest) or _Name()
            _name_of_lengths[self._layout.digest] = _name_of_layout[self._layout] = name
        return name.text if self._factor == 1 else f"{self._factor}*{name.text}"


def _restore(lengths: Any, factor: int) -> RaggedSize:
    """The pickle of a shape names this function and its module, so both must stay."""
    return RaggedSize(Layout.packed(np.array(lengths, np.int64)), factor)

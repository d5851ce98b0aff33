"""A reduction in two stages, within hosts and between them, that still rounds and divides only once."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import _native
from .link import Bytes


class Arithmetic:
    """Partial results are "wide": float32 for a sum or product of 16-bit floats, else of the array's type."""

    def __init__(self, name: str, itemsize: int, reduction: str, members: int) -> None:
        self._name, self._itemsize = name, itemsize
        self.widens = name in ("float16", "bfloat16") and reduction in ("sum", "avg", "prod")
        self.growth = 2 if self.widens else 1
        self.reduction = "sum" if reduction == "avg" else reduction
        self._own_reduction, self._type = reduction, _native.element_type(name, itemsize)
        self._divisor = members if reduction == "avg" else None
        self._wide_type = _native.element_type("float32" if self.widens else name, itemsize * self.growth)

    def widen(self, data: Bytes) -> Bytes:
        """`data` itself if it is wide already."""
        if not self.widens:
            return data
        if self._name == "float16":
            with np.errstate(all="ignore"):
                return data.view(np.float16).astype(np.float32).view(np.uint8)
        return np.left_shift(data.view(np.uint16), 16, dtype=np.uint32).view(np.uint8)

    def typed(self, wide: Bytes) -> _native.Pointer:
        count = wide.size // (self._itemsize * self.growth)
        return _native.Pointer(wide, wide.ctypes.data, self._wide_type, (count,))

    def accumulate(self, group: _native.Group, rows: Bytes) -> None:
        """Replace each row by the reduction of the rows up to it."""
        resumable = not self.widens and self._divisor is None
        for last in range(1, len(rows)) if resumable else range(len(rows) - 1, 0, -1):
            terms = tuple(rows[last - 1 if resumable else 0 : last + 1])
            _native.fold(group, self._type, self._own_reduction, rows[last], terms)

    def scan_exclusively(self, element: Bytes, **options: Any) -> None:
        """Leaves the reduction's identity on the group's first member."""
        typed = _native.Pointer(element, element.ctypes.data, self._type, (1,))
        _native.scan(typed, self._own_reduction, exclusive=True, **options)

    def finish(self, group: _native.Group, result: Bytes, partials: Sequence[Bytes]) -> None:
        """Reduce the hosts' partial results, in order, into `result`, which may be one of them."""
        total = partials[0] if self.widens else result
        _native.fold(group, self._wide_type, self.reduction, total, tuple(partials))
        if self._divisor is None and not self.widens:
            return
        numbers = total.view(np.float64 if self._name in ("float64", "complex128") else np.float32)
        with np.errstate(all="ignore"):
            if self._divisor:
                np.divide(numbers, numbers.dtype.type(self._divisor), out=numbers)
            if self._name == "float16":
                result.view(np.float16)[:] = numbers
            elif self._name == "bfloat16":
                bits = total.view(np.uint32)
                to_nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
                result.view(np.uint16)[:] = np.where(np.isnan(numbers), bits >> 16 | 0x40, to_nearest_even)

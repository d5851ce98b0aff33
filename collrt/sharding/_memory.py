"""Copies that stand in for NumPy's views.

A reshape whose elements must change rank cannot share memory with its original. So that the difference never
shows as a wrong value, the copy takes no writes while the original exists, and a write to the original ends
the copy's use.
"""

import weakref
from typing import Any

from .._api.operation import raise_shared

_COPY = "NumPy's view (a reshape, diagonal or broadcast) is a copy here, since its elements changed rank"
OUTDATED = f"{_COPY}, and its original has been written to since; take it again, or keep its .copy()"


class Memory:
    """What an array shares with its true views, and so lives as long as one of them."""

    def __init__(self, original: "Memory | None" = None) -> None:
        self.originals: weakref.WeakSet[Memory] | None = None
        # One table for all the copies that descend from an array, and their views.
        self.copies: weakref.WeakValueDictionary[int, Any]
        self.copies = original.copies if original else weakref.WeakValueDictionary()
        if original:
            self.originals = weakref.WeakSet([original, *(original.originals or ())])

    def other_copies(self) -> list[Any]:
        """The arrays that a write to this memory outdates. They leave the table."""
        return [self.copies.pop(id(each)) for each in list(self.copies.values()) if each._memory is not self]

    @property
    def is_doubled(self) -> bool:
        return bool(self.originals) or any(each._memory is not self for each in self.copies.values())

    def require_writable(self) -> None:
        if self.originals:
            advice = "write to the original, or to a .copy()"
            raise_shared(ValueError(f"{_COPY}, so a write would not reach the original; {advice}"))

"""Several buffers as one, and one as several."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from .link import Bytes


def cut(whole: Bytes, sizes: Iterable[int]) -> list[Bytes]:
    return [whole[start:end] for start, end in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def cut_evenly(whole: Bytes, parts: int, growth: int = 1) -> list[Bytes]:
    """No cut splits an element. Data that is `growth` times as wide is cut at the same elements."""
    step = -(-whole.size // (growth * 16 * parts)) * 16 * growth
    return [whole[part * step : (part + 1) * step] for part in range(parts)]


def total_size(parts: Iterable[Bytes]) -> int:
    return sum(part.size for part in parts)


class Joined:
    """`whole` is the parts' own memory if they lie end to end in it, else a buffer of their total size."""

    def __init__(self, parts: Sequence[Bytes]) -> None:
        self._parts = [part for part in parts if part.size]
        self._is_view = bool(self._parts) and all(
            left.ctypes.data + left.size == right.ctypes.data
            for left, right in itertools.pairwise(self._parts)
        )
        size = total_size(self._parts)
        if not self._is_view:
            self.whole: Bytes = np.empty(size, np.uint8)
        elif len(self._parts) == 1:
            self.whole = self._parts[0]
        else:
            self.whole = np.lib.stride_tricks.as_strided(self._parts[0], (size,), (1,))

    def read(self) -> Bytes:
        if self._parts and not self._is_view:
            np.concatenate(self._parts, out=self.whole)
        return self.whole

    def write_back(self) -> None:
        if not self._is_view:
            for part, values in zip(self._parts, cut(self.whole, (p.size for p in self._parts)), strict=True):
                part[:] = values

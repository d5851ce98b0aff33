"""The ways in which an array can lie in memory, each with guard bytes in its gaps and around it."""

import math

import numpy as np

import collrt

POISON = 0xA5
_GUARD = 64


class DLPackOnly:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


def _longer(shape, axis):
    return tuple(2 * length if index == axis % len(shape) else length for index, length in enumerate(shape))


# Each cuts a view of the wanted shape out of a block.
_VIEWS = {
    "strided": lambda block, shape: block(_longer(shape, 0))[::2],
    "column": lambda block, shape: block((*shape, 3))[..., 1],
    "reversed": lambda block, shape: block(shape)[::-1],
    "fortran": lambda block, shape: block(shape[::-1]).T,
    "window": lambda block, shape: block(_longer(shape, -1))[..., shape[-1] :],
    "tangled": lambda block, shape: block(_longer(shape, -1)[::-1]).T[::-1][..., ::-2],
}
NUMPY_LAYOUTS = ["plain", *_VIEWS, "unaligned", "swapped", "swapped+unaligned+tangled"]
SHARED_LAYOUTS = ["shared", "shared+unaligned", "shared+strided"]
FOREIGN_LAYOUTS = ["buffer", "buffer+strided", "dlpack", "dlpack+fortran"]


class Placed:
    """`array` lies in the layout, whose name joins traits by "+"; `argument` is what a call is given."""

    def __init__(self, layout, shape, dtype):
        traits = layout.split("+")
        if "swapped" in traits and dtype.kind in "iufcmMU" and dtype.char != "g" and dtype.isbuiltin != 2:
            dtype = dtype.newbyteorder()

        def block(block_shape):
            allocate = collrt.empty if "shared" in traits else np.empty
            self._memory = allocate(math.prod(block_shape) * dtype.itemsize + 2 * _GUARD, np.uint8)
            self._memory.fill(POISON)
            return np.ndarray(block_shape, dtype, self._memory, _GUARD + ("unaligned" in traits))

        cut = _VIEWS.get(traits[-1]) if shape else None
        self.layout = layout
        self.array = self.argument = cut(block, shape) if cut else block(shape)
        if "buffer" in traits:
            self.argument = memoryview(self.array)
        if "dlpack" in traits:
            self.argument = DLPackOnly(self.array)

    def assert_gaps_untouched(self):
        """This wipes the array."""
        size = self.array.itemsize
        self.array.view(f"V{size}")[...] = np.void(bytes([POISON]) * size)
        assert self._memory.min() == self._memory.max() == POISON, "bytes outside the array were written"

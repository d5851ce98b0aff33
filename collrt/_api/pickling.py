"""The pickler of the object calls. native/python/objects/pickling.c runs it."""

import pickle
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from .. import _native


class _Pickler(pickle.Pickler):
    """Takes over plain arrays: NumPy would copy some dtypes and layouts, and keep read-only flags."""

    def __init__(self, sink: Any) -> None:
        super().__init__(sink, protocol=5, buffer_callback=sink.stays_in_band)

    @staticmethod
    def reducer_override(obj: Any) -> Any:
        if type(obj) is not np.ndarray or (dtype := obj.dtype).hasobject:
            return NotImplemented
        if obj.nbytes == 0:
            return np.empty, (obj.shape, dtype)
        order: Literal["C", "F"] = "F" if obj.flags.fnc else "C"
        flat = obj.ravel(order)
        if dtype.isbuiltin == 1 and dtype.kind in "biufc":  # its code is far quicker to pickle than the dtype
            return _rebuild_array, (pickle.PickleBuffer(flat.data), dtype.char, obj.shape, order)
        return _rebuild_array, (pickle.PickleBuffer(flat.view(np.uint8).data), dtype, obj.shape, order)


class _WaitingPickler(_Pickler):
    persistent_id = staticmethod(_native.await_writers)  # the one hook that sees every object


def _rebuild_array(buffer: Any, dtype: Any, shape: tuple[int, ...], order: Literal["C", "F"]) -> Any:
    if isinstance(buffer, memoryview):
        buffer = buffer.obj  # The sender's array was read-only; the memory under this view is ours.
    array: NDArray[Any] = np.ndarray(shape, dtype, buffer, 0, None, order)
    flags = array.flags
    return array if flags.writeable and flags.aligned else array.copy(order)


_native.set_pickler(_Pickler, _WaitingPickler, pickle.loads)

"""What the functional calls accept as a group, an array and an axis."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import collrt
from collrt._preflight import alone, integers, membership

GroupLike: TypeAlias = "collrt.ProcessGroup | Sequence[int] | NDArray[np.integer[Any]] | None"


def group_and_rank(group: GroupLike) -> tuple[collrt.ProcessGroup, int]:
    """The group that is meant, made once for each list of ranks, and the caller's position in it."""
    if group is None or isinstance(group, collrt.ProcessGroup):
        return membership(group)
    ranks = tuple(sorted(integers(group, "a group that is not a ProcessGroup")))
    world, _ = membership(None)
    # Kept on the world itself: each group refers to its world, so a weak-keyed table would never let go.
    with world._world.lock:
        made = vars(world).setdefault("_listed_groups", {})
        if ranks not in made:
            made[ranks] = collrt.new_group(ranks)
        return membership(made[ranks])


def as_array(x: Any) -> NDArray[Any]:
    """`x` as an ndarray that can travel, without a copy where possible."""
    if type(x) is not np.ndarray and isinstance(x, np.ma.MaskedArray):
        raise TypeError("cannot send a masked array, whose mask would be lost")
    array = np.asarray(x if isinstance(x, np.ndarray) else _readable(x))
    if array.dtype.hasobject:
        raise TypeError(
            f"cannot send a {type(x).__name__} of dtype {array.dtype}, which holds Python objects; "
            "use the object collectives, such as collrt.all_gather_object"
        )
    return array


def _readable(x: Any) -> Any:
    if isinstance(x, bytes):
        return memoryview(x)  # NumPy would make one string of it.
    if str(getattr(x, "dtype", None)) == "torch.bfloat16":
        return _copy_of_bfloat16(x)
    return np.from_dlpack(x) if hasattr(x, "__dlpack__") and not hasattr(x, "__array__") else x


def _copy_of_bfloat16(tensor: Any) -> NDArray[Any]:
    """NumPy cannot read such a tensor, but the core can."""
    try:
        import ml_dtypes
    except ImportError:
        raise TypeError("a bfloat16 result needs the package ml_dtypes") from None
    copy = np.empty((1, *tensor.shape), ml_dtypes.bfloat16)
    collrt.all_gather(copy, tensor, alone())
    return copy.reshape(tensor.shape)


def as_arrays(xs: Any) -> list[NDArray[Any]]:
    """The arrays of a coalesced call."""
    if hasattr(xs, "dtype"):
        raise TypeError("xs must be a list of arrays, not one array")
    return [as_array(x) for x in xs]


def checked_axis(axis: int, ndim: int) -> int:
    """`axis` counted from the front."""
    axis = operator.index(axis)
    if not -ndim <= axis < ndim:
        raise np.exceptions.AxisError(axis, ndim)
    return axis % ndim

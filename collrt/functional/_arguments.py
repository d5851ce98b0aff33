"""What the functional calls accept as a group and as an array."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._api.arguments import integers, membership
from .._api.arrays import to_ndarray
from .._api.group import ProcessGroup
from .._api.init import private_group

GroupLike: TypeAlias = "ProcessGroup | Sequence[int] | NDArray[np.integer[Any]] | tuple[Any, str] | None"


def as_group(group: Any) -> ProcessGroup:
    """The group that is meant, of which this rank is a member. That of a list of ranks is made once."""
    if isinstance(group, tuple) and len(group) == 2 and hasattr(group[0], "axis_names"):
        group = group[0].group(group[1])  # a mesh and one of its axes
    elif group is not None and not isinstance(group, ProcessGroup):
        group = private_group(tuple(sorted(integers(group, "a group that is not a ProcessGroup"))))
    return membership(group)[0]


def group_and_rank(group: GroupLike) -> tuple[ProcessGroup, int]:
    return membership(as_group(group))


def as_array(x: Any) -> NDArray[Any]:
    """`x` as an ndarray that can travel, without a copy where possible."""
    array = to_ndarray(x)
    if array.dtype.hasobject:
        raise TypeError(
            f"cannot send a {type(x).__name__} of dtype {array.dtype}, which holds Python objects; "
            "use the object collectives, such as collrt.all_gather_object"
        )
    return array


def as_arrays(xs: Any) -> list[NDArray[Any]]:
    """The arrays of a coalesced call."""
    if hasattr(xs, "dtype"):
        raise TypeError("xs must be a list of arrays, not one array")
    return [as_array(x) for x in xs]

"""To and from `torch.nested` and Arrow, which are imported only here and only when needed."""

import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._api.arrays import to_tensor
from ._layout import Indices, Layout

# PyTorch combines two nested tensors only if they have the very same tensor of offsets.
_tensors: weakref.WeakKeyDictionary[Layout, tuple[Any, Any]] = weakref.WeakKeyDictionary()


def parts_of_nested(nested: Any) -> tuple[Any, Any, Any, int] | None:
    """The arguments of a JaggedArray, or None for the strided layout."""
    import torch

    if not getattr(nested, "is_nested", False):
        raise TypeError(f"expected a torch.nested tensor, not {type(nested).__name__}")
    if nested.layout != torch.jagged:
        return None
    axis = next(axis for axis, size in enumerate(nested.shape) if isinstance(size, torch.SymInt))
    return nested.values(), nested.offsets(), nested.lengths(), axis


def nested_tensor(values: NDArray[Any], layout: Layout, ragged_axis: int) -> Any:
    import torch

    if layout not in _tensors:
        lengths = torch.tensor(layout.lengths) if layout.has_gaps else None
        _tensors[layout] = torch.tensor(layout.offsets), lengths
    offsets, lengths = _tensors[layout]
    extremes = layout.min_length, layout.max_length
    return torch.nested.nested_tensor_from_jagged(to_tensor(values), offsets, lengths, ragged_axis, *extremes)


def parts_of_arrow(lists: Any) -> tuple[NDArray[Any], Indices]:
    """The packed values and the lengths."""
    import pyarrow as pa

    if isinstance(lists, pa.ChunkedArray):
        lists = lists.chunk(0) if lists.num_chunks == 1 else lists.combine_chunks()
    if not isinstance(lists, pa.Array) or not hasattr(lists, "value_lengths"):
        raise TypeError(
            f"expected an Arrow array of lists, not {getattr(lists, 'type', type(lists).__name__)}"
        )
    values, shape = _without_nulls(_without_nulls(lists).flatten()), []
    rows = len(values)
    while pa.types.is_fixed_size_list(values.type):
        shape.append(values.type.list_size)
        values = _without_nulls(values.flatten())
    if not pa.types.is_primitive(values.type) and values.type != pa.null():
        raise TypeError(f"Arrow values of type {values.type} do not fit one NumPy buffer")
    flat = values.to_numpy(zero_copy_only=False) if values.type != pa.null() else np.empty(0)
    return flat.reshape(rows, *shape), lists.value_lengths().to_numpy().astype(np.int64)


def _without_nulls(array: Any) -> Any:
    if array.null_count:
        raise ValueError(
            f"a JaggedArray has no nulls, but {array.type} has {array.null_count}; use fill_null"
        )
    return array


def list_array(values: NDArray[Any], layout: Layout) -> Any:
    import pyarrow as pa

    if 0 in values.shape[1:]:
        raise ValueError(
            f"rows of shape {values.shape[1:]} are empty, which Arrow's fixed-size lists cannot be"
        )
    inner = pa.array(np.ascontiguousarray(values, values.dtype.newbyteorder("=")).reshape(-1))
    for size in values.shape[:0:-1]:
        inner = pa.FixedSizeListArray.from_arrays(inner, size)
    return pa.LargeListArray.from_arrays(pa.array(layout.offsets), inner)

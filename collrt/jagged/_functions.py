"""Elementwise functions, changes of the axes, and joining."""

from typing import Any

import numpy as np

from .._api.arrays import to_ndarray
from .._ndarray.arguments import as_axis
from ._array import FUNCTIONS, JaggedArray, implements, implements_each
from ._indexing import within
from ._layout import Layout, first
from ._segments import per_segment


def _lead(values: Any) -> JaggedArray:
    return next(value for value in values if isinstance(value, JaggedArray))


@implements_each("clip round around isclose angle sinc")
def _elementwise(function: Any, /, *args: Any, **options: Any) -> JaggedArray:
    """Every argument is an operand."""
    lead = _lead([*args, *options.values()])
    values = function(*map(lead._operand, args), **{name: lead._operand(x) for name, x in options.items()})
    return lead._like(values.copy() if np.may_share_memory(values, lead.values) else values)


@implements_each("copy zeros_like ones_like empty_like nan_to_num isin digitize")
def _on_values(function: Any, j: JaggedArray, /, *args: Any, **options: Any) -> JaggedArray:
    """Only the first argument is an operand."""
    if options.get("shape") is not None or options.get("copy") is False:
        raise TypeError(f"a JaggedArray's {function.__name__} takes neither shape nor copy=False")
    return j._like(function(j._packed_values(), *args, **options))


implements("full_like")(
    lambda j, fill_value, dtype=None: _on_values(np.full_like, j, j._operand(fill_value), dtype)
)
implements("real")(lambda j: j._trusted(j.values.real, j._layout, j.ragged_axis))
implements("imag")(lambda j: j._trusted(j.values.imag, j._layout, j.ragged_axis))
implements("allclose")(lambda *args, **options: bool(_elementwise(np.isclose, *args, **options).values.all()))
FUNCTIONS.inherit("shape ndim")
implements("astype")(JaggedArray.astype)


@implements("where")
def where(condition: Any, *choices: Any) -> JaggedArray:
    if not choices:
        raise TypeError("np.where of a JaggedArray needs both choices; index with the mask to select")
    return _elementwise(np.where, condition, *choices)


@implements("array_equal")
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    if not (isinstance(a1, JaggedArray) and isinstance(a2, JaggedArray) and a1.shape == a2.shape):
        return False
    return np.array_equal(a1._packed_values(), a2._packed_values(), equal_nan)


@implements("transpose")
def transpose(j: JaggedArray, axes: Any = None) -> JaggedArray:
    order = [as_axis(axis, j.ndim) for axis in (range(j.ndim)[::-1] if axes is None else axes)]
    if sorted(order) != list(range(j.ndim)) or order[0]:
        raise ValueError(
            f"the axes {order} must order all {j.ndim}, with axis 0, which counts the items, first"
        )
    values = j.values.transpose([axis - 1 for axis in order[1:]])
    return j._trusted(values, j._layout, order.index(j.ragged_axis))


@implements_each("swapaxes moveaxis")
def _permuted(function: Any, j: JaggedArray, *args: Any, **options: Any) -> JaggedArray:
    """NumPy moves the axes of an array whose lengths are their numbers."""
    return transpose(j, function(np.empty(range(j.ndim)), *args, **options).shape)


def _at(j: JaggedArray, axis: int, entry: Any) -> Any:
    return j[(*[slice(None)] * axis, entry)]


implements("expand_dims")(lambda j, axis: _at(j, as_axis(axis, j.ndim + 1), None))


@implements("squeeze")
def squeeze(j: JaggedArray, axis: int) -> Any:
    if j.shape[as_axis(axis, j.ndim)] != 1:
        raise ValueError(f"cannot squeeze axis {axis} out of shape {j.shape}: its length is not 1")
    return _at(j, as_axis(axis, j.ndim), 0)


@implements("flip")
def flip(j: JaggedArray, axis: int | None = None) -> Any:
    return _at(j, j.ragged_axis if axis is None else as_axis(axis, j.ndim), slice(None, None, -1))


@implements("diff")
def diff(j: Any, n: int = 1, axis: int = -1) -> Any:
    axis = as_axis(axis, j.ndim)
    if n < 0:
        raise ValueError(f"the order of a difference must not be negative, but is {n}")
    step = np.not_equal if j.dtype == bool else np.subtract
    for _ in range(n):
        j = step(_at(j, axis, slice(1, None)), _at(j, axis, slice(-1)))
    return j


@implements("take_along_axis")
def take_along_axis(j: Any, indices: Any, axis: int = -1) -> Any:
    lead = _lead([j, indices])
    axis, j, batch = as_axis(axis, lead.ndim), _as_batch(j, lead), _as_batch(indices, lead)
    if not axis:
        raise TypeError("take_along_axis works within the items; select items with j[indices]")
    if axis != j.ragged_axis:
        return j._like(np.take_along_axis(j._packed_values(), j._operand(batch), axis - 1))
    if len(batch) != len(j):
        raise ValueError(f"the indices are for {len(batch)} items, not {len(j)}")
    index = batch._packed_rows()
    starts, lengths = (per_segment(np.repeat(x, batch.lengths), index) for x in (j.offsets[:-1], j.lengths))
    rows = np.take_along_axis(np.moveaxis(j.values, axis - 1, 0), starts + within(index, lengths), 0)
    result = j._from_rows(rows, batch._layout.compact)
    return result if isinstance(indices, JaggedArray) else result.to_padded()


def _as_batch(x: Any, model: JaggedArray) -> JaggedArray:
    """A dense array counts as a batch of equal items."""
    if not isinstance(x, JaggedArray):
        dense = to_ndarray(x, "an operand")
        if dense.ndim == model.ndim:
            width = np.full(len(dense), dense.shape[model.ragged_axis])
            return JaggedArray.from_padded(dense, width, ragged_axis=model.ragged_axis)
    elif (x.ndim, x.ragged_axis) == (model.ndim, model.ragged_axis):
        return x
    raise ValueError(f"cannot combine arrays of shapes {model.shape} and {np.shape(x)}")


@implements("concatenate")
def concatenate(arrays: Any, axis: int = 0, **options: Any) -> JaggedArray:
    lead = _lead(arrays)
    batches, axis = [_as_batch(x, lead) for x in arrays], as_axis(axis, lead.ndim)
    if axis not in (0, lead.ragged_axis):
        return lead._like(np.concatenate([lead._operand(batch) for batch in batches], axis - 1, **options))
    values = np.concatenate([batch._packed_values() for batch in batches], lead.ragged_axis - 1, **options)
    if not axis:
        layout = Layout.packed(np.concatenate([batch.lengths for batch in batches]))
        return lead._trusted(values, layout, lead.ragged_axis)
    if (odd := first(np.array([len(batch) != len(lead) for batch in batches]))) is not None:
        raise ValueError(f"cannot join the items of batches of {len(lead)} and {len(batches[odd])}")
    # The pieces lie batch by batch, and are wanted item by item.
    lengths = np.array([batch.lengths for batch in batches])
    starts = Layout.packed(lengths.flatten()).offsets[:-1].reshape(lengths.shape)
    rows = Layout.packed(lengths.T.flatten()).rows_from(starts.T.ravel())
    return lead._trusted(values.take(rows, axis - 1), Layout.packed(lengths.sum(axis=0)), axis)


@implements("stack")
def stack(arrays: Any, axis: int = 0, **options: Any) -> JaggedArray:
    if as_axis(axis, _lead(arrays).ndim + 1) == 0:
        raise ValueError("no axis can come before axis 0, which counts the items; use np.concatenate")
    return concatenate([np.expand_dims(x, axis) for x in arrays], axis, **options)

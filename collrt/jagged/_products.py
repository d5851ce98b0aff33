"""Matrix products of each item."""

from typing import Any

import numpy as np

from .._api.arrays import to_ndarray
from ._array import JaggedArray, implements
from ._layout import first
from ._segments import buckets


@implements("matmul")
def matmul(left: Any, right: Any) -> Any:
    left, right = (x if isinstance(x, JaggedArray) else to_ndarray(x, "an operand") for x in (left, right))
    j, other = (left, right) if isinstance(left, JaggedArray) else (right, left)
    summed = j.ndim - 1 if j is left else max(1, j.ndim - 2)
    if isinstance(other, np.ndarray) and other.ndim in (1, 2) and summed != j.ragged_axis:
        values = j._packed_values() @ other if j is left else other @ j._packed_values()
        return j._like(values, j.ragged_axis - (other.ndim == 1 and summed < j.ragged_axis))
    if left.ndim == right.ndim == 3 and len(left) == len(right):
        if isinstance(other, np.ndarray) and summed != j.ragged_axis:
            if j is left:
                return _with_own_matrices(left, right)
            return _with_own_matrices(j.mT, other.swapaxes(1, 2)).mT
        if isinstance(other, JaggedArray) and (left.ragged_axis, right.ragged_axis) == (2, 1):
            return _over_rows(left, right)
    raise ValueError(
        f"shapes {left.shape} and {right.shape} do not multiply: a JaggedArray takes a dense vector, "
        "a matrix or a matrix for each item, or (n, k, j) @ (n, j, m)"
    )


def _with_own_matrices(j: JaggedArray, matrices: Any) -> JaggedArray:
    rows = j._packed_rows()
    result = np.empty((len(rows), matrices.shape[2]), (rows[:0] @ matrices[:0]).dtype)
    for bucket in buckets(j._layout.compact):
        products = bucket.padded(rows) @ matrices[bucket.segments]
        result[bucket.places[bucket.filled]] = products[bucket.filled]
    return j._like(result)


def _over_rows(left: JaggedArray, right: JaggedArray) -> Any:
    """The ragged axis is summed over, so the result is dense."""
    if (item := first(left.lengths != right.lengths)) is not None:
        raise ValueError(f"item {item} has lengths {left.lengths[item]} and {right.lengths[item]}")
    x, y = left._packed_rows(), right._packed_rows()
    result = np.zeros((len(left), x.shape[1], y.shape[1]), (x[:0].T @ y[:0]).dtype)
    for bucket in buckets(left._layout.compact):
        result[bucket.segments] = bucket.padded(x, 0).swapaxes(1, 2) @ bucket.padded(y, 0)
    return result


@implements("dot")
def dot(a: Any, b: Any) -> Any:
    if isinstance(b, JaggedArray) or np.ndim(b) > 2:
        raise TypeError("np.dot takes a JaggedArray and a dense vector or matrix; use @ for other products")
    return matmul(a, b) if np.ndim(b) else a * b

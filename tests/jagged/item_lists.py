"""Lists of arrays as the model of a JaggedArray."""

import numpy as np

from collrt.jagged import JaggedArray


def make_items(lengths, row_shape=(), ragged_axis=1, dtype="f4", seed=0):
    rng = np.random.default_rng(seed)
    shapes = [(*row_shape[: ragged_axis - 1], length, *row_shape[ragged_axis - 1 :]) for length in lengths]
    return [rng.integers(-100, 100, shape).astype(dtype) for shape in shapes]


def with_gaps(items, ragged_axis=1):
    """The items with a row of 111 before each and after the last."""
    axis = ragged_axis - 1
    gap = np.full(np.insert(np.delete(items[0].shape, axis), axis, 1), 111, items[0].dtype)
    values = np.concatenate([gap, *(part for item in items for part in (item, gap))], axis, dtype=gap.dtype)
    lengths = np.array([item.shape[axis] for item in items])
    return JaggedArray(values, np.cumsum([1, *(lengths + 1)]), lengths, ragged_axis)


def assert_items(j, items):
    assert isinstance(j, JaggedArray)
    assert len(j) == len(items)
    for item, expected in zip(j, items, strict=True):
        np.testing.assert_array_equal(item, expected, strict=True)

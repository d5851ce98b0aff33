"""A repeated `min` or `max` of a whole array takes a short cut through the core's kernels."""

import numpy as np
import pytest

from collrt.sharding import Mesh, Shard, ShardedArray, Sharding


@pytest.mark.collrt(2)
def test_the_extreme_is_found_wherever_it_lies():
    rng, rows = np.random.default_rng(3), Sharding(Mesh(2), [Shard(0)])
    for dtype in ["?", "i1", "u2", "i8", "f4", ">f4", "f8"]:
        for length in [1, 3, 63, 64, 513, 2049, 12_001, 40_001]:
            x = rng.integers(1, 100, (2, length)).astype(dtype)
            for order, odd in [("C", 0), ("F", 127), ("C", np.nan if x.dtype.kind == "f" else 101)]:
                for place in {0, length - 1, rng.integers(length)}:
                    y = x.copy(order)
                    y[1, place] = odd
                    a = ShardedArray.distribute(y, rows, src=None)
                    for _ in range(2):
                        np.testing.assert_array_equal([a.min(), a.max()], [y.min(), y.max()])

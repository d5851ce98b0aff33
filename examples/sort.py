"""Sorting skewed keys over all ranks. The same function takes a NumPy array or a sharded one.

examples/sample_sort.py does this by hand, with collectives.

    collrt-launch -n 4 examples/sort.py
"""

import argparse

import numpy as np

import collrt
from collrt import sharding


def deciles(keys):
    ordered = np.sort(keys)
    return ordered[np.arange(11) * (len(keys) - 1) // 10]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=10_000_000, help="the number of keys")
    size = parser.parse_args().size
    world = collrt.init()

    line = sharding.Sharding(sharding.Mesh(world.size), [sharding.Shard(0)])
    found = deciles(sharding.random(size, line, seed=0) ** 2).full()

    if world.rank == 0:
        assert np.array_equal(found, deciles(np.random.default_rng(0).random(size) ** 2))
        print(f"The result on {world.size} ranks matches that of a single process.")

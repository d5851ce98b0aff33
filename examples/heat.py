"""The heat equation on a square plate. The same function takes a NumPy array or a sharded one.

The shifted slices are views, so in each step the ranks exchange only the edges of their shards.

    collrt-launch -n 4 examples/heat.py
"""

import argparse

import numpy as np

import collrt
from collrt import sharding


def heat(plate, steps):
    plate[0] = 100  # one edge is hot, and all four keep their temperatures
    for _ in range(steps):
        neighbours = plate[2:, 1:-1] + plate[:-2, 1:-1]
        neighbours += plate[1:-1, 2:]
        neighbours += plate[1:-1, :-2]
        np.multiply(neighbours, 0.25, out=plate[1:-1, 1:-1])
    return plate


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=1000, help="points along each side")
    shape = (parser.parse_args().size,) * 2
    world = collrt.init()

    rows = sharding.Sharding(sharding.Mesh(world.size), [sharding.Shard(0)])
    plate = heat(sharding.random(shape, rows, seed=0), steps=50).full()

    if world.rank == 0:
        assert np.array_equal(plate, heat(np.random.default_rng(0).random(shape), steps=50))
        print(f"The result on {world.size} ranks matches that of a single process.")

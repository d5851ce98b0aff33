"""k-means clustering. The same function takes a NumPy array or a sharded one.

collrt-launch -n 4 examples/kmeans.py
"""

import argparse

import numpy as np

import collrt
from collrt import sharding


def kmeans(points, centers, steps):
    for _ in range(steps):
        distances = points @ (-2 * centers.T)  # but for a term that no center changes
        distances += (centers**2).sum(axis=1)
        members = distances.argmin(axis=1)[:, None] == np.arange(len(centers))
        members = members.astype(points.dtype)
        centers = (members.T @ points) / np.maximum(members.sum(axis=0), 1)[:, None]
    return centers


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=200_000, help="the number of points")
    shape = parser.parse_args().size, 8
    world = collrt.init()

    rows = sharding.Sharding(sharding.Mesh(world.size), [sharding.Shard(0)])
    points = sharding.random(shape, rows, seed=0)
    centers = kmeans(points, points[:16].full(), steps=10).full()

    if world.rank == 0:
        whole = np.random.default_rng(0).random(shape)
        assert np.allclose(centers, kmeans(whole, whole[:16], steps=10))
        print(f"The result on {world.size} ranks matches that of a single process.")

"""Heat diffusion on a periodic 2-D grid, with a halo exchange.

The ranks form a grid too, and each holds one tile with a border of its neighbours' cells. Rows and columns
are sent as they are: a strided view needs no packing.

    collrt-launch -n 4 examples/halo_exchange.py
"""

import argparse
import math

import numpy as np

import collrt


def diffuse(padded):
    inner = padded[1:-1, 1:-1]
    inner += 0.2 * (padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:] - 4 * inner)


def exchange_halos(tile, up, down, left, right):
    collrt.sendrecv(tile[1], up, tile[-1], down)
    collrt.sendrecv(tile[-2], down, tile[0], up)
    collrt.sendrecv(tile[:, 1], left, tile[:, -1], right)
    collrt.sendrecv(tile[:, -2], right, tile[:, 0], left)


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--size", type=int, default=512)
parser.add_argument("--steps", type=int, default=100)
args = parser.parse_args()

world = collrt.init()
rows = max(count for count in range(1, math.isqrt(world.size) + 1) if world.size % count == 0)
columns = world.size // rows
if args.size < columns:
    parser.error("every rank needs at least one cell")
row, column = divmod(world.rank, columns)
steps = (-1, 0), (1, 0), (0, -1), (0, 1)
neighbours = [(row + down) % rows * columns + (column + right) % columns for down, right in steps]

whole = np.random.default_rng(0).random((args.size, args.size))
tile = np.pad(np.array_split(np.array_split(whole, rows)[row], columns, axis=1)[column], 1)
for _ in range(args.steps):
    exchange_halos(tile, *neighbours)
    diffuse(tile)

tiles = collrt.gather_object(tile[1:-1, 1:-1])
if world.rank == 0:
    for _ in range(args.steps):
        diffuse(padded := np.pad(whole, 1, "wrap"))
        whole = padded[1:-1, 1:-1]
    assert np.array_equal(np.block([tiles[at : at + columns] for at in range(0, world.size, columns)]), whole)
    print(f"{args.steps} steps on {rows} x {columns} ranks. The field matches that of a single process.")

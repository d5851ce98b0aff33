"""Sample sort of ten million 64-bit keys.

Ranks agree on splitters from a sample, and one uneven exchange sends each key to the rank that
owns its range. Afterwards the ranks' arrays, read in rank order, are sorted.

    collrt-launch -n 4 examples/sample_sort.py
"""

import argparse
import time

import numpy as np

import collrt

SAMPLES = 256  # per rank


def make_keys(rank, size, total):
    """Skewed towards small values, so equal ranges would not balance the ranks."""
    count = len(range(rank, total, size))
    return np.random.default_rng(rank).integers(2**32, size=count, dtype=np.uint64) ** 2


def sample_sort(keys, size):
    keys.sort()
    samples = np.empty(size * SAMPLES, keys.dtype)
    collrt.all_gather(samples, keys[np.arange(SAMPLES) * len(keys) // SAMPLES])
    splitters = np.sort(samples)[SAMPLES::SAMPLES]

    sends = np.diff([0, *np.searchsorted(keys, splitters), len(keys)])
    receives = np.empty_like(sends)
    collrt.all_to_all_single(receives, sends)
    mine = np.empty(receives.sum(), keys.dtype)
    collrt.all_to_all_single(mine, keys, receives, sends)
    mine.sort()
    return mine


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--keys", type=int, default=10_000_000)
parser.add_argument("--no-check", action="store_true", help="skip the sort in a single process")
args = parser.parse_args()

world = collrt.init()
if args.keys < world.size:
    parser.error("every rank needs at least one key")
keys = make_keys(world.rank, world.size, args.keys)
collrt.barrier()
start = time.perf_counter()
mine = sample_sort(keys, world.size)
collrt.barrier()
if world.rank == 0:
    print(f"{args.keys:,} keys sorted on {world.size} ranks in {time.perf_counter() - start:.2f} s")

if not args.no_check:
    parts = collrt.gather_object(mine)
    if world.rank == 0:
        print("keys per rank:", *(f"{len(part):,}" for part in parts))
        everything = np.concatenate([make_keys(r, world.size, args.keys) for r in range(world.size)])
        assert np.array_equal(np.concatenate(parts), np.sort(everything))
        print("The order matches that of a single process.")

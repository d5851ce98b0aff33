"""Time `jagged.all_to_all` against the plain exchanges of its values and lengths.

    collrt-launch -n 2 examples/benchmarks/jagged_exchange.py

The plain calls know their splits in advance and are timed twice: into new arrays, as the jagged call
must, and into arrays that they reuse. Each figure is the median, over the repeats, of the slowest rank.
"""

import argparse
import time

import numpy as np

import collrt
from collrt import jagged


def median_seconds(variants, repeats):
    """The variants take turns, so that a noisy moment costs all of them alike."""
    seconds = np.empty((repeats + 1, len(variants)))
    for timings in seconds:
        for index, variant in enumerate(variants):
            collrt.barrier()
            start = time.perf_counter()
            variant()
            timings[index] = time.perf_counter() - start
    collrt.all_reduce(seconds, "max")
    return np.median(seconds[1:], axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--items", type=int, default=1_000_000, help="items on each rank")
    parser.add_argument("--max-length", type=int, default=8, help="lengths are uniform from 0 to this")
    parser.add_argument("--repeats", type=int, default=30)
    options = parser.parse_args()

    world = collrt.init()
    rng = np.random.default_rng(world.rank)
    lengths = rng.integers(0, options.max_length + 1, options.items)
    offsets = np.concatenate([[0], lengths.cumsum()])
    values = rng.random(offsets[-1], np.float32)
    batch = jagged.JaggedArray(values, offsets)

    items_out = rng.multinomial(options.items, [1 / world.size] * world.size)
    rows_out = np.diff(offsets[np.concatenate([[0], items_out.cumsum()])])
    items_in, rows_in = np.empty_like(items_out), np.empty_like(rows_out)
    collrt.all_to_all_single(items_in, items_out)
    collrt.all_to_all_single(rows_in, rows_out)

    def allocate():
        return np.empty(items_in.sum(), lengths.dtype), np.empty(rows_in.sum(), values.dtype)

    def plain(new_lengths, new_values):
        collrt.all_to_all_single(new_lengths, lengths, items_in, items_out)
        collrt.all_to_all_single(new_values, values, rows_in, rows_out)

    reused = allocate()
    plain(*reused)
    result = jagged.all_to_all(batch, items_out)
    assert np.array_equal(result.lengths, reused[0]) and np.array_equal(result.values, reused[1])

    variants = {
        "jagged.all_to_all": lambda: jagged.all_to_all(batch, items_out),
        "plain calls, new outputs": lambda: plain(*allocate()),
        "plain calls, reused outputs": lambda: plain(*reused),
    }
    medians = median_seconds(list(variants.values()), options.repeats)
    if world.rank == 0:
        print(f"{world.size} ranks, each {options.items} items of 0 to {options.max_length} float32 values")
        for name, seconds in zip(variants, medians, strict=True):
            print(f"{name:28} {seconds * 1e3:8.2f} ms   jagged / this = {medians[0] / seconds:.2f}")


if __name__ == "__main__":
    main()

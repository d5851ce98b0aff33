"""The time of one call on a Pool beside that of `spawn`, and of a large array beside a plain copy.

python examples/benchmarks/pool_calls.py
"""

import argparse
import statistics
import timeit

import numpy as np

import collrt


def nothing():
    pass


def keep(array):
    global kept_array
    kept_array = array


def give_back():
    return kept_array if collrt.get_rank() == 0 else None


def milliseconds(call, count):
    return statistics.median(timeit.repeat(call, number=1, repeat=count)) * 1e3


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("-n", "--ranks", type=int, default=4)
parser.add_argument("--calls", type=int, default=2000)
parser.add_argument("--mb", type=int, default=200, help="the size of the array")
args = parser.parse_args()

with collrt.Pool(args.ranks) as pool:
    kept = milliseconds(lambda: pool.run(nothing), args.calls)
fresh = milliseconds(lambda: collrt.spawn(nothing, args.ranks), max(args.calls // 100, 1))
print(f"an empty function on {args.ranks} ranks: Pool.run {kept:.3f} ms, spawn {fresh:.1f} ms")

with collrt.Pool(args.ranks) as pool:
    array = np.ones(args.mb * 125_000)
    pool.run(keep, array)
    calls = {
        "an argument of Pool.run": lambda: pool.run(len, array),
        "a result of Pool.run": lambda: pool.run(give_back),
        "a result of spawn, its start included": lambda: collrt.spawn(lambda: array, 1),
        "the array of Pool.distribute": lambda: pool.distribute(array),
    }
    copy = milliseconds(array.copy, 7)
    for name, call in calls.items():
        cost = milliseconds(call, 7)
        print(f"{args.mb} MB as {name}: {cost:.0f} ms, {cost / copy:.2f}x a plain copy")

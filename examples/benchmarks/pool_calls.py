"""The time of one call on a Pool, beside that of `spawn`.

python examples/benchmarks/pool_calls.py
"""

import argparse
import statistics
import timeit

import collrt


def nothing():
    pass


def milliseconds(call, count):
    return statistics.median(timeit.repeat(call, number=1, repeat=count)) * 1e3


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("-n", "--ranks", type=int, default=4)
parser.add_argument("--calls", type=int, default=2000)
args = parser.parse_args()

with collrt.Pool(args.ranks) as pool:
    kept = milliseconds(lambda: pool.run(nothing), args.calls)
fresh = milliseconds(lambda: collrt.spawn(nothing, args.ranks), max(args.calls // 100, 1))
print(f"an empty function on {args.ranks} ranks: Pool.run {kept:.3f} ms, spawn {fresh:.1f} ms")

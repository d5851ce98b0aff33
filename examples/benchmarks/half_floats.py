"""Sums of float16 and bfloat16 beside float32, for the same bytes.

collrt-launch -n 2 examples/benchmarks/half_floats.py
"""

import argparse
from functools import partial

import ml_dtypes
import numpy as np
from stopwatch import call_microseconds

import collrt

DTYPES = {"float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--kib", type=int, nargs="+", default=[4, 64, 1024, 16384])
parser.add_argument("--rounds", type=int, default=41)
args = parser.parse_args()
world = collrt.init()


def bind(op, kib, dtype):
    share = max(1, kib * 1024 // np.dtype(dtype).itemsize // world.size)
    x = np.random.default_rng(world.rank).standard_normal(share * world.size).astype(dtype)
    # all_reduce works in place and soon adds infinities; reduce_scatter keeps to finite values.
    return partial(getattr(collrt, op), *([x] if op == "all_reduce" else [np.empty(share, dtype), x]))


for op in ("all_reduce", "reduce_scatter"):
    for kib in args.kib:
        costs = call_microseconds({name: bind(op, kib, dtype) for name, dtype in DTYPES.items()}, args.rounds)
        base = costs.pop("float32")
        if world.rank == 0:
            ratios = ", ".join(f"{name} {cost / base:.2f}x" for name, cost in costs.items())
            print(f"{op:<14} {kib:>6} KiB: float32 {base:9.2f} us; {ratios}")

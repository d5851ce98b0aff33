"""Time per byte at 1 GiB beside 100 MiB, and the memory that the calls add. A rank needs 2 GiB.

collrt-launch -n 2 examples/benchmarks/large_arrays.py
"""

import argparse
import re
from functools import partial
from pathlib import Path

import numpy as np
from stopwatch import call_microseconds

import collrt

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--mib", type=int, nargs=2, default=[100, 1024], metavar=("SMALL", "LARGE"))
parser.add_argument("--rounds", type=int, default=1)
args = parser.parse_args()
small, large = sorted(args.mib)


def resident_mib(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def bind(op, mib):
    share = (mib << 18) // world.size
    x, out = source[: share * world.size], target[: share * world.size]
    arrays = {"all_reduce": [x], "all_gather": [out, x[:share]], "reduce_scatter": [out[:share], x]}
    return partial(getattr(collrt, op), *arrays.get(op, [out, x]))


source, target = np.ones(large << 18, np.float32), np.ones(large << 18, np.float32)
before = resident_mib("VmRSS")  # before init, so that the rings count as extra
world = collrt.init()
for op in ("all_reduce", "all_gather", "reduce_scatter", "all_to_all_single"):
    costs = call_microseconds({mib: bind(op, mib) for mib in (small, large)}, args.rounds)
    if world.rank == 0:
        times = ", ".join(f"{mib} MiB {cost / 1e3:7.1f} ms" for mib, cost in costs.items())
        print(f"{op:<17} {times}; time per byte {costs[large] / large / (costs[small] / small):.2f}x")

extra = np.array([resident_mib("VmHWM") - before])
collrt.all_reduce(extra, "max")
if world.rank == 0:
    print(f"peak extra memory of a rank, all rings that it maps included: {extra[0]:.1f} MiB")

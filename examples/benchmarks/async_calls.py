"""What an async handle costs, and whether a large call advances while Python sleeps.

collrt-launch -n 2 examples/benchmarks/async_calls.py
"""

import argparse
import time

import numpy as np
from stopwatch import call_microseconds

import collrt

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--mib", type=int, default=64, help="size of the large call")
parser.add_argument("--rounds", type=int, default=21)
args = parser.parse_args()
world = collrt.init()

small = np.zeros(16, np.float32)
calls = {
    "blocking": lambda: collrt.all_reduce(small),
    "async": lambda: collrt.all_reduce(small, async_op=True).wait(),
}
blocking, with_handle = call_microseconds(calls, args.rounds).values()
if world.rank == 0:
    print(
        f"64 B all_reduce: blocking {blocking:.2f} us, async and wait {with_handle:.2f} us: "
        f"{with_handle - blocking:+.2f} us, {with_handle / blocking:.2f}x"
    )

large = np.ones(args.mib << 18, np.float32)
seconds = call_microseconds({"large": lambda: collrt.all_reduce(large)}, 1)["large"] / 1e6
for sleep in (1.25, 1.5, 2):
    finished = np.zeros(args.rounds, bool)
    for attempt in range(args.rounds):
        collrt.barrier()
        work = collrt.all_reduce(large, async_op=True)
        time.sleep(sleep * seconds)
        finished[attempt] = work.is_completed()
        work.wait()
    collrt.all_reduce(finished, "min")
    if world.rank == 0:
        print(
            f"{args.mib} MiB all_reduce: after a sleep of {sleep:.2f}x its blocking {seconds * 1e3:.1f} ms, "
            f"done on every rank in {finished.sum()} of {args.rounds} tries"
        )

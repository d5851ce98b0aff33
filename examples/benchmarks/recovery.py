"""The time from a rank's SIGKILL to its peers' PeerLostError, and to an all-reduce on the shrunken group.

python examples/benchmarks/recovery.py
"""

import argparse
import multiprocessing
import os
import signal
import statistics
import subprocess
import sys
import time

import numpy as np

import collrt

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("-n", type=int, default=4, help="ranks")
parser.add_argument("--rounds", type=int, default=11)
parser.add_argument("--rank", action="store_true", help=argparse.SUPPRESS)
args = parser.parse_args()


def be_rank(world):
    """The first survivor prints both times, for the slowest survivor."""
    kill_at = collrt.broadcast_object(time.monotonic() + 0.3)
    if world.rank == world.size - 1:
        time.sleep(max(kill_at - time.monotonic(), 0))  # oversleeping counts against us
        os.kill(os.getpid(), signal.SIGKILL)
    array = np.ones(16)
    try:
        collrt.all_reduce(array)
    except collrt.PeerLostError:
        noticed = time.monotonic()
        group = collrt.shrink()
        collrt.all_reduce(array, group=group)
        times = np.array([noticed, time.monotonic()]) - kill_at
        collrt.all_reduce(times, "max", group)
        if group.rank == 0:
            print(*times, flush=True)


def start_by_name():
    name = os.urandom(8).hex()
    ranks = [
        multiprocessing.get_context("fork").Process(
            target=lambda rank: be_rank(collrt.init(name=name, rank=rank, world_size=args.n)), args=[rank]
        )
        for rank in range(args.n)
    ]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()


if args.rank:
    be_rank(collrt.init()) if "COLLRT_JOB" in os.environ else start_by_name()
    sys.exit()

launchers = {"collrt-launch": ["-m", "collrt", "-n", str(args.n), "--tolerate", "1"], "no launcher": []}
for label, launcher in launchers.items():
    command = [sys.executable, *launcher, __file__, "--rank", "-n", str(args.n)]
    runs = [
        subprocess.run(command, capture_output=True, check=True).stdout.split() for _ in range(args.rounds)
    ]
    noticed, recovered = (statistics.median(map(float, times)) * 1e3 for times in zip(*runs, strict=True))
    print(f"{label}: PeerLostError after {noticed:.1f} ms, all-reduce after {recovered:.1f} ms")

"""One job makes very many mixed, checked calls. Its memory, descriptors and mappings must stay flat.

The calls come in identical laps. Each rank measures itself after every lap; the first two are the warm-up.
"""

import argparse
import contextlib
import gc
import math
import os
import random
import re
import sys
import time
from pathlib import Path

import numpy as np

import collrt
from collrt import functional

sys.path.insert(0, str(Path(__file__).parents[1]))
from faults.forked_job import ForkedJob
from faults.open_files import open_files
from faults.traffic import KINDS, Traffic

SHORTEST_LAP, LONGEST_LAP = 300, 5000  # steps, each of at least one call
WARM_UP_LAPS = 2
REPORTS = 10
# The allocators' slack. At the default length, a leak of a byte per call exceeds it.
ALLOWED_GROWTH = {
    "private KiB": 4096,
    "shared KiB": 0,
    "Python blocks": 300,
    "descriptors": 0,
    "shared mappings": 0,
    "threads": 0,
}


def measure():
    gc.collect()
    # The type cache fills slowly with attribute names, up to a bound.
    sys._clear_internal_caches() if sys.version_info >= (3, 13) else sys._clear_type_cache()
    collrt.barrier()  # nobody is still making or closing a group
    status = Path("/proc/self/status").read_text()
    sample = {
        "private KiB": int(re.search(r"RssAnon:\s*(\d+)", status)[1]),
        "shared KiB": sum(file.st_blocks for file in open_files("collrt-").values()) // 2,
        "Python blocks": sys.getallocatedblocks(),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "shared mappings": Path("/proc/self/maps").read_text().count("collrt-"),
        "threads": int(re.search(r"Threads:\s*(\d+)", status)[1]),
    }
    collrt.barrier()
    return sample


def short_lived_group(world):
    with contextlib.closing(collrt.new_group(world.ranks)) as group:
        Traffic(group).run("all_reduce", 300, 0)


def future(world):
    arrival = collrt.irecv(np.zeros(4), (world.rank - 1) % world.size).get_future()
    collrt.barrier()  # so it was pending, and the thread that settles futures starts within the warm-up
    collrt.send(np.ones(4), (world.rank + 1) % world.size)
    assert (arrival.result()[0] == 1).all()


def dropped_handles(world):
    for _ in range(5):
        collrt.all_reduce(np.ones(40)[::2], async_op=True)
    collrt.wait_all()


def refused_call(world):
    with contextlib.suppress(TypeError, ValueError):
        collrt.all_reduce(np.ones(4, int), "avg")
    collrt.barrier()


def discovered_sizes(world):
    assert len(functional.all_gather(np.ones(world.rank)).wait()) == sum(range(world.size))


def shared_copy(world):
    assert collrt.share(np.arange(2000))[-1] == 1999


OCCASIONAL = [short_lived_group, future, dropped_handles, refused_call, discovered_sizes, shared_copy]


def run_lap(world, steps, seed):
    choices = random.Random(seed)
    for step in range(steps):
        if step % 50 == 0:
            OCCASIONAL[step // 50 % len(OCCASIONAL)](world)
            continue
        count = 600_000 if step == 1 else choices.randrange(40_000 if step % 100 == 1 else 100)
        make = collrt.empty if choices.random() < (0.5 if count > 100 else 0.02) else np.empty
        Traffic(world, make, choices.random() < 0.2).run(choices.choice(KINDS), count, step)


def soak(laps, steps, seed):
    """Returns this rank's measures after the warm-up, and the highest of each since."""
    world = collrt.init()
    for _ in range(WARM_UP_LAPS):
        run_lap(world, steps, seed)
        first = measure()
    highest = dict(first)
    for lap in range(WARM_UP_LAPS + 1, laps + 1):
        run_lap(world, steps, seed)
        sample = measure()
        highest = {name: max(highest[name], value) for name, value in sample.items()}
        if world.rank == 0 and lap % math.ceil(laps / REPORTS) == 0:
            figures = ", ".join(f"{value} {name}" for name, value in sample.items())
            print(f"{lap * steps:>10} calls: {figures}", flush=True)
    return first, highest


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=10_000_000, help="on each rank, at least")
    parser.add_argument("--ranks", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    steps = min(max(options.calls // 20, SHORTEST_LAP), LONGEST_LAP)
    laps, start = max(math.ceil(options.calls / steps), WARM_UP_LAPS + 1), time.monotonic()
    with ForkedJob(lambda job: soak(laps, steps, options.seed), options.ranks) as job:
        job.outcome(0, patience=None)
        results = job.values()
    print(f"{laps * steps} calls on each of {options.ranks} ranks in {time.monotonic() - start:.0f} s")
    growth = {name: max(highest[name] - first[name] for first, highest in results) for name in ALLOWED_GROWTH}
    print("most growth on any rank:", ", ".join(f"{value} {name}" for name, value in growth.items()))
    leaks = [name for name, value in growth.items() if value > ALLOWED_GROWTH[name]]
    print(f"NOT FLAT: {', '.join(leaks)}" if leaks else "flat")
    return 1 if leaks else 0


if __name__ == "__main__":
    sys.exit(main())

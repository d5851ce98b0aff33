"""What waiting costs, and how soon a waiting rank hears of Ctrl-C or of a peer's death.

python examples/benchmarks/waiting.py
"""

import argparse
import contextlib
import mmap
import multiprocessing
import os
import signal
import statistics
import threading
import time

import numpy as np

import collrt

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--rounds", type=int, default=11)
parser.add_argument("--calls", type=int, default=2000)
parser.add_argument("--idle", type=float, default=2, metavar="SECONDS")
args = parser.parse_args()
fork = multiprocessing.get_context("fork")
one_cpu = [min(os.sched_getaffinity(0))]


def run_unwatched(program, size):
    """Runs ranks that join by name, so that no launcher helps or ends them."""
    name = os.urandom(8).hex()

    def rank_main(rank):
        collrt.init(name=name, rank=rank, world_size=size)
        program(rank)

    ranks = [fork.Process(target=rank_main, args=[rank]) for rank in range(size)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()


def idle_share():
    time.sleep(args.idle * collrt.get_rank())
    start = time.process_time()
    collrt.barrier()
    return (time.process_time() - start) / args.idle


def seconds_to_notice(number):
    """Rank 0 waits in a barrier. SIGINT goes to rank 0, SIGKILL to the rank that it waits for."""
    times = np.frombuffer(mmap.mmap(-1, 16))

    def strike():
        time.sleep(0.2 + 0.1 * np.random.default_rng().random())
        times[0] = time.monotonic()
        os.kill(os.getpid(), number)

    def program(rank):
        if rank == (number == signal.SIGKILL):
            threading.Thread(target=strike).start()
        with contextlib.suppress(KeyboardInterrupt, collrt.PeerLostError):
            while rank and not times[1]:
                time.sleep(0.01)
            collrt.barrier()
        if rank == 0:
            times[1] = time.monotonic()

    run_unwatched(program, 2)
    return times[1] - times[0]


def seconds_per_call():
    array = np.zeros(6, np.float32)
    collrt.barrier()
    start, start_cpu = time.perf_counter(), time.process_time()
    for _ in range(args.calls):
        collrt.all_reduce(array)
    return (time.perf_counter() - start) / args.calls, (time.process_time() - start_cpu) / args.calls


def spin():
    while True:
        pass


print(f"a rank that waits {args.idle:g} s uses {collrt.spawn(idle_share, 2)[0]:.2%} of a core")
for what, number in ("Ctrl-C", signal.SIGINT), ("a peer's SIGKILL", signal.SIGKILL):
    delays = [seconds_to_notice(number) * 1e3 for _ in range(args.rounds)]
    print(f"{what} ends a wait after {statistics.median(delays):.2f} ms (longest: {max(delays):.2f} ms)")

os.sched_setaffinity(0, one_cpu)
for neighbour in "alone", "beside a busy process":
    busy = fork.Process(target=int if neighbour == "alone" else spin, daemon=True)
    busy.start()
    for size in 2, 8:
        wall, cpu = np.max(collrt.spawn(seconds_per_call, size), axis=0) * 1e6
        print(f"{size} ranks on one CPU, {neighbour}: {wall:.1f} us a call, {cpu:.1f} us of CPU a rank")
    busy.kill()

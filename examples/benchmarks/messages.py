"""Objects, a task farm, sendrecv and scan beside mpi4py, and how matching scales with pending calls.

python examples/benchmarks/messages.py --against openmpi
"""

import argparse
import json
import statistics
import subprocess
import time
from pathlib import Path

import numpy as np
from stopwatch import parse_with_mpi

import collrt

WORKER = str(Path(__file__).with_name("messages_worker.py"))


def run_worker(library, ranks):
    command, environment = library.launch(ranks, [WORKER, library.api, str(args.seconds)])
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def compare(ranks):
    runs = [[run_worker(library, ranks) for library in (ours, mpi)] for _ in range(args.rounds)]
    leads = []
    for case in runs[0][0]:
        own, theirs = (statistics.median(run[side][case] for run in runs) for side in (0, 1))
        leads.append(theirs / own)
        print(
            f"{ranks} ranks, {case}: collrt {own:.2f} us, {mpi.label} {theirs:.2f} us; lead {leads[-1]:.2f}x"
        )
    print(
        f"{ranks} ranks: geometric mean lead {statistics.geometric_mean(leads):.2f}, least {min(leads):.2f}"
    )


def matching_seconds(count, receives_first):
    """The receiver's CPU time for `count` tags, matched in the reverse of the order in which they wait."""
    array = np.zeros(1)
    receiver = collrt.get_rank() == 0
    start = time.process_time()
    works = [collrt.irecv(array, 1, tag=tag) for tag in range(count * (receiver and receives_first))]
    collrt.barrier()
    for tag in reversed(range(count)):
        if not receiver:
            collrt.send(array, 0, tag=tag if receives_first else count - 1 - tag)
        elif not receives_first:
            collrt.recv(array, 1, tag=tag)
    for work in works:
        work.wait()
    return time.process_time() - start


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("-n", "--ranks", type=int, nargs="*", default=[2, 8])
parser.add_argument("--seconds", type=float, default=0.05, help="the least that one timing takes")
parser.add_argument("--pending", type=int, default=10_000, help="and ten times as many")
args, ours, mpi = parse_with_mpi(parser)

for ranks in args.ranks:
    compare(ranks)
for what, receives_first in (("pending receives", True), ("unexpected messages", False)):
    few, many = (
        min(collrt.spawn(matching_seconds, 2, (count, receives_first))[0] for _ in range(args.rounds))
        for count in (args.pending, 10 * args.pending)
    )
    print(f"{args.pending:,} {what}: {few * 1e3:.1f} ms of CPU; ten times as many: {many / few:.2f}x that")

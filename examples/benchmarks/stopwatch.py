"""Timing for the scripts in this folder: the method of collrt-bench, with the rivals taking turns."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

from collrt._cli.bench import libraries
from collrt._cli.bench.bench_worker.adapters import join
from collrt._cli.bench.bench_worker.timing import microseconds


def medians(measure, rivals, rounds):
    """The median of `measure(rival)` for each of the named `rivals`."""
    runs = [{name: measure(rival) for name, rival in rivals.items()} for _ in range(rounds)]
    return {name: statistics.median(run[name] for run in runs) for name in rivals}


def call_microseconds(calls, rounds):
    """All ranks call this together, with the same named calls. Short turns see the machine in one state."""
    adapter = join("collrt")
    return medians(lambda call: microseconds(adapter, call, batch_seconds=0.002), calls, rounds)


def job_seconds(job):
    """From the launcher's start to its end. `job` is a command and its environment."""
    command, environment = job
    start = time.perf_counter()
    done = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - start


def parse_with_mpi(parser):
    """Parse the command line, with options that choose an MPI as collrt-bench does; find both libraries."""
    parser.add_argument("--against", default="mpi", choices=["mpi", "openmpi", "mpich", "intelmpi"])
    parser.add_argument("--peers", type=Path, default=libraries.default_folder(), metavar="FOLDER")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    try:
        return args, libraries.Library("collrt"), libraries.require(args.against, args.peers)
    except libraries.Unavailable as error:
        parser.error(str(error))


def compare_jobs(what, jobs, rounds):
    """`jobs` has collrt's library and job first, then the peer's."""
    (_, ours), (peer, theirs) = medians(job_seconds, jobs, rounds).items()
    print(f"{what}: collrt {ours:.2f} s, {peer.label} {theirs:.2f} s; lead {theirs / ours:.2f}x", flush=True)

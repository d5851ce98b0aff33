"""Bytes on the link and time of an all-reduce across two test hosts, beside plain Gloo and plain MPI.

Run it as root, from a checkout: python examples/benchmarks/two_hosts.py
The hosts are namespaces of this machine, so they share its cores and the link is as fast as they are.
"""

import argparse
import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))
from backends.hosts.testbed import ENGINES, Hosts, bytes_on_link

_MARK = "result: "


def _collrt():
    import collrt

    return collrt.init().rank, collrt.all_reduce, collrt.barrier


def _gloo():
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    return dist.get_rank(), lambda array: dist.all_reduce(torch.from_numpy(array)), dist.barrier


def _mpi():
    from mpi4py import MPI

    world = MPI.COMM_WORLD
    return world.rank, lambda array: world.Allreduce(MPI.IN_PLACE, array), world.Barrier


def measure(library, options):
    """In a rank. A call's time ends when the last rank has its result, so it includes one barrier."""
    rank, all_reduce, barrier = library()
    array, times, traffic = np.empty(options.mib << 18, np.float32), [], []
    for _ in range(2 + options.calls):
        array[:] = rank + 1
        barrier()
        before, start = bytes_on_link(), time.perf_counter()
        all_reduce(array)
        barrier()
        times.append(time.perf_counter() - start)
        traffic.append(bytes_on_link() - before)
        assert array.min() == array.max() == sum(range(1, sum(options.ranks) + 1))
    if rank == 0:
        print(_MARK + json.dumps([statistics.median(times[2:]), statistics.median(traffic[2:])]), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs=2, default=[2, 3], help="on each host")
    parser.add_argument("--mib", type=int, default=16, help="size of the float32 array")
    parser.add_argument("--calls", type=int, default=20)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    parser.add_argument("--rate", help="limit the link each way, for instance to 1gbit")
    parser.add_argument("--rank-of", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rank_of:
        measure({"collrt": _collrt, "gloo": _gloo}.get(options.rank_of, _mpi), options)
        return
    print(f"all_reduce of {options.mib} MiB on hosts of {options.ranks} ranks, median of {options.calls}\n")
    print("| Library | MiB on the link, both ways | ms |\n|---|---|---|")
    with Hosts(*options.ranks) as hosts:
        if options.rate:
            hosts.limit(options.rate)
        for engine in options.engines:
            for library, label in ((engine, f"plain {engine}"), ("collrt", f"collrt over {engine}")):
                codes, output = hosts.start(engine, __file__, *sys.argv[1:], "--rank-of", library).finish(900)
                if any(codes):
                    sys.exit(f"{label} failed:\n{output}")
                seconds, traffic = json.loads(output.partition(_MARK)[2].splitlines()[0])
                print(f"| {label} | {traffic / 2**20:.1f} | {seconds * 1e3:.1f} |", flush=True)


if __name__ == "__main__":
    main()

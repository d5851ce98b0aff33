"""Rows to columns on a square float32 array: time and peak memory.

    collrt-launch -n 2 examples/benchmarks/redistribute.py collrt
    collrt-launch -n 2 examples/benchmarks/redistribute.py dtensor
    mpiexec -n 2 python examples/benchmarks/redistribute.py mpi4py-packed
    mpiexec -n 2 python examples/benchmarks/redistribute.py mpi4py-datatypes

Every mode returns a new array from each call. The time is the median over the calls of the slowest rank's.
The memory is the largest growth of a rank's resident set, the input and the result included.
"""

import argparse
import re
import statistics
import time
from pathlib import Path

import numpy as np


def spans(side, ranks):
    piece = -(-side // ranks)
    return [slice(min(rank * piece, side), min((rank + 1) * piece, side)) for rank in range(ranks)]


class Collrt:
    def __init__(self):
        import collrt
        import collrt.sharding

        world = collrt.init()
        self.rank, self.size = world.rank, world.size
        self.barrier, self.gather = collrt.barrier, collrt.all_gather_object

    def prepare(self, local, side):
        from collrt.sharding import Mesh, Shard, ShardedArray, Sharding

        mesh = Mesh((self.size,), ("x",))
        rows, columns = ShardedArray.from_local(local, Sharding(mesh, [Shard(0)])), Sharding(mesh, [Shard(1)])
        return lambda: rows.redistribute(columns).local


class DTensorOnGloo:
    def __init__(self):
        import torch.distributed as dist
        from torch.distributed.tensor import init_device_mesh

        dist.init_process_group("gloo")
        self.dist, self.rank, self.size = dist, dist.get_rank(), dist.get_world_size()
        self.mesh, self.barrier = init_device_mesh("cpu", (self.size,)), dist.barrier

    def gather(self, value):
        values = [None] * self.size
        self.dist.all_gather_object(values, value)
        return values

    def prepare(self, local, side):
        import torch
        from torch.distributed.tensor import DTensor, Shard

        shard = torch.from_numpy(local)
        rows = DTensor.from_local(shard, self.mesh, [Shard(0)], shape=(side, side), stride=(side, 1))
        return lambda: rows.redistribute(self.mesh, [Shard(1)]).to_local().numpy()


class MpiPacked:
    """Packs into a buffer that is kept between calls, and receives straight into the result."""

    def __init__(self):
        from mpi4py import MPI

        self.world, self.float = MPI.COMM_WORLD, MPI.FLOAT
        self.rank, self.size = self.world.rank, self.world.size
        self.barrier, self.gather = self.world.Barrier, self.world.allgather

    def prepare(self, local, side):
        pieces = spans(side, self.size)
        own, height = pieces[self.rank], len(local)
        counts = [0 if piece is own else height * (piece.stop - piece.start) for piece in pieces]
        starts = [sum(counts[:peer]) for peer in range(self.size)]
        places = [piece.start * height for piece in pieces]
        packed = np.empty(sum(counts), local.dtype)

        def run():
            result = np.empty((side, height), local.dtype)
            result[own] = local[:, own]
            for piece, start, count in zip(pieces, starts, counts, strict=True):
                if count:
                    packed[start : start + count].reshape(height, -1)[...] = local[:, piece]
            self.world.Alltoallv([packed, (counts, starts)], [result, (counts, places)])
            return result

        return run


class MpiDatatypes(MpiPacked):
    """Describes the column blocks to MPI, which then needs no packed copy."""

    def prepare(self, local, side):
        pieces, height = spans(side, self.size), len(local)
        widths = [piece.stop - piece.start for piece in pieces]
        blocks = [self.float.Create_vector(height, width, side).Commit() for width in widths]
        send = [local, ([1] * self.size, [4 * piece.start for piece in pieces]), blocks]
        places = [height * width for width in widths], [4 * height * piece.start for piece in pieces]

        def run():
            result = np.empty((side, height), local.dtype)
            self.world.Alltoallw(send, [result, places, [self.float] * self.size])
            return result

        return run


MODES = {
    "collrt": Collrt,
    "dtensor": DTensorOnGloo,
    "mpi4py-packed": MpiPacked,
    "mpi4py-datatypes": MpiDatatypes,
}


def block(rows, columns, side):
    """Element (i, j) is i * side + j."""
    return np.add.outer(
        np.arange(side, dtype=np.float32)[rows] * side, np.arange(side, dtype=np.float32)[columns]
    )


def resident_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", choices=MODES)
    parser.add_argument("--side", type=int, default=4096, help="rows and columns (default: 4096, or 64 MiB)")
    parser.add_argument("--repeats", type=int, default=30)
    options = parser.parse_args()
    side, job = options.side, MODES[options.mode]()
    pieces = spans(side, job.size)

    # A tiny run first, so that lazy imports do not count as the exchange's memory.
    job.prepare(np.zeros((1, job.size), np.float32), job.size)()
    before = resident_bytes("VmRSS")
    run = job.prepare(block(pieces[job.rank], slice(None), side), side)
    times = []
    for _ in range(3 + options.repeats):
        job.barrier()
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    peak = resident_bytes("VmHWM") - before
    np.testing.assert_array_equal(run(), block(slice(None), pieces[job.rank], side))

    all_times, peaks = zip(*job.gather((times[3:], peak)), strict=True)
    if job.rank == 0:
        seconds = statistics.median(map(max, zip(*all_times, strict=True)))
        shard = 4 * side * pieces[0].stop
        print(
            f"{options.mode}: {4 * side * side / 2**20:.0f} MiB on {job.size} ranks, {1e3 * seconds:.2f} ms, "
            f"peak {max(peaks) / 2**20:.0f} MiB = {max(peaks) / shard:.2f} shards"
        )
    job.barrier()


if __name__ == "__main__":
    main()

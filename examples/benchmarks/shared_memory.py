"""The shared memory that a job holds for each rank, after small calls.

collrt-launch --preload numpy -n 256 examples/benchmarks/shared_memory.py
"""

import contextlib
import os
from pathlib import Path

import numpy as np

import collrt


def kib_per_rank():
    """The job's arena is the largest of the files that collrt keeps open."""
    collrt.barrier()
    blocks = 0
    for path in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(path).startswith("/memfd:collrt"):
                blocks = max(blocks, path.stat().st_blocks)
    collrt.barrier()
    return blocks / 2 / world.size


world = collrt.init()
collrt.all_reduce(np.ones(65, np.float32))
after_sum = kib_per_rank()

peers = [rank for rank in range(world.size) if rank != world.rank]
works = [collrt.irecv(np.empty(1), peer) for peer in peers]
works += [collrt.isend(np.ones(1), peer) for peer in peers]
for work in works:
    work.wait()
more = kib_per_rank() - after_sum

if world.rank == 0:
    print(f"{world.size} ranks: {after_sum:.0f} KiB each after a 260-byte all_reduce")
    print(f"and {more:.0f} KiB more after 8 bytes to every peer")

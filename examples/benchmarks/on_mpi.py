"""Runs train_digits.py or sample_sort.py on mpi4py: this module stands in for collrt.

mpiexec -n 4 python examples/benchmarks/on_mpi.py examples/sample_sort.py
"""

import runpy
import sys

from mpi4py import MPI

world = MPI.COMM_WORLD
barrier, broadcast_object, gather_object = world.Barrier, world.bcast, world.gather


def init():
    return world


def all_reduce(array, async_op=False):
    return (world.Iallreduce if async_op else world.Allreduce)(MPI.IN_PLACE, array)


def all_gather(output, input):
    world.Allgather(input, output)


def all_to_all_single(output, input, receives=None, sends=None):
    if sends is None:
        world.Alltoall(input, output)
    else:
        world.Alltoallv([input, sends], [output, receives])


if __name__ == "__main__":
    sys.modules["collrt"] = sys.modules[__name__]
    del sys.argv[0]
    runpy.run_path(sys.argv[0])

"""One rank of messages.py, under collrt or mpi4py. Rank 0 prints microseconds for each case, as JSON."""

import json
import statistics
import sys
import time
from functools import partial

import numpy as np

library, seconds = sys.argv[1], float(sys.argv[2])
TASK = {"id": 7, "args": (1.5, "name")}

if library == "collrt":
    import collrt

    world = collrt.init()
    rank, size, barrier = world.rank, world.size, collrt.barrier
    send, recv, scan = collrt.send_object, collrt.recv_object, collrt.scan
    recv_any, sendrecv, largest = recv, collrt.sendrecv, partial(collrt.all_reduce, op="max")
else:
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    rank, size, barrier = comm.rank, comm.size, comm.Barrier
    send, recv, recv_any = comm.send, partial(comm.recv, None), comm.recv
    scan, largest = partial(comm.Scan, MPI.IN_PLACE), partial(comm.Allreduce, MPI.IN_PLACE, op=MPI.MAX)


def round_trips(repeats):
    partner = rank ^ 1
    for _ in range(repeats * (partner < size)):
        if rank < partner:
            send(TASK, partner)
            assert recv(partner) == TASK
        else:
            send(recv(partner), partner)


def farm(repeats):
    while rank and (task := recv(0)) is not None:
        send((rank, task["id"]), 0)
    if rank == 0:
        tasks = iter([TASK] * repeats)
        for worker in range(1, size):
            send(next(tasks, None), worker)
        for _ in range(repeats):
            worker, _ = recv_any()
            send(next(tasks, None), worker)


def shifts(count, repeats):
    array, out = np.full(count, rank, np.float32), np.empty(count, np.float32)
    before, after = (rank - 1) % size, (rank + 1) % size
    if library == "collrt":
        call = partial(sendrecv, array, after, out, before)
    else:
        call = partial(comm.Sendrecv, array, after, 0, out, before)
    for _ in range(repeats):
        call()
    assert out[-1] == before


def scans(count, repeats):
    array = np.zeros(count, np.float32)
    for _ in range(repeats):
        scan(array)


def microseconds(run):
    def timed(repeats):
        barrier()
        start = time.perf_counter()
        run(repeats)
        largest(taken := np.array([time.perf_counter() - start]))
        return taken[0]

    repeats = 2 * size
    while timed(repeats) < seconds:
        repeats *= 2
    return 1e6 * statistics.median(timed(repeats) / repeats for _ in range(3))


cases = {"round trip of a small object": round_trips, "task in a farm": farm}
for name, run in (("sendrecv", shifts), ("scan", scans)):
    cases |= {f"{name} of {nbytes} B": partial(run, nbytes // 4) for nbytes in (64, 65536)}
times = {name: microseconds(run) for name, run in cases.items()}
if rank == 0:
    print(json.dumps(times))

"""Persistent collectives and the program's own reductions, as one mpi4py job."""

import threading
import time

import numpy as np
import pytest
from mpi4py import MPI

comm = MPI.COMM_WORLD
rank, size = comm.rank, comm.size


def data(of, count, turn=0):
    return np.random.default_rng([of, turn]).random(count)


def fold(ranks, count):
    result = data(ranks[0], count)
    for other in ranks[1:]:
        result = 0.5 * result + data(other, count)
    return result


calls = []


def halve_and_add(left, right, _):
    left, right = np.frombuffer(left), np.frombuffer(right)
    calls.append((threading.get_ident(), len(left)))
    right += 0.5 * left


OWN = MPI.Op.Create(halve_and_add)


def blocking(on, name, *arguments):
    getattr(on, name)(*arguments)


def nonblocking(on, name, *arguments):
    request = getattr(on, "I" + name.lower())(*arguments)
    time.sleep(0.002)  # the progress thread gets its chance
    request.Wait()


def persistent(on, name, *arguments):
    request = getattr(on, name + "_init")(*arguments)
    request.Start()
    request.Wait()
    request.Free()


def case_own_reductions_keep_rank_order_thread_and_short_buffers():
    everyone = range(size)
    for call in blocking, nonblocking, persistent:
        for count in 0, 7, 20_000, 100_003:
            calls.clear()
            for name, ranks, *root in [
                ("Allreduce", everyone),
                ("Reduce", everyone if rank == size - 1 else (), size - 1),
                ("Scan", range(rank + 1)),
                ("Exscan", range(rank)),
            ]:
                result = np.zeros(count)
                call(comm, name, data(rank, count), result, OWN, *root)
                assert not ranks or np.array_equal(result, fold(ranks, count)), (call, name, count)
            assert count > 20_000 or {length for _, length in calls} <= {count}
            counts = [count // size * (other != 1) + other for other in everyone]
            result = data(rank, sum(counts))
            call(comm, "Reduce_scatter", MPI.IN_PLACE, result, counts, OWN)
            expected = fold(everyone, sum(counts))[sum(counts[:rank]) :]
            assert np.array_equal(result[: counts[rank]], expected[: counts[rank]])
            assert {thread for thread, _ in calls} <= {threading.get_ident()}


def case_own_reductions_across_an_intercommunicator():
    if size == 1:
        return
    local = comm.Split(rank > 0)
    inter = local.Create_intercomm(0, comm, int(rank == 0))
    others = [0] if rank else range(1, size)
    for call in blocking, nonblocking, persistent:
        for count in 3 * (size - 1), 40_000 * (size - 1):
            result = np.zeros(count)
            call(inter, "Allreduce", data(rank, count), result, OWN)
            assert np.array_equal(result, fold(others, count))
            piece = np.zeros(count // local.size)
            counts = [len(piece)] * local.size
            call(inter, "Reduce_scatter", data(rank, count), piece, counts, OWN)
            assert np.array_equal(piece, np.split(result, local.size)[local.rank])
            total = np.zeros(count)
            call(inter, "Reduce", data(rank, count), total, OWN, 0 if rank else MPI.ROOT)
            assert rank or np.array_equal(total, result)


def case_a_pending_own_reduction_needs_no_help_from_a_busy_rank():
    result = data(rank, 100_000)
    request = comm.Iallreduce(MPI.IN_PLACE, result, OWN)
    if rank:
        comm.recv(source=rank - 1)
    request.Wait()
    if rank + 1 < size:
        comm.send(None, rank + 1)
    assert np.array_equal(result, fold(range(size), 100_000))


def case_persistent_collectives_start_in_any_order_and_outlive_their_arguments():
    parent = comm.Dup()
    every_other = MPI.DOUBLE.Create_resized(0, 16).Commit()
    source, total, gathered = np.zeros(10), np.zeros(10), np.zeros((size, 5))
    requests = [
        parent.Allreduce_init(source, total),
        parent.Allgatherv_init([source, 5, every_other], [gathered, [5] * size]),
        parent.Barrier_init(),
    ]
    every_other.Free()
    parent.Free()
    for turn in range(3):
        source[:] = data(rank, 10, turn)
        MPI.Prequest.Startall(requests[:: (-1) ** rank])
        MPI.Request.Waitall(requests)
        inputs = [data(other, 10, turn) for other in range(size)]
        assert np.array_equal(total, sum(inputs))
        assert np.array_equal(gathered, np.array(inputs)[:, ::2])
    for request in requests:
        request.Free()
    with pytest.raises(MPI.Exception, match=f"MPI_Bcast_init.*no rank {size}"):
        comm.Bcast_init(source, size)


def case_half_precision_complex_product():
    left, right = np.array([1, 2], np.float16), np.array([3, -5], np.float16)
    pair = MPI.Datatype.fromhandle(0x4C00042E)  # MPI_COMPLEX4, which mpi4py does not name
    MPI.PROD.Reduce_local([left, pair], [right, pair])
    assert right.tolist() == [13, 1]


for name, case in list(globals().items()):
    if name.startswith("case_"):
        case()
        print(name, flush=True)

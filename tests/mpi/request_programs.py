"""Requests, polling, buffers and neighbour collectives, as one mpi4py job."""

import time

import numpy as np
import pytest
from mpi4py import MPI

comm = MPI.COMM_WORLD
rank, size = comm.rank, comm.size
left, right = (rank - 1) % size, (rank + 1) % size
COUNTS = 0, 1, 27, 28, 600, 5000, 300_000


def data(of, count, turn=0):
    return np.random.default_rng([of, turn]).random(count)


def case_short_and_long_messages_keep_their_order():
    outs = [data(rank, count, turn) for turn, count in enumerate(COUNTS * 3)]
    sends = [(comm.Isend, comm.Issend)[turn % 2](out, right, turn) for turn, out in enumerate(outs)]
    status = MPI.Status()
    for turn, count in enumerate(COUNTS * 3):
        got = np.zeros(count + 1)
        comm.Recv(got, left, status=status) if turn % 3 else comm.Irecv(got, left).Wait(status)
        assert (status.source, status.tag, status.Get_count(MPI.DOUBLE)) == (left, turn, count)
        assert np.array_equal(got, np.append(data(left, count, turn), 0))
    MPI.Request.Waitall(sends)


def case_a_short_synchronous_send_waits_for_its_receive():
    send = comm.Issend(out := data(rank, 3), right)
    comm.Probe(left)
    comm.Barrier()
    assert not send.Test()
    comm.Barrier()
    comm.Recv(got := np.empty_like(out), left)
    send.Wait()
    assert np.array_equal(got, data(left, 3))


def case_a_freed_request_is_refused_though_its_memory_is_reused():
    request = comm.Irecv(np.zeros(1), MPI.PROC_NULL)
    stale = MPI.Request.fromhandle(request.handle)
    request.Wait()
    with pytest.raises(MPI.Exception, match="was freed"):
        stale.Wait()


def case_freed_receives_fill_strided_buffers():
    column, tables = MPI.DOUBLE.Create_vector(2, 1, 2).Commit(), np.zeros((3, 4))
    for tag, table in enumerate(tables):
        comm.Irecv([table, 1, column], left, tag).Free()
    for tag in 2, 1, 0:
        comm.Send(np.full(2, tag + 1.0), right, tag)
        comm.Barrier()
        assert tables[tag].tolist() == [tag + 1, 0, tag + 1, 0]
    column.Free()


def case_waitall_returns_the_class_itself():
    comm.Send(np.ones(4), right)
    with pytest.raises(MPI.Exception, match="truncated") as caught:
        MPI.Request.Waitall([comm.Irecv(np.zeros(1), left)], statuses := [MPI.Status()])
    assert caught.value.Get_error_code() == MPI.ERR_IN_STATUS
    assert MPI.Get_error_class(statuses[0].error) == MPI.ERR_TRUNCATE


def case_waitany_takes_turns():
    for tag in [0, 1] * 10:
        comm.Send(np.zeros(1), right, tag)
    comm.Barrier()
    requests, served = [comm.Irecv(np.zeros(1), left, tag) for tag in (0, 1)], []
    for turn in range(20):
        served.append(tag := MPI.Request.Waitany(requests))
        if turn < 18:
            requests[tag] = comm.Irecv(np.zeros(1), left, tag)
    assert served == [0, 1] * 10


def case_isendrecv():
    for count in COUNTS:
        comm.Isendrecv(out := data(rank, count), right, recvbuf=(got := np.zeros(count)), source=left).Wait()
        comm.Isendrecv_replace(out, left, source=right).Wait()
        assert np.array_equal(got, data(left, count)) and np.array_equal(out, data(right, count))


def case_a_communicators_buffer_comes_before_the_processs():
    own = comm.Dup()
    MPI.Attach_buffer(MPI.BUFFER_AUTOMATIC)
    own.Attach_buffer(bytearray(1000))
    with pytest.raises(MPI.Exception, match="has 1000 free of 1000"):
        own.Bsend(np.zeros(300_000), right)
    comm.Bsend(data(rank, 300_000), right)
    flushed = MPI.Iflush_buffer()
    comm.Recv(got := np.zeros(300_000), left)
    flushed.Wait()
    assert np.array_equal(got, data(left, 300_000))
    assert len(own.Detach_buffer()) == 1000 and MPI.Detach_buffer() is MPI.BUFFER_AUTOMATIC
    own.Free()


def case_neighbours_on_a_ring():
    ring = comm.Create_cart([size], periods=[True])
    for count in COUNTS:
        out, got = data(rank, 2 * count).reshape(2, count), np.zeros((3, 2, count))
        ring.Neighbor_alltoall(out, got[0])
        ring.Ineighbor_alltoall(out, got[1]).Wait()
        again = ring.Neighbor_alltoall_init(out, got[2])
        again.Start(), again.Wait(), again.Free()
        assert (got == [data(left, 2 * count)[count:], data(right, 2 * count)[:count]]).all()
    ring.Free()


def case_neighbours_do_not_wait_for_strangers():
    """The last rank has no edge, and comes only once the others are through."""
    peers = [1 - rank] if rank < 2 < size else []
    graph = comm.Create_dist_graph_adjacent(peers, peers)
    if rank == size - 1 > 1:
        comm.recv(source=0)
    graph.Neighbor_allgather(np.array([rank]), got := np.zeros(len(peers), int))
    if rank == 0 and size > 2:
        comm.send(None, size - 1)
    assert got.tolist() == peers
    graph.Free()


def case_making_a_communicator_separates_two_rounds_of_probing():
    """As on MPICH, a message that is sent after the call cannot arrive before its receiver has made it."""
    everyone, alone = comm.Get_group(), MPI.COMM_SELF.Get_group()
    others = everyone.Excl([0])
    for make in (
        comm.Dup,
        lambda: comm.Create_dist_graph_adjacent([], []),
        lambda: comm.Create_group(everyone),
        lambda: MPI.Intracomm.Create_from_group(everyone),
        lambda: MPI.Intercomm.Create_from_groups(
            others if rank else alone, 0, everyone.Incl([0]) if rank else others, 0
        ),
    ):
        if rank == size - 1:
            time.sleep(0.03)
            assert not comm.Iprobe(0, tag=77)
        make().Free()
        if rank == 0:
            comm.send(None, size - 1, tag=77)
        elif rank == size - 1:
            comm.recv(source=0, tag=77)


def case_neighbours_that_disagree():
    pair = comm.Split(rank // 2)
    for words in "MPI_Neighbor_allgather.*MPI_Neighbor_alltoall", "sends (8|16) bytes":
        graph = pair.Create_dist_graph_adjacent(*[[pair.size - 1 - pair.rank]] * 2)
        call = graph.Neighbor_allgather if pair.rank == 0 and "MPI" in words else graph.Neighbor_alltoall
        count = 1 if "MPI" in words else 1 + pair.rank
        if pair.size == 2:
            with pytest.raises(MPI.Exception, match=words):
                call(np.zeros(count), np.zeros(count))
        graph.Free()
    pair.Free()


for name, case in list(globals().items()):
    if name.startswith("case_"):
        case()
        comm.Barrier()
        print(name, flush=True)

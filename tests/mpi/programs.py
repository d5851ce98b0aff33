"""mpi4py programs that check their own results, on any number of ranks, and then print their names."""

import contextlib
import functools
import itertools
import os
import threading

import numpy as np
from mpi4py import MPI
from mpi4py.futures import MPICommExecutor
from mpi4py.util import dtlib
from numpy.testing import assert_array_equal

comm = MPI.COMM_WORLD
rank, size = comm.rank, comm.size
after, before = (rank + 1) % size, (rank - 1) % size
LENGTHS = 0, 1, 29, 20_001


@functools.cache
def values(of_rank, length, dtype="f4"):
    random = np.random.default_rng([of_rank, length])
    if np.dtype(dtype).kind in "iub":
        return random.integers(0, 4, length).astype(dtype)
    return (random.standard_normal(length) * 10.0 ** random.integers(-3, 4, length)).astype(dtype)


@contextlib.contextmanager
def raises(error_class, text):
    try:
        yield
    except MPI.Exception as error:
        if error.error_class != error_class or text not in str(error):
            raise
    else:
        raise AssertionError(f"expected an error with {text!r}")


def subtract(left, right, datatype):
    left, right = (np.frombuffer(side, dtlib.to_numpy_dtype(datatype)) for side in (left, right))
    right[...] = left - right


def case_reductions_are_in_rank_order():
    own = MPI.Op.Create(subtract)
    kinds = [(MPI.SUM, np.add, dtype) for dtype in ("f4", "c16", "g", "G")]
    kinds += [(own, np.subtract, "f8"), (MPI.MAX, np.maximum, "i2"), (MPI.LXOR, np.logical_xor, "?")]
    for (op, ufunc, dtype), length in itertools.product(kinds, LENGTHS):
        inputs = [values(member, length, dtype) for member in range(size)]
        prefixes = list(itertools.accumulate(inputs, ufunc))
        cuts = np.linspace(0, 1, size + 1) ** 2 * length
        cuts = cuts.astype(int)
        piece = prefixes[-1][cuts[rank] : cuts[rank + 1]]
        calls = [
            (comm.Allreduce, prefixes[-1]),
            (lambda *buffers, op: comm.Iallreduce(*buffers, op).Wait(), prefixes[-1]),
            (comm.Scan, prefixes[rank]),
            (comm.Exscan, prefixes[rank - 1] if rank else None),
            (functools.partial(comm.Reduce, root=size - 1), prefixes[-1] if rank == size - 1 else None),
        ]
        for call, expected in calls:
            x, out = inputs[rank].copy(), np.zeros(length, dtype)
            call(x, out, op=op)
            assert_array_equal(x, inputs[rank])
            assert_array_equal(out, np.zeros_like(out) if expected is None else expected)
            in_place = expected is not None or call == comm.Exscan
            call(MPI.IN_PLACE if in_place else x, x if in_place else None, op=op)
            assert_array_equal(x, inputs[rank] if expected is None else expected)
        x, out = inputs[rank].copy(), np.zeros_like(piece)
        comm.Reduce_scatter(x, out, np.diff(cuts), op)
        comm.Reduce_scatter(MPI.IN_PLACE, x, np.diff(cuts), op)
        assert_array_equal(out, piece)
        assert_array_equal(x[: len(piece)], piece)
    own.Free()


def case_uneven_pieces_go_where_their_displacements_say():
    for unit in 1, 30_000:
        counts = [unit * (member % 3) for member in range(1, size + 1)]
        places = [sum(counts[member + 1 :]) + size - 1 - member for member in range(size)]
        whole = np.zeros(sum(counts) + size, "f4")
        for member in range(size):
            whole[places[member] :][: counts[member]] = values(member, counts[member])
        own, out = values(rank, counts[rank]), np.zeros_like(whole)
        comm.Allgatherv(own, [out, counts, places, MPI.FLOAT])
        assert_array_equal(out, whole)
        out[...] = 0
        comm.Gatherv(own, [out, counts, places, MPI.FLOAT], root=size - 1)
        assert_array_equal(out, whole * (rank == size - 1))
        got = np.zeros_like(own)
        comm.Scatterv([whole, counts, places, MPI.FLOAT], got, root=0)
        assert_array_equal(got, own)
        got = np.zeros((size, counts[rank]), "f4")
        comm.Alltoallv([whole + rank, counts, places, MPI.FLOAT], [got, [counts[rank]] * size])
        assert_array_equal(got, [own + np.float32(member) for member in range(size)])


def case_ranks_may_describe_the_same_data_differently():
    matrix = np.arange(4.0 * size).reshape(4, size)
    column = MPI.DOUBLE.Create_vector(4, 1, size).Create_resized(0, 8).Commit()
    own, out = np.zeros(4), np.zeros_like(matrix)
    comm.Scatter([matrix, 1, column], own)
    assert_array_equal(own, matrix[:, rank])
    comm.Allgather(own, [out, 1, column])
    assert_array_equal(out, matrix)
    out[...] = 0
    out[:, rank] = own
    comm.Allgather(MPI.IN_PLACE, [out, 1, column])
    assert_array_equal(out, matrix)
    comm.Bcast([matrix, 1, column] if rank == 0 else [own, 32, MPI.BYTE])
    assert_array_equal(own, matrix[:, 0])


def case_displacements_may_be_addresses():
    sent, got = np.arange(size) + 10 * rank, np.zeros(size, int)
    sides = (
        [MPI.BOTTOM, [1] * size, x.ctypes.data + 8 * np.arange(size), [MPI.LONG] * size] for x in (sent, got)
    )
    comm.Alltoallw(*sides)
    assert_array_equal(got, 10 * np.arange(size) + rank)


def case_one_buffer_may_be_passed_for_both_sides():
    for length in 3, 50_000:
        pieces = values(0, size * length)
        x = pieces.copy()
        comm.Scatter(x, x[:length], root=size - 1)
        assert_array_equal(x[:length], pieces.reshape(size, -1)[rank])
        comm.Allgather(x[:length], x)
        assert_array_equal(x, pieces)


def random_datatype(random, depth):
    """A datatype of ints, and the offsets of those in units of an int. Its blocks may overlap."""
    if not depth:
        return MPI.INT, np.zeros(1, int)
    part, offsets = random_datatype(random, depth - 1)
    extent, count, length = part.extent // 4, *random.integers(0, 4, 2).tolist()
    kind = random.integers(5)
    if kind == 0:
        stride = int(random.integers(-4, 5))
        made = part.Create_vector(count, length, stride)
        starts = extent * (stride * np.arange(count)[:, None] + np.arange(length))
    elif kind == 1:
        places = random.integers(-5, 9, count)
        made = part.Create_hindexed_block(length, (4 * places).tolist())
        starts = places[:, None] + extent * np.arange(length)
    elif kind == 2:
        made, starts = part.Create_resized(-4 * count, 4 * int(random.integers(-2, 7))), np.zeros(1, int)
    elif kind == 3:
        order = "CF"[count % 2]
        made = part.Create_subarray([4, 5], [2, length + 1], [1, 1], getattr(MPI, f"ORDER_{order}"))
        starts = extent * np.arange(20).reshape(4, 5, order=order)[1:3, 1 : length + 2].ravel(order)
    else:
        how = [MPI.DISTRIBUTE_CYCLIC, MPI.DISTRIBUTE_BLOCK], [length + 1, MPI.DISTRIBUTE_DFLT_DARG]
        made = part.Create_darray(4, count, [7, 3], *how, [2, 2])
        rows, columns = np.arange(7) // (length + 1) % 2 == count // 2, np.arange(3) // 2 == count % 2
        starts = extent * np.arange(21).reshape(7, 3)[rows][:, columns]
    return made, (starts.reshape(-1, 1) + offsets).ravel()


def case_random_datatypes_pack_as_their_type_maps_say():
    random, memory, origin = np.random.default_rng(rank), np.arange(-(1 << 16), 1 << 16, dtype="i4"), 1 << 16
    for _ in range(80):
        datatype, offsets = random_datatype(random, 3)
        offsets = np.concatenate([offsets, offsets + datatype.Commit().extent // 4])
        assert datatype.size == 2 * len(offsets)
        packed, target = np.zeros(len(offsets), "i4"), np.zeros_like(memory)
        MPI.COMM_SELF.Allgather([memory[origin:], 2, datatype], packed)
        assert_array_equal(packed, offsets)
        part = int(random.integers(len(packed) + 1))
        MPI.COMM_SELF.Sendrecv(packed[:part], 0, recvbuf=[target[origin:], 2, datatype])
        assert set(np.flatnonzero(target) - origin) == set(offsets[:part]) - {0}
        assert_array_equal(target[origin + offsets[:part]], offsets[:part])


def case_columns_pack_as_a_transpose_and_may_end_anywhere():
    matrix = np.arange(70.0 * 90).reshape(70, 90)
    column = MPI.DOUBLE.Create_vector(70, 1, 90).Create_resized(0, 8).Commit()
    for datatype, count in (column, 90), (column.Create_contiguous(45).Commit(), 2):
        MPI.COMM_SELF.Allgather([matrix, count, datatype], packed := np.empty((90, 70)))
        assert_array_equal(packed, matrix.T)
        MPI.COMM_SELF.Sendrecv(packed.ravel()[:3333], 0, recvbuf=[back := 0 * matrix, count, datatype])
        assert_array_equal(back.T.ravel(), np.where(np.arange(matrix.size) < 3333, packed.ravel(), 0))


def case_only_a_struct_of_several_types_is_padded():
    inner = MPI.INT.Create_hvector(2, 1, 5)
    assert (inner.extent, inner.Create_hvector(2, 1, 13).extent) == (9, 22)
    assert MPI.Datatype.Create_struct([1, 1], [0, 9], [inner, MPI.CHAR]).extent == 12


def case_external32_is_big_endian_with_its_own_sizes():
    for array, datatype, expected in [
        (np.array([-2, 258], "l"), MPI.LONG, "fffffffe00000102"),
        (np.array([1 - 2j], "c8"), MPI.C_FLOAT_COMPLEX, "3f800000c0000000"),
        (np.array([1.5], "g"), MPI.LONG_DOUBLE, "3fff8" + 27 * "0"),
    ]:
        packed, back = bytearray(datatype.Pack_external_size("external32", len(array))), np.zeros_like(array)
        datatype.Pack_external("external32", array, packed, 0)
        datatype.Unpack_external("external32", packed, 0, back)
        assert packed.hex() == expected
        assert_array_equal(back, array)


def case_small_sends_need_no_receiver_yet():
    for number in range(500):
        comm.send(number, after, tag=number % 3)
    comm.Barrier()
    for tag in 2, 0, 1:
        expected = list(range(tag, 500, 3))
        assert [comm.recv(source=before, tag=tag) for _ in expected] == expected


def case_one_request_advances_while_another_is_awaited():
    large, got, total = values(rank, 1 << 19), np.zeros(1 << 19, "f4"), np.ones(1 << 18)
    pending = [comm.Irecv(got, before), comm.Iallreduce(MPI.IN_PLACE, total)]
    other = comm.Dup()
    if rank % 2:
        pending[1].Wait()
    comm.Ssend(large, after)
    other.Barrier()
    MPI.Request.Waitall(pending)
    assert_array_equal(got, values(before, 1 << 19))
    assert (total == size).all()
    other.Free()


def case_a_receive_from_a_peer_that_has_freed_the_communicator_can_be_cancelled():
    other, status = comm.Dup(), MPI.Status()
    if rank:
        other.send("last words", 0)
        other.Free()
    else:
        request = other.Irecv(bytearray(1), size - 1, tag=9)
    comm.Barrier()
    if not rank:
        assert not request.Test() and not other.Iprobe(size - 1, tag=9)
        assert [other.recv(tag=0) for _ in range(size - 1)] == ["last words"] * (size - 1)
        request.Cancel()
        request.Wait(status)
        assert status.Is_cancelled()
        other.Free()


def case_many_communicators():
    alive = [comm.Split(number % 2 and rank % 2, -rank) for number in range(200)]
    assert alive[0].allgather(rank) == list(range(size))[::-1]
    assert alive[-1].allgather(rank) == list(range(rank % 2, size, 2))[::-1]
    for other in alive:
        other.Free()
    other, request = comm.Idup()
    request.Wait()
    assert other.allreduce(1) == size and other.Compare(comm) == MPI.CONGRUENT
    with raises(MPI.ERR_COMM, "freed"):
        stale = MPI.Intracomm(other)
        other.Free()
        stale.Barrier()


def case_grids_are_as_square_as_can_be():
    assert MPI.Compute_dims(72, 2) == [9, 8] and MPI.Compute_dims(360, [0, 5, 0]) == [9, 5, 8]
    assert MPI.Compute_dims(2**31 - 1, 3) == [2**31 - 1, 1, 1]
    with raises(MPI.ERR_DIMS, "7 ranks"):
        MPI.Compute_dims(7, [2, 0])


def case_a_shared_window_holds_one_copy():
    window = MPI.Win.Allocate_shared(8 * (rank + 1), 8, comm=comm.Split_type(MPI.COMM_TYPE_SHARED))
    segments = [np.frombuffer(window.Shared_query(member)[0], "i8") for member in range(size)]
    assert [len(segment) for segment in segments] == list(range(1, size + 1))
    assert segments[-1].ctypes.data - segments[0].ctypes.data == 4 * size * (size - 1)
    segments[after][...] = rank
    window.Fence()
    assert (np.frombuffer(window.tomemory(), "i8") == before).all()
    window.Post(comm.group.Incl([before]))
    window.Start(comm.group.Incl([after]))
    segments[after][...] = -rank
    window.Complete()
    window.Wait()
    assert (segments[rank] == -before).all()
    with raises(MPI.ERR_RMA_SYNC, "not locked"):
        window.Unlock(0)
    with raises(MPI.ERR_RMA_SYNC, "MPI_Put"):
        window.Put(segments[rank], 0)
    window.Free()
    with raises(MPI.ERR_NO_MEM, "shared memory"):
        MPI.Win.Allocate_shared(1 << 50, comm=comm)


def case_mismatched_collectives_are_errors():
    if size == 1:
        return
    x = np.zeros(4)
    for first, second, text in [
        (lambda c: c.Allreduce(MPI.IN_PLACE, x), lambda c: c.Allreduce(MPI.IN_PLACE, x[:3]), "float64 (3,)"),
        (lambda c: c.Allreduce(x, +x), lambda c: c.Allreduce(x.view("i8"), x.astype("i8")), "int64"),
        (lambda c: c.Scan(x > 0, x > 0, MPI.LOR), lambda c: c.Scan(x > 0, x > 0, MPI.LAND), "MPI_LAND"),
        (lambda c: c.Bcast(x, 0), lambda c: c.Bcast(x, 1), "src=1"),
        (lambda c: c.Dup(), lambda c: c.Barrier(), "MPI_Comm_dup"),
        (lambda c: c.Alltoall(bytes(size), bytearray(size)), lambda c: c.Alltoall(b"", bytearray()), "byte"),
    ]:
        other = comm.Dup()
        with raises(MPI.ERR_NOT_SAME, text):
            (second if rank == 1 else first)(other)
        other.Free()


def case_a_truncated_message_fails_only_its_receive():
    got, statuses = np.zeros((2, 2)), []
    requests = [comm.Irecv(row, before) for row in got]
    comm.Send(np.arange(1.0, 50_000), after)
    comm.Send(np.array([5.0]), after)
    with raises(MPI.ERR_IN_STATUS, "truncated"):
        MPI.Request.Waitall(requests, statuses)
    assert [MPI.Get_error_class(status.error) for status in statuses] == [MPI.ERR_TRUNCATE, MPI.SUCCESS]
    assert_array_equal(got, [[1, 2], [5, 0]])


def case_a_thread_may_complete_what_another_waits_for():
    general, request = MPI.Grequest.Start(), comm.Irecv(bytearray(1), rank, tag=77)
    threading.Thread(target=general.Complete).start()
    assert MPI.Request.Waitany([request, general]) == 1
    threading.Thread(target=comm.Send, args=(b"x", rank, 77)).start()
    assert MPI.Request.Waitany([general, request]) == 1


def case_an_executor_gives_the_serial_results():
    with MPICommExecutor(comm) as executor:
        assert (executor is not None) == (rank == 0)
        if executor:
            assert list(executor.map(pow, range(50), [3] * 50)) == [number**3 for number in range(50)]


def case_collrt_works_in_the_same_process():
    import collrt

    world = collrt.init()
    x, y = np.full(3, rank), np.full(3, rank + 1)
    request = comm.Iallreduce(MPI.IN_PLACE, x)
    collrt.all_reduce(y)
    collrt.shutdown()
    request.Wait()
    assert (world.rank, x[0], y[0]) == (rank, sum(range(size)), sum(range(size + 1)))
    assert comm.allreduce(1) == size


def case_a_forked_child_is_not_a_rank():
    if not (child := os.fork()):
        try:
            comm.Barrier()
        except MPI.Exception as error:
            MPI.Finalize()
            os._exit(7 if "forked" in str(error) else 1)
        os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    assert comm.allreduce(1) == size


if __name__ == "__main__":
    for name, case in list(globals().items()):
        if name.startswith("case_"):
            case()
            comm.Barrier()
            print(name)

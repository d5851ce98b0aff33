"""One-sided calls and partitioned messages, as one mpi4py job."""

import contextlib
import os
import threading

import numpy as np
import pytest
from mpi4py import MPI

comm = MPI.COMM_WORLD
rank, size = comm.rank, comm.size
right, left = (rank + 1) % size, (rank - 1) % size
KINDS = "private", "alloc_mem", "allocate", "shared", "dynamic"


def data(of, count):
    return np.random.default_rng(of).integers(1, 1000, count)


@contextlib.contextmanager
def window_of(kind, count):
    """A window of zeros, this rank's part of it, and each rank's first displacement in bytes."""
    memory = MPI.Alloc_mem(8 * count) if kind == "alloc_mem" else bytearray(8 * count)
    starts = [0] * size
    if kind == "dynamic":
        window = MPI.Win.Create_dynamic(comm=comm)
        window.Attach(memory)
        starts = comm.allgather(MPI.Get_address(memory))
    elif kind in ("allocate", "shared"):
        window = (MPI.Win.Allocate if kind == "allocate" else MPI.Win.Allocate_shared)(8 * count, comm=comm)
        memory = window.tomemory()
    else:
        window = MPI.Win.Create(memory, comm=comm)
    own = np.frombuffer(memory, np.int64)
    own[:] = 0
    comm.Barrier()
    yield window, own, starts
    window.Free()
    if kind == "alloc_mem":
        MPI.Free_mem(memory)


@contextlib.contextmanager
def raises(error_class, text):
    with pytest.raises(MPI.Exception, match=text) as caught:
        yield
    assert caught.value.error_class == error_class


def layouts(count):
    """Datatypes of `count` integers among three times as many, each with their places."""
    places = np.random.default_rng(count).permutation(3 * count)[:count]
    half = count // 2
    for datatype, indices in [
        (MPI.LONG.Create_contiguous(count), np.arange(count)),
        (MPI.LONG.Create_vector(count, 1, 3), np.arange(count) * 3),
        (MPI.LONG.Create_vector(2, half, count), np.r_[:half, count : count + half]),
        (MPI.LONG.Create_indexed_block(1, places.tolist()), places),
    ]:
        yield datatype.Commit(), indices


def case_every_layout_on_every_kind_of_window():
    for count in 6, 16_002:
        types = list(layouts(count))
        for kind in KINDS:
            with window_of(kind, 3 * count) as (window, own, starts):
                for near, near_places in types[:2]:
                    for far, far_places in types:
                        there, expected = (starts[right], 1, far), np.zeros_like(own)
                        source, fetched, got = data(rank, 3 * count), np.zeros_like(own), np.zeros_like(own)
                        own[:] = 0
                        window.Fence()
                        window.Put([source, 1, near], right, there)
                        window.Fence()
                        window.Get_accumulate([source, 1, near], [fetched, 1, near], right, there, MPI.PROD)
                        window.Accumulate([source, 1, near], right, there)
                        window.Fence()
                        window.Get([got, 1, near], right, there)
                        window.Fence()
                        sent, came = source[near_places], data(left, 3 * count)[near_places]
                        expected[far_places] = came * came + came
                        assert np.array_equal(own, expected), kind
                        assert np.array_equal(fetched[near_places], sent) and fetched.sum() == sent.sum()
                        assert np.array_equal(got[near_places], sent * sent + sent)


def case_atomics_complete_while_the_target_makes_no_call():
    for kind in KINDS:
        with window_of(kind, 4) as (window, own, starts):
            one, old, tickets = np.ones(1, np.int64), np.zeros(1, np.int64), []
            window.Lock_all()
            for turn in range(100 * (rank > 0)):
                window.Fetch_and_op(one, old, 0, starts[0])
                window.Flush(0)
                tickets.append(int(old[0]))
                window.Raccumulate(np.full(3, turn), 0, (starts[0] + 8, 3, MPI.LONG)).Wait()
            while rank == 0 and own[0] < 100 * (size - 1):
                os.sched_yield()
            assert sorted(comm.allreduce(tickets)) == list(range(100 * (size - 1)))
            assert rank or own[1:].tolist() == [4950 * (size - 1)] * 3
            comm.Barrier()
            window.Compare_and_swap(-one - rank, 4950 * (size - 1) * one, old, 0, starts[0] + 8)
            window.Unlock_all()
            winners = [other for other, won in enumerate(comm.allgather(old[0] >= 0)) if won]
            assert len(winners) == 1 and (rank or own[1] == -1 - winners[0])


def case_locks_exclude_each_other():
    for kind in "private", "allocate":
        with window_of(kind, 2) as (window, own, _):
            pair = np.zeros(2, np.int64)
            for turn in range(60):
                window.Lock(0)
                window.Rget(pair, 0).Wait()
                for index in range(2):
                    window.Put(pair[index:][:1] + 1, 0, 8 * index)
                    os.sched_yield()
                window.Unlock(0)
                window.Lock_all() if turn % 2 else window.Lock(0, MPI.LOCK_SHARED)
                window.Get(pair, 0)
                window.Unlock_all() if turn % 2 else window.Unlock(0)
                assert pair[0] == pair[1]
            comm.Barrier()
            assert rank or own.tolist() == [60 * size] * 2


def case_post_start_complete_and_wait():
    with window_of("private", 5) as (window, own, _):
        for waits in True, False:
            window.Post(comm.group.Incl([left]))
            window.Start(comm.group.Incl([right]))
            window.Put(data(rank, 5) + waits, right)
            if size > 1:
                with raises(MPI.ERR_RMA_SYNC, f"rank {rank}"):
                    window.Put(own, rank)
            window.Complete()
            while not (window.Wait() if waits else window.Test()):
                pass
            assert np.array_equal(own, data(left, 5) + waits)


def case_pairs_with_padding_accumulate():
    pair = np.dtype([("value", "f8"), ("index", "i4")], align=True)
    memory, mine = np.zeros(3000, pair), np.zeros(3000, pair)
    mine["value"], mine["index"] = data(rank, 3000), rank
    window = MPI.Win.Create(memory.view("B"), comm=comm)
    window.Fence()
    window.Accumulate([mine.view("B"), MPI.DOUBLE_INT], 0, op=MPI.MAXLOC)
    window.Fence()
    window.Free()
    assert rank or np.array_equal(memory["index"], np.argmax([data(each, 3000) for each in range(size)], 0))


def case_many_attached_regions():
    window, memory = MPI.Win.Create_dynamic(comm=comm), np.zeros(600, np.int64)
    for index in np.random.default_rng(0).permutation(500):
        window.Attach(memory[index : index + 1])
    start = comm.allgather(MPI.Get_address(memory))[right]
    window.Fence()
    window.Put(data(rank, 500), right, start)
    window.Fence()
    assert np.array_equal(memory[:500], data(left, 500))
    window.Detach(memory[7:8])
    window.Fence()
    with raises(MPI.ERR_RMA_RANGE, f"no memory at {start + 56:#x}"):
        window.Put(data(rank, 10), right, start)
    with raises(MPI.ERR_BASE, "no memory is attached"):
        window.Detach(memory[7:8])
    window.Free()


def case_the_null_window_has_a_name():
    assert MPI.WIN_NULL.name == "MPI_WIN_NULL"


def case_mistakes_are_named_and_change_nothing():
    with window_of("allocate", 4) as (window, own, _):
        ones = np.ones(4, np.int64)
        with raises(MPI.ERR_RMA_SYNC, "MPI_Put.*no fence"):
            window.Put(ones, right)
        window.Lock_all()
        for error_class, text, call in [
            (MPI.ERR_RMA_RANGE, "bytes 1 to 33", lambda: window.Put(ones, right, 1)),
            (MPI.ERR_RMA_RANGE, "which has 32", lambda: window.Get(ones, right, 2**63 - 1)),
            (MPI.ERR_RANK, f"no rank {size}", lambda: window.Put(ones, size)),
            (MPI.ERR_TRUNCATE, "only 8", lambda: window.Put(ones, right, (0, 1, MPI.LONG))),
            (MPI.ERR_TYPE, "MPI_DOUBLE", lambda: window.Accumulate(ones, right, (0, 4, MPI.DOUBLE))),
            (MPI.ERR_OP, "predefined", lambda: window.Accumulate(ones, right, op=MPI.Op.Create(print))),
            (MPI.ERR_RMA_FLAVOR, "not dynamic", lambda: window.Attach(ones)),
            (MPI.ERR_RMA_SYNC, "locked already", lambda: window.Lock(0)),
            (MPI.ERR_RMA_SYNC, "still locked", window.Free),
            (MPI.ERR_BASE, "not from MPI_Alloc_mem", lambda: MPI.Free_mem(ones)),
            (MPI.ERR_SIZE, "rank 0 asks for -1", lambda: MPI.Win.Allocate(rank - 1, comm=comm)),
            (MPI.ERR_NO_MEM, "rank 0 lacks", lambda: MPI.Win.Allocate((rank == 0) << 50, comm=comm)),
        ]:
            with raises(error_class, text):
                call()
        window.Unlock_all()
        comm.Barrier()
        assert not own.any()


def case_a_forked_child_shares_the_window():
    for kind in "allocate", "shared":
        with window_of(kind, 2) as (window, own, _):
            theirs = np.frombuffer(window.Shared_query(right)[0], np.int64)
            if not (child := os.fork()):
                np.frombuffer(window.tomemory(), np.int64)[0], theirs[1] = 7, rank
                assert len(window.Shared_query(right if kind == "shared" else rank)[0]) == 16
                window.Sync()
                with raises(MPI.ERR_OTHER, "not a rank"):
                    window.Lock(0)
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
            window.Fence()
            assert own.tolist() == [7, left]


def case_partitions_from_threads_match_in_the_order_of_initialization():
    for count in 12, 300_000:
        sent, got = np.zeros((2, count), np.int64), np.zeros((2, 2 * count), np.int64)
        every_other = MPI.LONG.Create_resized(0, 16).Commit()
        sends = [comm.Psend_init(row, 4, right, 5) for row in sent]
        receives = [comm.Precv_init([row, every_other], 3, left, 5) for row in got]
        every_other.Free()
        for turn in range(2):
            sent[:] = data(rank + turn, (2, count))
            MPI.Prequest.Startall(receives + sends[::-1])
            sends[1].Pready_range(0, 1)
            with raises(MPI.ERR_ARG, "partition 1 is ready already"):
                sends[1].Pready(1)
            sends[1].Pready_list([3, 2])
            while not receives[1].Parrived(2):
                pass
            assert np.array_equal(got[1, ::2], data(left + turn, (2, count))[1])
            assert not comm.Iprobe() and not sends[0].Test()
            threads = [threading.Timer(0.01, sends[0].Pready, [index]) for index in range(4)]
            for thread in threads:
                thread.start()
            MPI.Request.Waitall(sends + receives)
            assert np.array_equal(got[:, ::2], data(left + turn, (2, count)))
            for thread in threads:
                thread.join()
        for request in sends + receives:
            request.Free()
        comm.Barrier()


for name, case in list(globals().items()):
    if name.startswith("case_"):
        case()
        print(name, flush=True)

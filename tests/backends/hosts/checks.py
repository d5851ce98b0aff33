"""What holds across hosts beyond the conformance suite. Each check is given every rank's host."""

import contextlib
import time

import ml_dtypes
import numpy as np
from conformance.trial import raises

import collrt
from collrt import functional, jagged
from collrt.sharding import Mesh, Shard, ShardedArray, Sharding


def _fold_by_host(values, host_of, op):
    dtype = values[0].dtype
    step = np.multiply if op == "prod" else np.add
    partials = {}
    for host, array in zip(host_of, values, strict=True):
        wide = array.astype(np.float32 if dtype.itemsize == 2 else dtype)
        partials[host] = step(partials[host], wide) if host in partials else wide
    total, *others = partials.values()
    for partial in others:
        total = step(total, partial)
    return (total / total.dtype.type(len(values)) if op == "avg" else total).astype(dtype)


def floats_fold_within_hosts_and_then_in_host_order(host_of):
    rank, size, rng = collrt.get_rank(), len(host_of), np.random.default_rng(8)
    for dtype, op, length in [
        (np.float32, "sum", 7),
        (np.float32, "avg", 9001),
        (np.float64, "prod", 4099),
        (np.float16, "avg", 20001),
        (ml_dtypes.bfloat16, "sum", 20001),
        (ml_dtypes.bfloat16, "prod", 33),
    ]:
        values = list(rng.standard_normal((size, size, length)).astype(dtype))
        expected = _fold_by_host(values, host_of, op)
        everywhere, on_root, own = values[rank].copy(), values[rank].copy(), np.empty(length, dtype)
        collrt.all_reduce(everywhere, op)
        collrt.reduce(on_root, size - 1, op)
        collrt.reduce_scatter(own, values[rank], op)
        assert everywhere.tobytes() == expected.tobytes()
        assert on_root.tobytes() == (expected if rank == size - 1 else values[rank]).tobytes()
        assert own.tobytes() == expected[rank].tobytes()


def a_group_within_a_host_speaks_of_world_ranks(host_of):
    rank = collrt.get_rank()
    ranks = [other for other, host in enumerate(host_of) if host == host_of[rank]]
    group, array = collrt.new_group(ranks), np.array([rank])
    assert not hasattr(group._communicator, "_hierarchy"), "it should not need the link"
    collrt.broadcast(array, ranks[-1], group)
    assert array[0] == ranks[-1]
    if len(ranks) > 1:
        if rank == ranks[-1]:
            collrt.send(array, ranks[0], group)
        if rank == ranks[0]:
            assert collrt.recv(array, None, group) == ranks[-1]
        with raises(collrt.MismatchError, rf"rank {ranks[-1]} called all_reduce float64 \(2,\)"):
            collrt.all_reduce(np.zeros(1 + (rank == ranks[-1])), group=group)
    group.close()


def a_mismatch_between_hosts_leaves_the_arrays_alone(host_of):
    rank = collrt.get_rank()
    for length in (3, 50_000):
        group = collrt.new_group(range(len(host_of)))
        array = np.full(length + (host_of[rank] == host_of[0]), rank + 1.0)
        with raises(collrt.MismatchError, "call 1"):
            collrt.all_reduce(array, group=group)
        assert (array == rank + 1).all()
        group.close()


def a_late_rank_finds_a_mismatch_in_its_handle(host_of):
    rank, group = collrt.get_rank(), collrt.new_group(range(len(host_of)))
    while host_of[rank] != host_of[0] and group._communicator.is_sound():
        time.sleep(0.001)
    work = collrt.all_reduce(np.zeros(1 + (rank == 0)), "sum", group, True)
    with raises(collrt.MismatchError, "call 1"):
        work.wait()
    with raises(collrt.MismatchError):
        collrt.barrier(group, True)
    group.close()


def different_object_calls_end_the_group(host_of):
    group, odd = collrt.new_group(range(len(host_of))), collrt.get_rank() == 1
    with raises(collrt.MismatchError, "rank 1 called all_gather_object"):
        collrt.all_gather_object(1, group) if odd else collrt.broadcast_object(1, 0, group)
    with raises(collrt.MismatchError, "rank 1 called all_gather_object"):
        collrt.barrier(group)
    collrt.wait_all()
    group.close()


def a_time_out_names_the_absent_rank(host_of):
    last = len(host_of) - 1
    group = collrt.new_group(range(len(host_of)), timeout=0.2)
    if collrt.get_rank() != last:
        with raises(collrt.CollectiveTimeoutError, rf"call 1, barrier, timed out after 0.2 s .*\b{last}\b"):
            collrt.barrier(group)
    collrt.barrier()
    group.close()


def a_rank_that_has_closed_the_group_is_missed(host_of):
    rank, last = collrt.get_rank(), len(host_of) - 1
    groups = [collrt.new_group(range(len(host_of))) for _ in range(3)]
    if rank != last:
        works = (
            [
                collrt.barrier(groups[0], async_op=True),
                collrt.irecv(np.empty(1), last, groups[1]),
                collrt.isend(np.zeros(50_000), last, groups[2]),
            ]
            if rank == 0
            else []
        )
        for future in [work.get_future() for work in works]:
            with raises(collrt.PeerLostError, f"needs rank {last}, which has closed"):
                future.result()
    else:
        for group in groups:
            group.close()
    collrt.barrier()
    for group in groups:
        group.close()


def a_send_that_is_given_up_spoils_no_other_group(host_of):
    rank, last = collrt.get_rank(), len(host_of) - 1
    group, array = collrt.new_group(range(len(host_of))), np.zeros(50_000)
    work = collrt.irecv(array, 0, group) if rank == last else None
    collrt.barrier()
    if rank == 0:
        with (
            group._world.backend._relay._changed
        ):  # so the receiver's acceptance is heard only after all this
            work = collrt.isend(array, last, group)
            group._interrupt()
            assert work.exception()
            group.close()
        array[:] = -1
        collrt.send(np.arange(50_000.0), last)
    if rank == last:
        with contextlib.suppress(collrt.PeerLostError):
            work.wait()
        collrt.recv(received := np.empty(50_000), 0)
        assert (received == np.arange(50_000)).all() and not array.any()
    collrt.barrier()
    group.close()


def handles_have_the_public_names_of_one_host(host_of):
    work = collrt.barrier(async_op=True)
    for made, kind in [(work, collrt.Work), (collrt.init(), collrt.ProcessGroup)]:
        assert {name for name in dir(made) if not name.startswith("_")} <= set(dir(kind))
    work.wait()


def shrink_is_refused(host_of):
    with raises(NotImplementedError, "one host"):
        collrt.shrink()


def a_callback_may_make_calls(host_of):
    array, seen = np.ones(1), []

    def again(_):
        collrt.all_reduce(array)
        seen.append(array[0])

    collrt.all_reduce(array, async_op=True).get_future().add_done_callback(again)
    while not seen:
        time.sleep(0.001)
    assert seen == [len(host_of) ** 2]


def the_layers_above_work(host_of):
    rank, size = collrt.get_rank(), len(host_of)
    gathered = functional.all_gather(np.full(rank, rank))  # its sizes come from an earlier call
    total = functional.all_reduce(np.array([rank]))
    assert np.asarray(total)[0] == sum(range(size))
    assert np.asarray(gathered).tolist() == [other for other in range(size) for _ in range(other)]
    table = np.arange(77.0).reshape(7, 11)
    shared = collrt.share(table if rank == 1 else None, 1)
    assert (shared == table).all() and not shared.flags.writeable
    mesh = Mesh((size,), ("x",))
    rows = ShardedArray.distribute(table, Sharding(mesh, [Shard(0)]))
    assert (rows.redistribute(Sharding(mesh, [Shard(1)])).full() == table).all()
    items = jagged.all_gather(jagged.JaggedArray.from_list([np.arange(rank)]))
    assert [item.tolist() for item in items] == [list(range(other)) for other in range(size)]


ALL = [
    floats_fold_within_hosts_and_then_in_host_order,
    a_group_within_a_host_speaks_of_world_ranks,
    a_mismatch_between_hosts_leaves_the_arrays_alone,
    a_late_rank_finds_a_mismatch_in_its_handle,
    different_object_calls_end_the_group,
    a_time_out_names_the_absent_rank,
    a_rank_that_has_closed_the_group_is_missed,
    a_send_that_is_given_up_spoils_no_other_group,
    handles_have_the_public_names_of_one_host,
    shrink_is_refused,
    a_callback_may_make_calls,
    the_layers_above_work,
]

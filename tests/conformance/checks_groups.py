"""Subgroups, threads, and the handles of async calls."""

import asyncio
import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from conformance import calls
from conformance.oracle import assert_same, fold
from conformance.trial import check, raises

import collrt


@check(fake=True)
def groups_take_world_ranks_in_every_call(t):
    for ranks in (t.ranks[::-1], t.ranks[t.rank % 2 :: 2]):
        with t.subgroup(ranks, sort_ranks=False) as part:
            assert part.ranks == ranks and ranks[part.rank] == collrt.get_rank()
            assert (collrt.get_rank(part.group), collrt.get_world_size(part.group)) == (part.rank, len(ranks))
            for call in calls.EVERY:
                part.run(call, "f4", (33,))


@check(ranks=2, fake=True)
def groups_refuse_a_non_member(t):
    group = collrt.new_group([rank for rank in t.ranks if rank != collrt.get_rank()])
    assert group.rank is None and group.size == t.size - 1
    with raises(ValueError, "member"):
        collrt.barrier(group)
    with raises(ValueError, "member"):
        collrt.send(np.zeros(1), group.ranks[0], group)
    group.close()


@check(ranks=2)
def groups_that_overlap_do_not_block_each_other(t):
    """Each rank makes its groups, and starts their calls, in an order of its own."""
    pairs = {tuple(sorted((t.ranks[t.rank], t.ranks[(t.rank + step) % t.size]))) for step in (-1, 1)}
    memberships = [*sorted(pairs), t.ranks]
    t.own_rng.shuffle(memberships)
    with contextlib.ExitStack() as stack:
        parts = [stack.enter_context(t.subgroup(ranks)) for ranks in memberships]
        for part in parts:
            part.async_share = 1
            calls.all_reduce(part, np.dtype("f4"), (t.ring_bytes // 2,), "sum")
            calls.all_gather(part, np.dtype("i2"), (9,), None)
        for part in reversed(parts):
            part.settle()


@check
def groups_of_the_same_members_never_cross(t):
    with t.subgroup() as first, t.subgroup() as second:
        arrays = {first: np.array([1.0 + t.rank]), second: np.array([-1.0 - t.rank])}
        order = [first, second] if t.rank % 2 else [second, first]
        for work in [collrt.all_reduce(arrays[part], "sum", part.group, True) for part in order]:
            work.wait()
        assert arrays[first][0] == -arrays[second][0] == t.size * (t.size + 1) / 2


@check
def groups_serve_threads_at_the_same_time(t):
    def run_all(part, length):
        for call in calls.EVERY:
            part.run(call, "f4", (length,))

    with t.subgroup() as one, t.subgroup() as two, t.subgroup() as three, ThreadPoolExecutor(3) as pool:
        list(pool.map(run_all, (one, two, three), (3, 200, 5000)))


@check
def work_runs_in_the_order_of_issue(t):
    """Each call reads what the one before it has yet to write."""
    array, table = np.full(700, t.rank + 1, np.int64), np.empty((t.size, 700), np.int64)
    collrt.all_reduce(array, "max", t.group, True)
    collrt.all_reduce(array, "sum", t.group, True)
    collrt.all_gather(table, array, t.group, True)
    collrt.all_reduce(table, "sum", t.group)
    assert (table == t.size**3).all()


@check(fake=True)
def work_gives_its_outputs_in_every_way(t):
    async def awaited(work):
        return await work

    ways = [lambda work: work.result(), lambda work: work.get_future().result()]
    for finish in [*ways, lambda work: asyncio.run(awaited(work))]:
        outputs = [np.empty(2, np.int64) for _ in t.ranks]
        work = collrt.all_gather(outputs, np.full(2, t.rank), t.group, True)
        assert isinstance(work, collrt.Work)
        assert list(map(id, finish(work))) == list(map(id, outputs))
        assert work.wait() and work.wait(0) and work.is_completed() and work.exception() is None
        assert [output[1] for output in outputs] == [t.rank if t.fake else rank for rank in range(t.size)]


@check
def work_advances_unattended(t):
    values = t.draw_each("f4", (t.ring_bytes + 1,))
    array = values[t.rank].copy()
    collrt.all_reduce(np.ones(t.ring_bytes // 2), "sum", t.group, True)  # handle and array are dropped
    work = collrt.all_reduce(array, "sum", t.group, True)
    while not work.is_completed():
        time.sleep(0.001)
    assert_same(array, fold(values), t.hosts)
    collrt.wait_all()
    assert collrt.outstanding() == 0


@check(ranks=2)
def work_stays_pending_after_its_own_time_out(t):
    array, go = np.array([t.rank + 1]), np.zeros(1)
    if t.rank == 0:
        work = collrt.all_reduce(array, "max", t.group, True)
        try:
            work.wait(0.01)
        except TimeoutError as error:
            assert type(error) is TimeoutError
        else:
            raise AssertionError("the wait did not time out")
        assert not work.is_completed() and work.exception() is None and collrt.outstanding() == 1
        collrt.send(go, t.ranks[1], t.group)
        work.wait()
    else:
        if t.rank == 1:
            collrt.recv(go, t.ranks[0], t.group)
        collrt.all_reduce(array, "max", t.group)
    assert array[0] == t.size

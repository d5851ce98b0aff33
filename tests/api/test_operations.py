"""Each public call is one operation: one place in its group's order, one name, one outcome on all ranks."""

import gc
import json
import resource
import subprocess
import sys
import threading
import warnings
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import collrt
from collrt import _native, jagged
from collrt import functional as F
from collrt._api.operation import raise_shared, start

SIZES = [0, 1, 27, 28, 29, 480, 503, 504, 505, 2047, 2048, 9000]  # around a slot, an envelope and a buffer


def numbers(rank, count):
    return np.arange(count, dtype=np.float64) * (rank + 2) + rank


@settings(max_examples=12, derandomize=True, deadline=None)
@given(
    table=st.integers(2, 5).flatmap(
        lambda n: st.lists(st.lists(st.sampled_from(SIZES), min_size=n, max_size=n), min_size=n, max_size=n)
    ),
    ring=st.sampled_from(["1024", "1048576"]),
)
def test_sizes_around_every_threshold(table, ring):
    def program():
        me, ranks = collrt.get_rank(), range(len(table))
        pieces = [
            [numbers(sender + receiver, count) for receiver, count in enumerate(row)]
            for sender, row in enumerate(table)
        ]
        x = np.concatenate(pieces[me])
        exchanged, gathered, on_root = (
            F.all_to_all_single(x, None, table[me]),
            F.all_gather(x),
            F.gather(x, 1),
        )
        scattered = F.scatter(x if me == 1 else None, 1, table[1] if me == 1 else None)
        x[:] = -1
        objects = collrt.all_gather_object(pieces[me], async_op=True)
        np.testing.assert_equal(collrt.scatter_object(pieces[me], 1), pieces[1][me])
        np.testing.assert_equal(objects.result(), [pieces])
        np.testing.assert_array_equal(exchanged, np.concatenate([pieces[sender][me] for sender in ranks]))
        assert exchanged.split_sizes == [table[sender][me] for sender in ranks]
        whole = np.concatenate([piece for row in pieces for piece in row])
        np.testing.assert_array_equal(gathered, whole)
        np.testing.assert_array_equal(on_root, whole if me == 1 else [])
        np.testing.assert_array_equal(scattered.wait(), pieces[1][me], strict=True)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COLLRT_RING_BYTES", ring)
        collrt.simulate(program, len(table))


@pytest.mark.collrt(3)
def test_an_object_with_more_arrays_than_an_envelope_can_list():
    def arrays(rank):
        return [numbers(index, 2048 + index % 3) for index in range(600 if rank == 1 else 2)]

    me = collrt.get_rank()
    np.testing.assert_equal(collrt.broadcast_object(arrays(me), 1), arrays(1))
    np.testing.assert_equal(collrt.all_gather_object(arrays(me)), [arrays(rank) for rank in range(3)])
    np.testing.assert_equal(collrt.scatter_object([arrays(rank) for rank in range(3)], 2), arrays(me))
    columns = F.all_gather_coalesced([np.full(me, index) for index in range(600)])
    assert [column.tolist() for column in columns] == [[index] * 3 for index in range(600)]


@pytest.mark.collrt(3)
@pytest.mark.parametrize("late", [False, True])
def test_a_large_input_may_change_as_soon_as_the_call_returns(late):
    me, count = collrt.get_rank(), 3 * 100_001
    inputs = [numbers(rank, count) for rank in range(3)]
    for call, expected in [
        (F.all_reduce, sum(inputs)),
        (F.all_gather, np.concatenate(inputs)),
        (F.all_to_all_single, np.concatenate([np.split(x, 3)[me] for x in inputs])),
    ]:
        if late and me == 2:
            collrt.recv(np.empty(0), 0)
        x = inputs[me].copy()
        result = call(x)
        x[:] = -1
        x.resize((3, count // 3))
        if late and me == 0:
            collrt.send(np.empty(0), 2)
        np.testing.assert_array_equal(result.wait(), expected, strict=True)


@pytest.mark.collrt(3)
def test_the_async_forms_keep_their_order_and_never_block():
    me = collrt.get_rank()
    if me == 1:
        collrt.recv(np.empty(0), 0)
    batch, total = jagged.from_list([[me] * 2, [me + 5], [7, 7, me]]), np.array([me])
    works = [
        collrt.broadcast_object(me, 2, async_op=True),
        jagged.all_reduce(batch, async_op=True),
        collrt.all_reduce(total, async_op=True),
        jagged.rebalance(batch, async_op=True),
        collrt.gather_object(me, 1, async_op=True),
        jagged.all_to_all(batch, [me, 3 - me, 0], async_op=True, return_split_sizes=True),
        jagged.broadcast(batch, 1, async_op=True),
        jagged.all_gather(batch, async_op=True),
    ]
    futures = [work.get_future() for work in works[::2]]
    if me == 0:
        assert collrt.outstanding() == len(works) and not any(work.is_completed() for work in works)
        collrt.send(np.empty(0), 1)
    assert collrt.all_gather_object(me) == [0, 1, 2]
    (root,), (sums,), _, (balanced,), (listed,), ((moved, splits),), (copy,), (joined,) = (
        work.result() for work in works
    )
    assert (root, total, listed) == (2, 3, [0, 1, 2] if me == 1 else None)
    assert sums.values.tolist() == [3, 3, 18, 21, 21, 3] and balanced.values.tolist() == batch.values.tolist()
    assert splits == [[0, 1, 2], [3, 2, 1], [0, 0, 0]][me] and len(moved) == sum(splits)
    assert copy.values.tolist() == [1, 1, 6, 7, 7, 1] and joined.lengths.tolist() == [2, 1, 3] * 3
    assert futures[0].result() == [2]


@pytest.mark.collrt(2)
def test_another_threads_calls_queue_up_behind_an_operation():
    me, between, later = collrt.get_rank(), threading.Event(), []

    def other_thread():
        later.append(collrt.all_reduce(np.array([100]), async_op=True))
        between.set()

    def steps():
        first = collrt.all_gather_object(me)
        if me == 0:
            threading.Thread(target=other_thread).start()
            assert between.wait(20) and not later[0].is_completed()
        return first, collrt.all_gather_object(me + 2)

    assert _native.Operation("steps", 0, (None,))(steps) == ([0, 1], [2, 3])
    if me == 1:
        other_thread()
    assert later[0].result()[0] == 200


@pytest.mark.collrt(3)
@pytest.mark.parametrize(
    ("error", "steps_before"), [(MemoryError, 0), (OSError, 1), (ValueError, 1), (KeyboardInterrupt, 2)]
)
@pytest.mark.parametrize("is_async", [False, True])
def test_a_failure_midway_ends_the_call_on_every_rank(error, steps_before, is_async):
    me, world = collrt.get_rank(), collrt.init()
    other = collrt.new_group(world.ranks)
    collrt.barrier()

    def steps():
        for index in range(3):
            if me == 1 and index == steps_before:
                raise error
            collrt.barrier(other if index == 2 else world)

    operation = _native.Operation("tidy(up)", 0, (world, other))
    words = rf"rank 1 was interrupted in call \d, tidy\(up\) \({error.__name__}\)"
    with pytest.raises(error) if me == 1 else pytest.raises(collrt.PeerLostError, match=words):
        start(operation, world, steps).wait() if is_async else operation(steps)
    with pytest.raises(collrt.CollectiveError):
        collrt.barrier(other)


@pytest.mark.collrt(2)
def test_refusals_and_shared_failures_leave_the_group_usable_and_count_as_one_call():
    def fail_together():
        collrt.barrier()
        collrt.barrier()
        raise_shared(FileNotFoundError())

    operation = _native.Operation("steps", 0, (None,))
    with pytest.raises(ValueError):
        operation(int, "no number")
    with pytest.raises(FileNotFoundError):
        operation(fail_together)
    with pytest.raises(collrt.MismatchError, match="in call 2: rank 0 called steps, but rank 1 called steps"):
        _native.Operation("steps", collrt.get_rank(), (None,))(collrt.barrier)


@pytest.mark.collrt(2)
@pytest.mark.parametrize("call", [F.all_gather, F.all_reduce, F.reduce_scatter, collrt.broadcast_object])
def test_a_shortage_on_one_rank_ends_the_call_on_all(call):
    x, side = np.zeros(1 << 24), collrt.new_group([0, 1])
    F.all_gather([0]).wait()  # the progress thread has its stack
    if collrt.get_rank() == 1:
        with open("/proc/self/statm") as file:
            used = int(file.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (32 << 20), resource.RLIM_INFINITY))
    with pytest.raises(MemoryError if collrt.get_rank() else collrt.CollectiveError) as caught:
        np.asarray(call(x))
    assert not isinstance(caught.value, collrt.CollectiveTimeoutError)
    collrt.barrier(side)


@pytest.mark.collrt(2)
def test_results_reuse_memory_within_a_bound():
    def faults():
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt

    def resident_mib():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * resource.getpagesize() >> 20

    x = np.ones(3 << 20, np.uint8)
    addresses = {F.all_reduce(x).wait().ctypes.data for _ in range(10)}
    assert len(addresses) <= 2
    result = F.all_gather(x).wait()
    assert result.flags.owndata and (result == 1).all()
    before = resident_mib()
    results = [_native.new_result(size << 20, np.uint8) for size in range(8, 28)]
    for result in results:
        result.fill(1)
    del results, result
    assert resident_mib() - before <= 128 + 8
    before = faults()
    _native.new_result(27 << 20, np.uint8).fill(2)
    assert faults() - before < 8


@pytest.mark.collrt(2)
def test_a_call_that_has_ended_holds_only_its_results():
    me = collrt.get_rank()
    if me == 1:
        collrt.recv(np.empty(0), 0)
    inputs = [np.ones(5) for _ in range(100)]
    works = [collrt.all_gather(np.empty(10), x, async_op=True) for x in inputs]
    if me == 0:
        collrt.send(np.empty(0), 1)
    alive, outputs = list(map(weakref.ref, inputs)), [weakref.ref(work.result()[0]) for work in works]
    del inputs
    assert not any(ref() is not None for ref in alive) and all(ref() is not None for ref in outputs)
    del works
    gc.collect()
    assert not any(ref() is not None for ref in outputs)


@pytest.mark.collrt(2)
def test_an_inputs_finalizer_may_wait_for_its_call():
    class Waiting(np.ndarray):
        def __del__(self):
            waited.append(work.wait())

    waited = []
    if collrt.get_rank() == 1:
        collrt.recv(np.empty(0), 0)
    x = np.ones(2).view(Waiting)
    work = collrt.all_gather(np.empty(4), x, async_op=True)
    del x
    if collrt.get_rank() == 0:
        collrt.send(np.empty(0), 1)
    collrt.wait_all()
    assert waited == [True] and work.result()[0].tolist() == [1] * 4


@pytest.mark.collrt(2)
def test_a_call_that_fails_by_itself_does_not_cut_wait_all_or_shutdown_short():
    if collrt.get_rank() == 1:
        collrt.recv(np.empty(0), 0)
    failing = collrt.all_gather_object(threading.Lock(), async_op=True)
    joined = jagged.all_gather(jagged.from_list([[1, 2]] if collrt.get_rank() else []), async_op=True)
    if collrt.get_rank() == 0:
        collrt.send(np.empty(0), 1)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of the failure that nobody has seen yet
        collrt.shutdown()
    assert isinstance(failing.exception(), TypeError) and joined.result()[0].values.tolist() == [1, 2]


@pytest.mark.collrt(2)
def test_private_groups_never_pair_with_the_programs_own():
    me = collrt.get_rank()
    mine = collrt.new_group([0, 1]) if me else None
    ones = F.all_reduce([1], group=[0, 1])
    hundreds = F.all_reduce([100], group=mine or collrt.new_group([0, 1]))
    assert (ones[0], hundreds[0]) == (2, 200)


TRACED = """
import numpy as np, collrt
collrt.init()
batch = collrt.jagged.from_list([np.arange(9000)])
collrt.all_gather_object(np.ones(9000)), collrt.share([1]), collrt.jagged.rebalance(batch)
collrt.functional.all_gather(np.ones(9000)).wait(), collrt.functional.broadcast([1], 0).wait()
collrt.barrier()
"""


def test_a_trace_shows_each_call_once_under_its_own_name(tmp_path):
    trace = tmp_path / "trace.json"
    subprocess.run([sys.executable, "-m", "collrt", "-n", "2", "--trace", trace, "-c", TRACED], check=True)
    events = [
        e
        for e in json.loads(trace.read_text())["traceEvents"]
        if e.get("cat") == "collective" and e["pid"] == 1
    ]
    names = "all_gather_object share jagged.rebalance functional.all_gather functional.broadcast barrier"
    assert [(event["args"]["number"], event["name"]) for event in events] == list(enumerate(names.split(), 1))

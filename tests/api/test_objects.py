"""Collectives on Python objects."""

import pickle
import threading
import tracemalloc
from collections import OrderedDict

import ml_dtypes
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import collrt

LARGE = 50_000  # Elements: enough to travel outside the pickle.


def arrays_of(rank, count):
    base = np.arange(count * 6) + 1000 * rank
    frozen = base.astype(np.float32)
    frozen.flags.writeable = False
    unaligned = np.zeros(base.nbytes + 1, np.uint8)[1:].view(np.int64)
    unaligned[:] = base
    return {
        "plain": base,
        "read-only": frozen,
        "unaligned": unaligned,
        "fortran": np.asfortranarray(base.reshape(-1, 3)),
        "strided": base[::-2],
        "column": base.reshape(-1, 2)[:, 1],
        "broadcast": np.broadcast_to(base[:1], (count,)),
        "swapped": base.astype(">i4"),
        "dates": base.astype("M8[s]"),
        "bfloat16": base.astype(np.float32).astype(ml_dtypes.bfloat16),
        "wide": base.astype(np.clongdouble),
        "records": base.view([("a", "i4"), ("b", "u4")]),
        "text": base[:count].astype("U9"),
        "0-d": np.array(rank + 0.5),
        "empty": np.empty((2, 0, 3), np.int16),
        "objects": np.array([rank, "x", None], object),
    }


def object_of(rank):
    """Ranks differ in how many large buffers they send, and rank 1 sends none."""
    return {
        "rank": rank,
        "text": "é" * rank,
        "arrays": [np.arange(LARGE + k) * rank for k in range(rank ^ 1)],
    }


def assert_object(received, rank):
    np.testing.assert_equal(received, object_of(rank))


def check_every_call(group=None):
    members = (group or collrt.init()).ranks
    me = collrt.get_rank()
    gathered = collrt.all_gather_object(object_of(me), group)
    for received, rank in zip(gathered, members, strict=True):
        assert_object(received, rank)
    for root in members:
        assert_object(collrt.broadcast_object(object_of(me), root, group), root)
        gathered = collrt.gather_object(object_of(me), root, group)
        if me == root:
            for received, rank in zip(gathered, members, strict=True):
                assert_object(received, rank)
        else:
            assert gathered is None
        entries = [object_of(rank + root) for rank in members] if me == root else None
        assert_object(collrt.scatter_object(entries, root, group), me + root)
    assert collrt.all_gather_object(None, group) == [None] * len(members)


@pytest.mark.parametrize("ranks", [1, 2, 3, 5])
def test_every_call_from_every_root(ranks):
    collrt.simulate(check_every_call, ranks)


def test_every_call_between_processes():
    collrt.spawn(check_every_call, 3)


def test_roots_are_world_ranks_and_results_are_in_group_order():
    def program():
        group = collrt.new_group([3, 0, 2], sort_ranks=False)
        if group.rank is None:
            with pytest.raises(ValueError, match="not a member"):
                collrt.all_gather_object(1, group)
        else:
            check_every_call(group)

    collrt.simulate(program, 4)


@pytest.mark.parametrize("count", [2, 5000])
def test_arrays_arrive_equal_writable_aligned_and_private(count):
    def program():
        mine = arrays_of(collrt.get_rank(), count)
        for rank, received in enumerate(collrt.all_gather_object(mine)):
            for name, expected in arrays_of(rank, count).items():
                array = received[name]
                assert (array.dtype, array.shape) == (expected.dtype, expected.shape), name
                assert (array == expected).all(), name
                assert array.flags.writeable and array.flags.aligned, name
                assert not np.may_share_memory(array, mine[name]), name
            assert received["fortran"].flags.f_contiguous

    collrt.simulate(program, 3)


def test_identity_and_array_subclasses_survive():
    def program():
        array = np.arange(LARGE)
        masked = np.ma.masked_less(array, 3)
        one, other, received = collrt.all_gather_object((array, array, masked))[0]
        assert one is other
        assert received.count() == LARGE - 3

    collrt.simulate(program, 2)


@pytest.mark.parametrize("dtype", ["f8", "M8[s]"])
@pytest.mark.parametrize("writeable", [True, False])
def test_a_large_array_is_allocated_once_on_the_receiver_and_never_on_the_sender(dtype, writeable):
    array = np.arange(1 << 20).astype(dtype)
    array.flags.writeable = writeable
    tracemalloc.start()
    try:
        results = collrt.simulate(lambda: collrt.broadcast_object({"weights": array}), 2)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * array.nbytes
    np.testing.assert_array_equal(results[1]["weights"], array)


CALLS = {
    "broadcast_object": lambda obj: collrt.broadcast_object(obj, 1),
    "all_gather_object": lambda obj: collrt.all_gather_object(obj),
    "gather_object": lambda obj: collrt.gather_object(obj, 0),
    "scatter_object": lambda obj: collrt.scatter_object([0, 1, obj], 1),
}


@pytest.mark.parametrize("name", CALLS)
def test_an_unpicklable_object_raises_on_every_rank_and_the_group_goes_on(name):
    def program():
        rank = collrt.get_rank()
        with pytest.raises(TypeError, match=rf"{name}.*rank 1 cannot pickle.*lock"):
            CALLS[name]([np.zeros(LARGE), threading.Lock()] if rank == 1 else rank)
        assert collrt.all_gather_object(rank) == [0, 1, 2]

    collrt.simulate(program, 3)


class Unloadable:
    def __reduce__(self):
        return pickle.loads, (b"not a pickle",)


def test_a_failure_to_unpickle_leaves_the_group_usable():
    def program():
        with pytest.raises(pickle.UnpicklingError):
            collrt.all_gather_object([Unloadable(), np.zeros(LARGE)])
        assert collrt.all_gather_object(collrt.get_rank()) == [0, 1, 2]

    collrt.simulate(program, 3)


@pytest.mark.parametrize(
    ("odd_call", "message"),
    [
        (lambda: collrt.all_gather_object(1), r"broadcast_object\(src=0\).*rank 2 called all_gather_object"),
        (lambda: collrt.gather_object(1, 0), r"rank 2 called gather_object\(dst=0\)"),
        (lambda: collrt.scatter_object(None, 0), r"rank 2 called scatter_object\(src=0\)"),
        (lambda: collrt.broadcast_object(1, 2), r"rank 2 called broadcast_object\(src=2\)"),
        (lambda: collrt.share(None, 0), r"rank 2 called share\(src=0\)"),
        (lambda: collrt.all_gather(np.empty(3, "V64"), np.zeros(1, "V64")), "all_gather"),
    ],
)
def test_different_calls_are_never_paired(odd_call, message):
    def program():
        with pytest.raises(collrt.MismatchError, match=message):
            odd_call() if collrt.get_rank() == 2 else collrt.broadcast_object(1, 0)
        with pytest.raises(collrt.CollectiveError):
            collrt.barrier()
        collrt.wait_all()  # every failure has been seen

    collrt.simulate(program, 3)


def test_bad_arguments_raise_before_anything_is_sent():
    def program():
        if collrt.get_rank() == 0:
            with pytest.raises(ValueError, match="src=3"):
                collrt.broadcast_object(1, 3)
            with pytest.raises(TypeError, match="dst must be an integer"):
                collrt.gather_object(1, 0.0)
            with pytest.raises(ValueError, match="2 entries for a group of 3"):
                collrt.scatter_object([1, 2], 0)
            with pytest.raises(TypeError, match="sequence"):
                collrt.scatter_object(None, 0)
            with pytest.raises(TypeError, match="group"):
                collrt.all_gather_object(1, "world")
        assert collrt.all_gather_object(collrt.get_rank()) == [0, 1, 2]

    collrt.simulate(program, 3)


def test_the_fake_back_end_answers_with_the_local_object():
    collrt.init("fake", rank=3, world_size=5)
    try:
        mine = object_of(3)
        assert collrt.broadcast_object(mine, 0) is mine
        np.testing.assert_equal(collrt.all_gather_object(mine), [mine] * 5)
        np.testing.assert_equal(collrt.gather_object(mine, 3), [mine] * 5)
        assert collrt.gather_object(mine, 0) is None
        assert_object(collrt.scatter_object([object_of(rank) for rank in range(5)], 3), 3)
        assert collrt.scatter_object(list("abcde"), 0) == "d"
        assert collrt.scatter_object(None, 0) is None
        with pytest.raises(TypeError, match="cannot pickle"):
            collrt.all_gather_object(threading.Lock())
    finally:
        collrt.shutdown()


class Count(int):
    pass


PLAIN = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.binary()
    | st.text(st.characters(min_codepoint=0)),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
)
# marshal, which carries small plain objects, would turn these into others or refuse them.
LOOKALIKES = st.sampled_from(
    [np.float64(1), np.arange(2), bytearray(b"a"), Count(3), OrderedDict(a=1), "\ud800"]
)


def through_both_paths(value):
    collrt.isend_object(value, 0)
    return collrt.recv_object(0), collrt.all_gather_object(value)[0]


def test_small_objects_keep_their_types_and_values():
    @settings(max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
    @given(PLAIN | st.tuples(PLAIN, LOOKALIKES))
    def check(value):
        for copy in through_both_paths(value):
            assert repr(copy) == repr(value)
            assert not isinstance(value, tuple) or [*map(type, copy)] == [*map(type, value)]

    collrt.simulate(check, 1)


@pytest.mark.collrt(1)
def test_small_objects_keep_what_they_share():
    cycle = []
    cycle.append(cycle)
    for copy in through_both_paths(cycle):
        assert copy[0] is copy is not cycle
    for shared in [1], {"a": 1}:
        for first, (second,) in through_both_paths((shared, [shared])):
            assert first is second == shared

"""A call reads its input after the pending calls that write to it, and tells different calls apart."""

import functools
import threading
import time
import types

import numpy as np
import pytest

import collrt
from collrt import functional as F
from collrt import jagged
from collrt._api.operation import start

READERS = [
    lambda x: F.all_reduce(x, "max"),
    lambda x: F.all_reduce(x, np.maximum),
    lambda x: F.all_reduce([x], "max")[0],
    lambda x: F.all_reduce(memoryview(x), "max"),
    lambda x: F.all_reduce_coalesced([x], "max")[0],
    lambda x: F.broadcast(x, 0),
    lambda x: F.all_gather(x[::-1])[: len(x)],
    lambda x: F.all_gather_coalesced([x, x])[1][: len(x)],
    lambda x: F.all_to_all_single(x)[:2],
    lambda x: F.all_to_all_single(x, [2] * 3, [2] * 3)[:2],
    lambda x: F.reduce_scatter(x, "max"),
    lambda x: F.scatter(x, 0),
    lambda x: F.permute(x, [1, 2, 0]),
    lambda x: collrt.broadcast_object({"x": x}, 0)["x"],
    lambda x: collrt.all_gather_object(types.SimpleNamespace(x=x[1:]), async_op=True).result()[0][0].x,
    lambda x: collrt.share(x, 0),
    lambda x: jagged.all_gather(jagged.JaggedArray(x, [0, 2, 6])).values,
]


def come_late(rank):
    """Rank 0 makes its next two calls before the others have begun the first."""
    collrt.barrier()
    time.sleep(0.01 * bool(rank))


@pytest.mark.collrt(3)
def test_every_call_reads_what_a_pending_call_writes():
    rank, other = collrt.get_rank(), collrt.new_group(range(3))
    writers = [("sum", None, 1), ("sum", other, 2), (np.add, None, 1)]
    for index, read in enumerate(READERS):
        for op, group, step in writers:
            x = np.full(6 * step, rank + 1.0)[::step]
            come_late(rank)
            collrt.all_reduce(x, op, group, async_op=True)
            assert set(read(x).tolist()) == {6}, (index, op, step)


@pytest.mark.collrt(2)
def test_an_object_may_hold_the_bytearray_under_a_pending_output():
    rank = collrt.get_rank()
    data = bytearray([rank + 1] * 4)
    come_late(rank)
    collrt.all_reduce(np.frombuffer(data, np.uint8), async_op=True)
    assert collrt.broadcast_object([data], 0) == [bytes([3] * 4)]


@pytest.mark.collrt(2)
def test_a_call_does_not_wait_for_writers_of_other_memory():
    rank, matrix = collrt.get_rank(), np.ones((4, 2))
    if rank:
        collrt.recv(np.zeros(1), 0)
    others = [collrt.all_reduce(np.ones(1), async_op=True) for _ in range(300)]
    collrt.all_reduce(matrix[:, 0], async_op=True)
    results = [F.all_reduce(matrix[:, 1]) for _ in others]
    gathered = collrt.all_gather_object(matrix[:, 1], async_op=True)
    if not rank:
        collrt.send(np.zeros(1), 1)
    assert (results[-1] == 2).all() and (gathered.result()[0][1] == 1).all() and (matrix[:, 0] == 2).all()


def applying(function):
    return lambda a, b: function(a, b)


def weighted(a, b, weight):
    return a + weight * b


@pytest.mark.collrt(2)
def test_different_functions_of_one_name_are_a_mismatch():
    pairs = [
        (lambda a, b: a + b, lambda a, b: a * b),
        (lambda a, b: a + 2 * b, lambda a, b: a + 3 * b),
        (lambda a, b: np.minimum(a, b), lambda a, b: np.maximum(a, b)),
        (lambda a, b, k=2: a + k * b, lambda a, b, k=3: a + k * b),
        (applying(np.add), applying(np.multiply)),
        (functools.partial(weighted, weight=1), functools.partial(weighted, weight=2)),
    ]
    rank = collrt.get_rank()
    for pair in pairs:
        with pytest.raises(collrt.MismatchError):
            collrt.all_reduce(np.ones(4), pair[rank], collrt.new_group([0, 1]))
    same = [lambda a, b: a + b + ("x" in {"y", "z"}), lambda c, d: c + d + ("x" in {"z", "y"})]
    assert F.all_reduce(np.ones(4), same[rank]).tolist() == [2] * 4


class Table:
    """As a data frame, it makes floats of all columns unless it is asked for objects."""

    columns = ("id", "score")

    def __init__(self, number):
        self.rows = [[number, 0.5]]

    def __array__(self, dtype=None, copy=None):
        return np.array(self.rows, dtype)


@pytest.mark.collrt(2)
def test_integers_beside_floats_are_never_rounded():
    for table in (
        Table(2**53 + 1),
        Table(-(2**60) - 1).rows,
        [np.array([2**63 + 1], np.uint64), np.array([-1])],
    ):
        with pytest.raises(TypeError, match="would round"):
            collrt.share(table)
    assert collrt.share(Table(2**60)).tolist() == [[2**60, 0.5]]
    assert collrt.share([1e300, np.inf, 3]).tolist() == [1e300, np.inf, 3]


@pytest.mark.collrt(1)
def test_calls_that_expect_a_result_are_pointed_to_functional():
    x = np.ones(2)
    for call, argument in [
        (collrt.all_reduce, 3.0),
        (collrt.all_reduce, np.float32(3)),
        (collrt.broadcast, [1]),
        (collrt.all_gather, x),
        (collrt.reduce_scatter, x),
        (collrt.all_to_all_single, x),
    ]:
        with pytest.raises((TypeError, ValueError), match=r"collrt\.functional"):
            call(argument)


@pytest.mark.collrt(1)
def test_a_call_that_waited_behind_an_operation_may_end_at_once():
    release, group = threading.Event(), collrt.init()
    start(collrt._native.Operation("held", 0, ()), group, lambda: [release.wait()])
    work = collrt.all_reduce(np.ones(1), async_op=True)
    future = work.get_future()
    release.set()
    assert work.wait() and future.result()[0] == 1
    collrt.wait_all()
    assert collrt.outstanding() == 0

"""The handle of an async call. Rank 1 holds back until rank 0 lets it go, so "pending" is no race."""

import asyncio
import concurrent.futures
import datetime
import gc
import queue
import sys
import threading
import time
import weakref

import numpy as np
import pytest

import collrt

pytestmark = pytest.mark.collrt(2, timeout=30)


def hold_back():
    if collrt.get_rank() == 1:
        collrt.recv(np.empty(0), 0, tag=99)
    return collrt.get_rank() == 0


def let_go():
    collrt.send(np.empty(0), 1, tag=99)


def start(length=3):
    return collrt.all_reduce(np.full(length, collrt.get_rank() + 1), async_op=True)


def test_a_wait_that_times_out_leaves_the_call_pending():
    early, work = hold_back(), start()
    if early:
        for timeout in (0, 0.01, datetime.timedelta(milliseconds=1)):
            with pytest.raises(TimeoutError, match="all_reduce") as caught:
                work.wait(timeout=timeout)
            assert type(caught.value) is TimeoutError
        with pytest.raises(concurrent.futures.TimeoutError):
            work.get_future().result(0.01)
        for timeout, error in [(-1, ValueError), (float("nan"), ValueError), ("1", TypeError)]:
            with pytest.raises(error):
                work.wait(timeout)
        assert not work.is_completed() and work.exception() is None and "pending" in repr(work)
        let_go()
    assert work.wait(float("inf")) is True
    assert work.result()[0].tolist() == [3, 3, 3]


def test_the_result_lists_the_output_arrays():
    rank, (x, y), (whole, other) = collrt.get_rank(), np.ones((2, 1)), np.ones((2, 2))
    pieces = [np.ones(1), np.ones(1)]
    for work, outputs in [
        (collrt.barrier(async_op=True), []),
        (collrt.broadcast(x, 0, async_op=True), [x]),
        (collrt.reduce(x, 0, async_op=True), [x]),
        (collrt.all_gather(whole, x, async_op=True), [whole]),
        (collrt.reduce_scatter(x, whole, async_op=True), [x]),
        (collrt.all_to_all_single(other, whole, async_op=True), [other]),
        (collrt.all_to_all(pieces, [x, y], async_op=True), pieces),
        (collrt.gather(x, None if rank else pieces, async_op=True), [] if rank else pieces),
        (collrt.scatter(x, None if rank else pieces, async_op=True), [x]),
        (collrt.all_reduce_coalesced([x, y], async_op=True), [x, y]),
    ]:
        assert list(map(id, work.result())) == list(map(id, outputs)), work
        with pytest.raises(ValueError, match="irecv"):
            work.source_rank()


def test_a_large_call_ends_while_its_rank_never_calls_in():
    array = np.full(1 << 21, collrt.get_rank() + 1)
    work = collrt.all_reduce(array, async_op=True)
    while not (array == 3).all():
        time.sleep(0.005)
    work.wait()


def test_a_dropped_handle_keeps_its_array_until_the_end_and_no_longer():
    early, array = hold_back(), np.full(1 << 19, collrt.get_rank() + 1)
    alive = weakref.ref(array)
    collrt.all_reduce(array, async_op=True)
    if early:
        del array
        gc.collect()
        assert alive() is not None and collrt.outstanding() == 1
        let_go()
    collrt.wait_all()
    assert alive() is None if early else (array == 3).all()
    assert collrt.outstanding() == 0


def test_thousands_are_in_flight_and_waited_for_backwards():
    early = hold_back()
    works = [collrt.all_reduce(np.array([index]), async_op=True) for index in range(3000)]
    if early:
        assert collrt.outstanding() == 3000
        let_go()
    assert [work.result()[0][0] for work in reversed(works)] == list(range(5998, -1, -2))


def test_several_threads_wait_for_one_call():
    early, work = hold_back(), start(1 << 19)
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        waits = [pool.submit(work.wait) for _ in range(3)]
        if early:
            assert not concurrent.futures.wait(waits, 0.02).done
            let_go()
        assert [wait.result() for wait in waits] == [True] * 3
    assert (work.result()[0] == 3).all()


def test_a_future_settles_by_itself_and_its_callback_may_make_a_call():
    early, future, results = hold_back(), start().get_future(), queue.Queue()
    assert isinstance(future, concurrent.futures.Future) and not future.cancel()
    future.add_done_callback(lambda done: results.put([*done.result(), *start(1).get_future().result()]))
    if early:
        assert not future.done()
        let_go()
    assert [array.tolist() for array in results.get(timeout=20)] == [[3, 3, 3], [3]]
    futures = [start(length).get_future() for length in range(20)]
    lengths = [len(done.result()[0]) for done in concurrent.futures.as_completed(futures, 20)]
    assert sorted(lengths) == list(range(20))


@pytest.mark.collrt(2, runner="simulate")
def test_a_callback_belongs_to_its_simulated_rank():
    early, ranks = hold_back(), queue.Queue()
    start().get_future().add_done_callback(lambda _: ranks.put(collrt.get_rank()))
    if early:
        let_go()
    assert ranks.get(timeout=20) == collrt.get_rank()


def test_futures_still_settle_after_a_callback_has_tried_to_exit():
    early, futures = hold_back(), [start().get_future() for _ in range(2)]
    if early:
        futures[0].add_done_callback(lambda _: sys.exit())
        let_go()
    assert not concurrent.futures.wait(futures, 20).not_done


async def test_awaiting_leaves_the_event_loop_free_and_survives_cancellation():
    early, works = hold_back(), [start(1), start(2)]
    if early:
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(works[0], 0.01)
        asyncio.get_running_loop().call_later(0.01, let_go)
    results = await asyncio.gather(*works)
    assert [arrays[0].tolist() for arrays in results] == [[3], [3, 3]]


async def test_a_failure_reaches_every_way_to_wait():
    early = hold_back()
    work = start(1 + collrt.get_rank())
    future = work.get_future()
    if early:
        queued = start()
        let_go()
        with pytest.raises(collrt.MismatchError):
            queued.wait()
    with pytest.raises(collrt.MismatchError):
        await work
    for finish in (work.wait, work.result, future.result):
        with pytest.raises(collrt.MismatchError, match="call 1"):
            finish()
    assert work.is_completed() and isinstance(work.exception(), collrt.MismatchError)


def test_wait_all_raises_the_failure_of_a_dropped_handle_once():
    start(1 + collrt.get_rank())
    with pytest.raises(collrt.MismatchError):
        collrt.wait_all()
    collrt.wait_all()


def test_shutdown_warns_of_a_failure_that_nobody_saw():
    start(1 + collrt.get_rank())
    with pytest.warns(RuntimeWarning, match="nobody waited"):
        collrt.shutdown()


def test_a_blocking_call_releases_the_interpreter():
    if hold_back():
        threading.Timer(0.02, let_go).start()
    array = np.array([collrt.get_rank() + 1])
    collrt.all_reduce(array)
    assert array[0] == 3


def test_a_pending_call_is_immune_to_changes_of_its_arguments():
    """Lists may be reused and an array reshaped; only the elements are the call's until it ends."""
    early, rank = hold_back(), collrt.get_rank()
    memory, splits = np.zeros((4, 6), np.int64), [2, 2]
    output = memory[:, ::2]
    source = np.arange(12).reshape(4, 3) + 100 * rank
    work = collrt.all_to_all_single(output, source.copy(), splits, splits, async_op=True)
    splits.clear()
    output.__setattr__("shape", (2, 2, 3, 1))
    clutter = [np.empty((7, 9)) for _ in range(10)]  # takes over the freed shape
    if early:
        let_go()
    work.wait()
    rows = np.arange(6 * rank, 6 * rank + 6).reshape(2, 3)
    np.testing.assert_array_equal(memory[:, ::2], np.concatenate([rows, rows + 100]))
    assert not memory[:, 1::2].any() and clutter

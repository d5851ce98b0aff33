"""Ctrl-C ends any wait and leaves memory safe; a harmless signal changes nothing."""

import gc
import os
import signal
import time

import numpy as np
import pytest
from faults.waits import BLOCKING, LARGE, WAITS, pending, small

import collrt


def interrupt(job, rank):
    """Nothing else can end the rank's wait: its peers never come, and its time-out is an hour away."""
    assert job.all_running()
    job.signal(rank, signal.SIGINT)
    job.error(rank, KeyboardInterrupt)


def test_ctrl_c_in_init(fork_job):
    job = fork_job(None, ranks=[0, 1])
    job.await_joined(0)
    job.await_joined(1)
    interrupt(job, 1)
    assert job.error(0, collrt.PeerLostError) == "init needs rank 1, which died or gave up"
    assert not os.path.exists(job.segment_path)


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_in_every_wait(fork_job, wait):
    def program(job):
        job.mark()
        signal.pause() if job.rank else WAITS[wait](collrt.init(), 1)

    job = fork_job(program, 2)
    job.await_sleep(range(2))
    interrupt(job, 0)


def test_ctrl_c_in_shutdown(fork_job):
    def program(job):
        if job.rank:
            return signal.pause()
        pending(None)
        job.mark()
        try:
            collrt.shutdown()
        finally:
            assert not collrt.is_initialized()

    job = fork_job(program, 2)
    job.await_sleep([0])
    interrupt(job, 0)


def test_an_interrupted_program_exits_by_sigint_despite_pending_work(launch):
    result = launch(
        "-n 2",
        """
        import threading
        collrt.init()
        if rank == 0:
            time.sleep(60)
        work = collrt.all_reduce(np.ones(3), async_op=True)
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
        work.wait()
        """,
    )
    assert result.returncode == 130 and "KeyboardInterrupt" in result.stderr


def test_an_interrupted_wait_leaves_the_call_pending(fork_job):
    def program(job):
        array = np.arange(LARGE) * (job.rank + 1)
        if job.rank:
            job.await_marks([0], 2)
        work = collrt.all_reduce(array, async_op=True)
        if job.rank == 0:
            with pytest.raises(KeyboardInterrupt):
                job.mark()
                work.wait()
            job.mark(2)
        work.wait()
        assert np.array_equal(array, np.arange(LARGE) * 6)

    job = fork_job(program)
    job.await_sleep([0])
    job.signal(0, signal.SIGINT)
    job.values()


def test_an_interrupted_call_ends_the_group_on_every_rank(fork_job):
    def program(job):
        if job.rank == 0:
            with pytest.raises(KeyboardInterrupt):
                job.mark()
                BLOCKING["barrier"](None, 2)
            job.mark(2)
        job.await_marks([0], 2)
        collrt.barrier()
        collrt.barrier()

    job = fork_job(program)
    job.await_sleep([0])
    job.signal(0, signal.SIGINT)
    message = "rank 0 was interrupted in call 1, barrier, and gave it up"
    assert job.error(0, collrt.CollectiveError) == message
    assert [job.error(rank, collrt.PeerLostError) for rank in (1, 2)] == [message] * 2


RENDEZVOUS_CALLS = {
    "all_reduce": lambda array, rank: collrt.all_reduce(array),
    "broadcast": lambda array, rank: collrt.broadcast(array, 0),
    "all_to_all_single": lambda array, rank: collrt.all_to_all_single(array, array.copy() if rank else array),
    "send": lambda array, rank: collrt.recv(array, 0) if rank else collrt.send(array, 1),
}


@pytest.mark.parametrize("make", [np.empty, collrt.empty], ids=["ordinary", "shared"])
@pytest.mark.parametrize("call", RENDEZVOUS_CALLS)
def test_a_peer_never_uses_the_array_of_an_interrupted_call(fork_job, call, make):
    """The owner drops the array, and fills new ones that would take its place. Only then the peer comes."""

    def program(job):
        array = make(2 * LARGE, np.float32)
        array[:] = 1
        if job.rank:
            job.await_marks([0], 2)
            return RENDEZVOUS_CALLS[call](array, 1)
        try:
            job.mark()
            RENDEZVOUS_CALLS[call](array, 0)
        except KeyboardInterrupt:
            del array
        gc.collect()
        successors = [make(2 * LARGE, np.float32) for _ in range(2)]
        for successor in successors:
            successor[:] = 7
        job.mark(2)
        job.await_test()
        return all((successor == 7).all() for successor in successors)

    job = fork_job(program, 2)
    job.await_sleep([0])
    job.signal(0, signal.SIGINT)
    assert "rank 0 was interrupted" in job.error(1, collrt.PeerLostError)
    job.mark()
    assert job.value(0) is True


@pytest.mark.parametrize("call", ["all_reduce", "broadcast", "send"])
def test_a_peer_that_was_paused_inside_a_shared_array_harms_nothing(fork_job, call):
    """The peer resumes in the middle of its work, after the owner has given up and moved on."""

    def program(job):
        array = collrt.empty(4 * LARGE, np.float32)
        try:
            while True:
                array[:] = 0 if job.rank else 1
                RENDEZVOUS_CALLS[call](array, job.rank)
                assert array[0] == array[-1] == array[2 * LARGE] == 1
                job.mark()
        except KeyboardInterrupt:
            array[:] = -1
            del array
        gc.collect()
        successor = collrt.empty(4 * LARGE, np.float32)
        successor[:] = 7
        job.mark(2)
        job.await_test()
        return bool((successor == 7).all())

    job = fork_job(program, 2)
    job.await_marks(range(2))
    job.stop(1)
    job.await_sleep([0])
    job.signal(0, signal.SIGINT)
    job.await_marks([0], 2)
    job.signal(1, signal.SIGCONT)
    assert "rank 0 was interrupted" in job.error(1, collrt.PeerLostError)
    job.mark()
    assert job.value(0) is True


def test_a_harmless_timer_changes_nothing(fork_job):
    def program(job):
        ticks = []
        signal.signal(signal.SIGALRM, lambda *_: ticks.append(1))
        signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
        time.sleep(0.02 * job.rank)
        collrt.init()
        for make in (np.empty, collrt.empty):
            for count in (3, 20_000, LARGE):
                time.sleep(0.005 * job.rank)
                array, pattern = make(count, np.int32), np.arange(count)
                array[:] = pattern * (job.rank + 1)
                collrt.all_reduce(array)
                collrt.all_reduce(array, async_op=True).wait()
                work = collrt.isend(array.copy(), (job.rank + 1) % 3)
                collrt.recv(array)
                work.get_future().result()
                assert np.array_equal(array, pattern * 18)
        collrt.shutdown()
        signal.setitimer(signal.ITIMER_REAL, 0)
        return len(ticks)

    assert min(fork_job(program, join=False).values()) > 10


def test_a_harmless_timer_does_not_put_off_a_time_out(fork_job):
    def program(job):
        if job.rank:
            return job.await_test()
        collrt.init(timeout=0.1)
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
        collrt.all_reduce(small())

    assert "timed out after 0.1 s" in fork_job(program, 2).error(0, collrt.CollectiveTimeoutError)


def leave_after_an_interrupted_close():
    groups = [collrt.new_group([0, 1]) for _ in range(2)]

    def interrupt():
        del groups[0]._refuse_calls
        raise KeyboardInterrupt

    groups[0]._world._finish_work = lambda *_: vars(groups[0]._world).pop("_finish_work")
    groups[0]._refuse_calls = interrupt
    with pytest.raises(KeyboardInterrupt):
        groups[0].close()
    collrt.shutdown()
    with pytest.raises(ValueError, match="closed"):
        collrt.barrier(groups[0])
    return collrt.is_initialized()


def test_shutdown_closes_a_group_whose_own_close_was_interrupted():
    assert collrt.spawn(leave_after_an_interrupted_close, 2) == [False, False]

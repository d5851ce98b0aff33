"""Ranks that wait for each other are told so, and ranks that may yet go on are left alone."""

import inspect
import signal
import threading
import time

import numpy as np
import pytest
from faults.waits import LARGE, small

import collrt

OUTLASTS_THE_SEARCH = 4


def test_a_cycle_is_shown_while_another_rank_computes(fork_job):
    def program(job):
        group = collrt.new_group([0, 2])
        if job.rank == 3:
            return job.await_test()
        with pytest.raises(collrt.CollectiveTimeoutError) as raised:
            if job.rank == 0:
                collrt.send(np.ones(LARGE), 1, tag=9)
            elif job.rank == 1:
                line = inspect.currentframe().f_lineno + 1
                collrt.recv(small(), 2, tag=1)
            else:
                collrt.barrier(group)
        return (str(raised.value), line) if job.rank == 1 else job.await_test()

    text, line = fork_job(program, 4).value(1)
    lines = text.splitlines()
    assert lines[0].startswith("deadlock: ")
    assert lines[1].startswith(f"  rank 0 waits for rank 1 in send float64 ({LARGE},) dst=1 tag=9 at ")
    assert lines[2].startswith("  rank 1 waits for rank 2 in recv float32 (6,) src=2 tag=1 at ")
    assert lines[2].endswith(f"test_deadlocks.py:{line}")
    assert lines[3].startswith("  rank 2 waits for rank 0 in barrier at ")
    assert lines[4:] == [f"  unreceived: from rank 0 with tag=9, {LARGE} x float64"]


@pytest.mark.slow
def test_ranks_that_all_wait_for_anyone(fork_job):
    def program(job):
        collrt.irecv_object(tag=5).get_future()
        if job.rank:
            collrt.wait_any([collrt.irecv_object(), collrt.irecv_object(0)]).wait()
        collrt.probe()

    job = fork_job(program)
    for rank in range(3):
        assert job.error(rank, collrt.CollectiveTimeoutError).count(" waits for any rank in ") == 3


@pytest.mark.slow
def test_ranks_that_left_are_named_when_a_stuck_rank_waits_for_anyone(fork_job):
    def program(job):
        if job.rank in (2, 3):
            collrt.recv(small(), None if job.rank == 2 else 2)

    job = fork_job(program, 5)
    texts = [str(job.outcome(rank).error) for rank in (2, 3)]
    deadlocks = [text for text in texts if text.startswith("deadlock: ")]  # the later one may lose its peer
    assert deadlocks and all(text.endswith("\n  already gone: ranks 0, 1, 4") for text in deadlocks), texts


@pytest.mark.slow
def test_only_the_wait_that_would_time_out_first_fails(fork_job):
    def program(job):
        group = collrt.new_group([0, 1], timeout=100)
        if job.rank == 0:
            with pytest.raises(collrt.CollectiveTimeoutError, match="deadlock"):
                collrt.recv(small(), 1, group)
        collrt.barrier()

    fork_job(program, 2).values()


def _release():
    collrt.send_object("go", 1)


def _by_a_thread():
    threading.Timer(OUTLASTS_THE_SEARCH, _release).start()


def _by_a_timer():
    signal.signal(signal.SIGALRM, lambda *_: _release())
    signal.setitimer(signal.ITIMER_REAL, OUTLASTS_THE_SEARCH)


def _after_a_wait_with_a_deadline():
    assert collrt.probe(1, timeout=OUTLASTS_THE_SEARCH) is None
    _release()


@pytest.mark.slow
@pytest.mark.parametrize("arrange", [_by_a_thread, _by_a_timer, _after_a_wait_with_a_deadline])
def test_a_rank_that_can_still_act_is_not_stuck(fork_job, arrange):
    def program(job):
        if job.rank:
            return collrt.send_object(collrt.recv_object(0), 0)
        arrange()
        return collrt.recv_object(1)

    assert fork_job(program, 2).value(0) == "go"


@pytest.mark.slow
def test_a_wait_that_a_third_rank_can_end_is_no_deadlock(fork_job):
    def program(job):
        if job.rank == 2:
            time.sleep(OUTLASTS_THE_SEARCH)
            return _release()
        return collrt.send_object(collrt.recv_object(), 0) if job.rank else collrt.recv_object(1)

    assert fork_job(program).value(0) == "go"

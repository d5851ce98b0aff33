"""A paused rank is not dead, and a time-out says who is missing."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from faults.forked_job import NEVER
from faults.waits import ASYNC, BLOCKING, LARGE, small

import collrt

SUM = "all_reduce float32 (6,) sum"


@pytest.mark.parametrize("make", [np.zeros, collrt.zeros], ids=["ordinary", "shared"])
def test_ranks_that_are_paused_again_and_again_stay_right(fork_job, make):
    def program(job):
        arrays = [make(count, np.int32) for count in (7, 50_000, LARGE)]
        done = np.zeros(1, bool)
        while not done[0]:
            for array in arrays:
                pattern = np.arange(array.size, dtype=np.int32)
                array[:] = pattern * (job.rank + 1)
                collrt.all_reduce(array, async_op=job.rank == 1)
                collrt.broadcast(array, 2)
                assert np.array_equal(array, pattern * 6)
            job.mark()
            done[0] = job.test_reached()
            collrt.all_reduce(done)

    job = fork_job(program)
    job.await_marks(range(3))
    for turn, pause in enumerate([0.3, *[0.004] * 12]):  # the first outlasts several checks for dead ranks
        job.stop(turn % 3)
        time.sleep(pause)
        job.signal(turn % 3, signal.SIGCONT)
        time.sleep(0.003)
    job.mark()
    job.values()


def test_a_rank_paused_in_init_resumes(fork_job):
    job = fork_job(lambda job: collrt.all_gather_object(job.rank), ranks=[0])
    job.await_joined(0)
    job.stop(0)
    job.start(1)
    job.await_joined(1)
    time.sleep(0.15)
    job.start(2)
    job.signal(0, signal.SIGCONT)
    assert job.values() == [[0, 1, 2]] * 3


@pytest.mark.slow
def test_time_that_a_whole_job_spends_suspended_causes_no_time_out(fork_job):
    def program(job):
        job.mark()
        if job.rank == 2:
            job.await_test()
        collrt.barrier()

    job = fork_job(program, timeout=2.5)
    job.await_sleep(range(3))
    for rank in range(3):
        job.stop(rank)
    time.sleep(3)
    for rank in range(3):
        job.signal(rank, signal.SIGCONT)
    time.sleep(0.2)
    job.mark()
    job.values()


def test_a_time_out_groups_the_ranks_and_names_the_odd_one(fork_job):
    def program(job):
        collrt.barrier()
        if job.rank in (0, 3):
            job.await_test(2 if job.rank else 1)
        collrt.init(timeout=NEVER if job.rank else 0.3)
        job.mark()
        collrt.all_reduce(small())

    job = fork_job(program, 5)
    job.await_sleep([1, 2, 4])
    job.mark()
    states = [
        "  rank 3: absent; last: call 1, barrier  <- the odd one",
        f"  ranks 0-2, 4: call 2, {SUM}",
    ]
    for rank in (0, 1, 2, 4):
        when = "on rank 0" if rank else "after 0.3 s"
        assert job.error(rank, collrt.CollectiveTimeoutError).splitlines() == [
            f"call 2, {SUM}, timed out {when} waiting for rank 3",
            *states,
        ]
    job.mark(2)
    assert "timed out on rank 0 waiting for rank" in job.error(3, collrt.CollectiveTimeoutError)


def test_a_time_out_names_a_rank_that_stopped_in_mid_call(fork_job):
    def program(job):
        collrt.init(timeout=NEVER if job.rank else 0.3)
        if job.rank != 1:
            job.await_test(1 if job.rank else 2)
        job.mark()
        collrt.all_reduce(np.zeros(LARGE, np.float32))

    job = fork_job(program)
    job.await_sleep([1])
    job.stop(1)
    job.mark()
    job.await_sleep([2])
    job.mark(2)
    for rank in (0, 2):
        headline, odd, _ = job.error(rank, collrt.CollectiveTimeoutError).splitlines()
        assert headline.endswith("waiting for rank 1")
        assert odd == f"  rank 1: stopped; last: call 1, all_reduce float32 ({LARGE},) sum  <- the odd one"


def test_ranks_that_wait_in_different_groups(fork_job):
    def program(job):
        pair = collrt.new_group([1, 2], timeout=NEVER)
        if job.rank == 0:
            job.await_test()
            collrt.init(timeout=0.3)
        job.mark()
        collrt.barrier(pair if job.rank == 2 else None)

    job = fork_job(program)
    job.await_sleep([1, 2])
    job.mark()
    assert "  rank 2: absent; last: call 1 of a subgroup, barrier  <- the odd one" in job.error(
        0, collrt.CollectiveTimeoutError
    )


def test_every_kind_of_wait_times_out(fork_job):
    waits = BLOCKING | ASYNC

    def program(job):
        if job.rank == 1:
            return job.await_test()
        groups = {name: collrt.new_group([0, 1], timeout=0.2) for name in waits}
        with ThreadPoolExecutor(len(waits)) as pool:
            runs = {name: pool.submit(waits[name], groups[name], 1) for name in waits}
        return {name: run.exception() for name, run in runs.items()}

    for name, error in fork_job(program, 2).value(0).items():
        assert type(error) is collrt.CollectiveTimeoutError and isinstance(error, TimeoutError), (name, error)
        awaited = "any rank" if name == "recv from any" else "rank 1"
        assert str(error).splitlines()[0].endswith(f"timed out after 0.2 s waiting for {awaited}"), name


def test_a_time_out_in_init_names_the_absent_on_every_rank(fork_job):
    def program(job):
        collrt.init(timeout=20 if job.rank else 0.1)

    job = fork_job(program, 6, join=False, ranks=[4])
    job.await_joined(4)
    job.start(0)
    absent = "waiting for ranks 1-3, 5"
    assert job.error(0, collrt.CollectiveTimeoutError) == f"init timed out after 0.1 s {absent}"
    assert job.error(4, collrt.CollectiveTimeoutError) == f"init timed out on rank 0 {absent}"

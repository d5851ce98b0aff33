"""Waiting costs next to nothing, and ranks that outnumber the cores need no flag."""

import os
import resource
import time

import numpy as np
import pytest
from faults.forked_job import eventually
from faults.waits import WAITS, small

import collrt

CALLS = 1000


def test_ranks_that_wait_long_use_under_two_percent_of_a_core(fork_job):
    waits = ["barrier", "all_reduce large", "recv", "recv from any", "wait", "sleeping on a future", "await"]
    last = len(waits)

    def program(job):
        if job.rank == last:
            return job.await_test()
        group = collrt.new_group([job.rank, last])
        job.mark()
        WAITS[waits[job.rank]](group, last)

    def cpu_seconds(pid):
        return time.clock_gettime(~pid << 3 | 2)  # as clock_getcpuclockid(3) builds it

    job, joining = fork_job(program, last + 1), fork_job(None, ranks=[0])
    job.await_sleep(range(last))
    joining.await_joined(0)
    time.sleep(0.5)
    pids = dict(zip([*waits, "init"], [*list(job.pids.values())[:last], joining.pids[0]], strict=True))
    start, before = time.monotonic(), {wait: cpu_seconds(pid) for wait, pid in pids.items()}
    time.sleep(1)
    shares = {
        wait: (cpu_seconds(pid) - before[wait]) / (time.monotonic() - start) for wait, pid in pids.items()
    }
    assert 0 < min(shares.values()) <= max(shares.values()) < 0.02, shares


def count_calls(job):
    """Returns this rank's CPU seconds per call."""
    collrt.barrier()
    before = resource.getrusage(resource.RUSAGE_SELF)
    job.mark()
    for _ in range(CALLS):
        collrt.all_reduce(array := small() + job.rank)
    job.mark(2)
    after = resource.getrusage(resource.RUSAGE_SELF)
    assert np.array_equal(array, job.size * small() + sum(range(job.size)))
    return (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) / CALLS


def pinned(cpus, program):
    def run(job):
        os.sched_setaffinity(0, cpus)
        return program(job)

    return run


def join_and_count(job):
    collrt.init()
    return count_calls(job)


def some_cpus(count):
    return sorted(os.sched_getaffinity(0))[:count]


# A time slice is 0.75 ms or more. CPU time shows one that is spun away, whatever else the machine is doing.
FAR_BELOW_A_SLICE = 0.25e-3


@pytest.mark.parametrize(("size", "cpus", "jobs"), [(8, 2, 1), (8, 1, 1), (2, 1, 1), (8, 2, 2), (2, 2, 3)])
def test_crowded_ranks_do_not_spin_their_time_slices_away(fork_job, size, cpus, jobs):
    running = [fork_job(pinned(some_cpus(cpus), join_and_count), size, join=False) for _ in range(jobs)]
    assert max(max(job.values()) for job in running) < FAR_BELOW_A_SLICE


def test_ranks_that_are_moved_to_one_core_after_init(fork_job):
    assert max(fork_job(pinned(some_cpus(1), count_calls), 2).values()) < FAR_BELOW_A_SLICE


@pytest.mark.parametrize("size", [2, 8])
def test_a_busy_stranger_does_not_get_a_time_slice_per_call(fork_job, size):
    def stranger(_):
        """Returns the CPU seconds that it got while the ranks made their calls."""
        eventually(job.all_reached)
        start = resource.getrusage(resource.RUSAGE_SELF)
        while not job.all_reached(2):
            pass
        end = resource.getrusage(resource.RUSAGE_SELF)
        return end.ru_utime + end.ru_stime - start.ru_utime - start.ru_stime

    job = fork_job(pinned(some_cpus(1), join_and_count), size, join=False, ranks=[])
    busy = fork_job(pinned(some_cpus(1), stranger), 1, join=False)
    for rank in range(size):
        job.start(rank)
    job.values()
    assert busy.value(0) / CALLS < FAR_BELOW_A_SLICE

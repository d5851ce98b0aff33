"""A waiting rank sleeps, and ranks that outnumber the cores need no flag.

native/tests/test_backoff.c counts spins and yields; examples/benchmarks/waiting.py measures CPU time.
"""

import os
import re
import time
from pathlib import Path

import numpy as np
import pytest
from faults.forked_job import eventually
from faults.waits import WAITS, small

import collrt

CALLS = 200


def sample(pid):
    """Whether all of the process's threads are asleep, and how often they have gone to sleep."""
    text = "".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/status"))
    sleeps = sum(map(int, re.findall(r"(?m)^voluntary_ctxt_switches:\s+(\d+)", text)))
    return set(re.findall(r"(?m)^State:\s+(\w)", text)) == {"S"}, sleeps


def test_ranks_that_wait_long_sleep_without_waking(fork_job):
    waits = ["barrier", "all_reduce large", "recv", "recv from any", "wait", "sleeping on a future", "await"]
    last = len(waits)

    def program(job):
        if job.rank == last:
            return job.await_test()
        group = collrt.new_group([job.rank, last])
        job.mark()
        WAITS[waits[job.rank]](group, last)

    def slept_through(pid):
        before = sample(pid)
        time.sleep(0.025)
        return before[0] and sample(pid) == before

    job, joining = fork_job(program, last + 1), fork_job(None, ranks=[0])
    job.await_sleep(range(last))
    joining.await_joined(0)
    pids = dict(zip([*waits, "init"], [*list(job.pids.values())[:last], joining.pids[0]], strict=True))
    for wait, pid in pids.items():  # a wait begins with a few short sleeps
        eventually(lambda pid=pid: slept_through(pid), f"an unbroken sleep in {wait}")
    assert job.all_running() and joining.all_running()


def make_calls(job):
    collrt.init()
    for step in range(CALLS):
        collrt.all_reduce(array := small() + job.rank + step)
        assert np.array_equal(array, job.size * (small() + step) + sum(range(job.size)))


def pinned(count, program):
    def run(job):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
        return program(job)

    return run


@pytest.mark.parametrize(("size", "cpus", "jobs"), [(8, 2, 1), (8, 1, 1), (2, 1, 1), (8, 2, 2), (2, 2, 3)])
def test_ranks_that_outnumber_their_cpus(fork_job, size, cpus, jobs):
    for job in [fork_job(pinned(cpus, make_calls), size, join=False) for _ in range(jobs)]:
        job.values()


def test_ranks_that_are_moved_to_one_cpu_after_init(fork_job):
    fork_job(pinned(1, make_calls), 2).values()


@pytest.mark.parametrize("size", [2, 8])
def test_ranks_that_share_their_cpu_with_a_busy_process(fork_job, size):
    def spin(job):
        job.mark()
        while True:
            pass

    fork_job(pinned(1, spin), 1, join=False).await_marks([0])
    fork_job(pinned(1, make_calls), size, join=False).values()

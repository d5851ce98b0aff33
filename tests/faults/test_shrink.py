"""Survivors agree on a new group, and the kernel tells them of a death."""

import os
import random
import signal
import threading
import time

import numpy as np
import pytest
from faults.confinement import deny_futex_waitv
from faults.forked_job import eventually
from faults.open_files import open_files

import collrt


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def world_ranks_in(group):
    array = np.array([1 << collrt.get_rank()])
    collrt.all_reduce(array, group=group)
    return [rank for rank in range(32) if array[0] >> rank & 1]


def test_survivors_keep_their_order_and_world_ranks(fork_job):
    def program(job):
        group = collrt.new_group([4, 0, 3, 1, 2], sort_ranks=False)
        seen = []
        for victim in (0, 4):
            collrt.barrier(group)
            if job.rank == victim:
                die()
            with pytest.raises(collrt.PeerLostError, match=f"rank {victim}, which died"):
                collrt.barrier(group)
            group = collrt.shrink(group)
            seen.append((group.ranks, group.rank, world_ranks_in(group)))
        return seen, world_ranks_in(collrt.shrink()), world_ranks_in(collrt.shrink())

    job = fork_job(program, 5)
    for place, rank in enumerate((3, 1, 2)):
        seen = [((4, 3, 1, 2), place + 1, [1, 2, 3, 4]), ((3, 1, 2), place, [1, 2, 3])]
        assert job.value(rank) == (seen, [1, 2, 3], [1, 2, 3])


def test_a_member_that_waits_for_a_live_peer_is_brought_into_the_shrink(fork_job):
    def program(job):
        if job.rank == 2:
            job.await_test()
        if job.rank == 1:
            job.mark()
            with pytest.raises(collrt.PeerLostError, match="shrink needs rank 2, which died"):
                collrt.recv(np.zeros(1), 0)
        job.mark()
        return world_ranks_in(collrt.shrink())

    job = fork_job(program)
    job.await_sleep([0, 1])
    job.signal(2, signal.SIGKILL)
    assert [job.value(0), job.value(1)] == [[0, 1]] * 2


def test_a_member_that_is_killed_while_it_waits_in_shrink_is_left_out(fork_job):
    def program(job):
        job.mark()
        if job.rank == 0:
            job.await_test()
            with pytest.raises(collrt.PeerLostError):
                collrt.barrier()
        return world_ranks_in(collrt.shrink())

    job = fork_job(program, 4)
    job.await_sleep(range(4))
    job.signal(2, signal.SIGKILL)
    job.returncode(2)
    job.mark()
    assert [job.value(rank) for rank in (0, 1, 3)] == [[0, 1, 3]] * 3


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 40))])
def test_all_agree_whenever_ranks_are_killed(fork_job, seed):
    dice = random.Random(seed)
    delays = {rank: dice.uniform(0, 0.02) for rank in dice.sample(range(7), 4)}
    survivors = tuple(rank for rank in range(7) if rank not in delays)

    def program(job):
        group, history = collrt.init(), []
        if job.rank in delays:
            threading.Timer(delays[job.rank], die).start()
        while group.ranks != survivors:
            group = collrt.shrink(group)
            history.append(group.ranks)
        return history, world_ranks_in(group)

    job = fork_job(program, 7)
    first, *others = [job.value(rank) for rank in survivors]
    assert others == [first] * 2 and first[1] == list(survivors)


def test_a_shrink_that_timed_out_can_be_taken_up_again(fork_job):
    def program(job):
        group = collrt.new_group([0, 1], timeout=0.05 if job.rank == 0 else None)
        if job.rank == 0:
            with pytest.raises(collrt.CollectiveTimeoutError, match=r"after 0\.05 s waiting for rank 1"):
                collrt.shrink(group)
            job.mark()
        job.await_marks([0])
        if job.rank == 0:
            job.await_marks([1])
        smaller = collrt.shrink(group)
        job.mark()
        return smaller.ranks

    assert fork_job(program, 2).values() == [(0, 1)] * 2


def test_shrink_refuses_a_closed_group_and_an_outsider_and_works_on_a_fake_one():
    def program():
        (closed := collrt.new_group([0, 1])).close()
        with pytest.raises(ValueError, match="closed"):
            collrt.shrink(closed)
        with pytest.raises(ValueError, match="not a member"):
            collrt.shrink(collrt.new_group([1 - collrt.get_rank()]))
        collrt.shutdown()
        collrt.init("fake", rank=2, world_size=3)
        return collrt.shrink().ranks

    assert collrt.simulate(program, 2) == [(0, 1, 2)] * 2


def test_the_launcher_lets_survivors_finish(launch):
    result = launch(
        "-n 3 --tolerate 1",
        """
        collrt.init()
        if rank == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        try:
            collrt.barrier()
        except collrt.PeerLostError:
            print(collrt.all_gather_object(rank, collrt.shrink()))
        """,
    )
    assert (result.returncode, result.stdout) == (0, "[1, 2]\n" * 2), result.stderr


def recorded_states(pid):
    for path in open_files("collrt-job", pid):
        with open(path, "rb") as arena:
            return [record[1] for record in collrt._system.inspect_job(arena.fileno())]


@pytest.mark.parametrize("old_kernel", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_death_is_recorded_although_nobody_waits_and_the_neighbours_are_stopped(fork_job, old_kernel):
    def program(job):
        if old_kernel:
            deny_futex_waitv()
        collrt.barrier(collrt.init())
        job.mark()
        job.await_test()

    job = fork_job(program, 4, join=False)
    job.await_marks(range(4))
    job.stop(1)
    job.stop(3)
    job.signal(2, signal.SIGKILL)
    eventually(lambda: recorded_states(job.pids[0]) == ["present", "present", "died", "present"])


@pytest.mark.slow
def test_the_monitor_of_an_idle_rank_never_wakes(fork_job):
    def wake_ups():
        for task in os.listdir("/proc/self/task"):
            with open(f"/proc/self/task/{task}/status") as file:
                status = dict(line.split(":", 1) for line in file)
            if status["Name"].strip() == "collrt-monitor":
                return int(status["voluntary_ctxt_switches"])
        raise AssertionError("no monitor")

    def program(job):
        def quiet():
            before = wake_ups()
            time.sleep(1)
            return wake_ups() == before

        eventually(quiet)
        collrt.barrier()

    if tuple(map(int, os.uname().release.split(".")[:2])) < (5, 16):
        pytest.skip("needs futex_waitv")
    fork_job(program).values()

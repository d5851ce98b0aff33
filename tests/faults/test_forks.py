"""A rank's child cannot act as the rank, harm it, or keep it looking alive."""

import os
import signal
import threading
import time

import numpy as np
import pytest
from faults.forked_job import NEVER, PATIENCE, shared_numbers
from faults.waits import LARGE, pending, small

import collrt


def in_child(function):
    pid = os.fork()
    if pid == 0:
        try:
            function()
            os._exit(0)
        except BaseException as error:
            print(repr(error), flush=True)
        finally:
            os._exit(1)
    return pid


def succeeded(pid):
    return os.waitpid(pid, 0)[1] == 0


def test_a_child_can_use_nothing_of_the_ranks_and_harms_nothing(fork_job):
    def program(job):
        world, group = collrt.init(), collrt.new_group(range(3))
        array = collrt.empty(LARGE, np.int32)
        array[:] = job.rank + 1
        if job.rank:
            job.await_marks([0])
        work = pending(world)

        def child():
            nonlocal array
            assert not collrt.is_initialized()
            with pytest.raises(RuntimeError, match="not a rank"):
                collrt.barrier()
            for call in (lambda: collrt.barrier(world), lambda: collrt.send(small(), 1, group), work.wait):
                with pytest.raises(RuntimeError, match="a forked child cannot use its parent's group"):
                    call()
            assert (array == 1).all()
            array[:] = -5
            del array
            collrt.zeros(LARGE, np.int32)[:] = -6
            world.close()
            group.close()
            collrt.shutdown()

        if job.rank == 0:
            assert succeeded(in_child(child))
            job.mark()
        np.testing.assert_array_equal(work.result()[0], 3 * small())
        collrt.all_reduce(array, group=group)
        assert (array == 6).all()

    fork_job(program).values()


def test_a_child_that_calls_init_is_refused_and_the_rank_goes_on(fork_job):
    def child():
        with pytest.raises(RuntimeError, match="is no rank"):
            collrt.init(timeout=0.5)

    def program(job):
        assert succeeded(in_child(child))
        return collrt.all_gather_object(job.rank)

    assert fork_job(program).values() == [[0, 1, 2]] * 3


def test_a_child_may_join_a_job_of_its_own(fork_job):
    def program(job):
        def child():
            collrt.init(name=f"{job.name} children", rank=2 - job.rank, world_size=3)
            assert collrt.all_gather_object(job.rank) == [2, 1, 0]

        assert succeeded(in_child(child))
        return collrt.all_gather_object(job.rank)

    assert fork_job(program).values() == [[0, 1, 2]] * 3


@pytest.mark.parametrize("moment", ["after init", "during init"])
def test_a_living_child_does_not_hide_its_parents_death(fork_job, moment):
    released = shared_numbers(1)

    def outlive_the_test():
        for _ in range(3 * PATIENCE * 100):
            if not released[0]:
                time.sleep(0.01)

    def fork_and_mark(job):
        if moment == "during init":
            job.await_test()
        in_child(outlive_the_test)
        job.mark()

    def program(job):
        if job.rank == 2:
            if moment == "during init":
                threading.Thread(target=fork_and_mark, args=[job]).start()
            collrt.init()
            if moment == "after init":
                fork_and_mark(job)
            job.mark(2)
            time.sleep(PATIENCE)
        collrt.init(timeout=NEVER)
        job.mark(2)
        collrt.barrier()

    job = fork_job(program, join=False, ranks=[2])
    try:
        job.await_joined(2)
        job.mark()
        if moment == "during init":
            job.await_marks([2])
        job.start(0)
        job.start(1)
        job.await_sleep(range(3), 2)
        job.signal(2, signal.SIGKILL)
        for rank in (0, 1):
            assert "needs rank 2, which died" in job.error(rank, collrt.PeerLostError)
    finally:
        released[0] = 1


def test_children_that_exit_normally_and_programs_that_inherit_the_environment(launch):
    result = launch(
        "-n 2",
        """
        import multiprocessing, subprocess, warnings
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")
        collrt.init()
        work = collrt.irecv(np.zeros(1), 1 - rank)
        future = work.get_future()
        if (child := os.fork()) == 0:
            sys.exit(0)  # through the exit handlers
        assert os.waitpid(child, 0)[1] == 0
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map(abs, [-1, -2]) == [1, 2]
        if rank == 0:
            command = [sys.executable, "-c", "import collrt; collrt.init()"]
            assert b"another process is rank 0" in subprocess.run(command, capture_output=True).stderr
        collrt.send(np.full(1, rank + 5.0), 1 - rank)
        assert future.result()[0] == 6 - rank
        """,
    )
    assert (result.returncode, result.stderr) == (0, "")

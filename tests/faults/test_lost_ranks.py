"""A rank that dies or leaves is an error in every kind of wait, with no time-out to help."""

import json
import os
import signal
import warnings

import numpy as np
import pytest
from faults.waits import LARGE, WAITS, small

import collrt


def assert_lost(job, ranks, text, *, killing=None):
    """All goes well until that rank is killed, or else until the test's mark. Then these ranks fail."""
    assert job.all_running()
    job.mark() if killing is None else job.signal(killing, signal.SIGKILL)
    for rank in ranks:
        assert text in job.error(rank, collrt.PeerLostError)


def wait_for_rank_2(wait):
    def program(job):
        job.mark()
        if job.rank == 2:
            return job.await_test()
        wait(collrt.init(), 2)

    return program


@pytest.mark.parametrize("wait", WAITS)
def test_a_killed_rank(fork_job, wait):
    job = fork_job(wait_for_rank_2(WAITS[wait]))
    job.await_sleep(range(3))
    assert_lost(job, [0, 1], "needs rank 2, which died", killing=2)


@pytest.mark.parametrize("wait", WAITS)
def test_a_rank_that_leaves(fork_job, wait):
    size = 2 if wait == "recv from any" else 3  # that waits as long as any sender is left
    last = size - 1

    def program(job):
        job.mark()
        job.await_test() if job.rank == last else WAITS[wait](collrt.init(), last)

    job = fork_job(program, size)
    job.await_sleep(range(size))
    assert_lost(job, range(last), f"needs rank {last}, which has ")


def test_every_wait_under_the_launcher(launch):
    result = launch(
        "-n 3 --grace-period 60",
        """
        import json, threading
        from faults.waits import WAITS
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        collrt.init()
        groups = {name: collrt.new_group(range(3)) for name in WAITS}
        errors = {}
        def wait(name):
            try:
                WAITS[name](groups[name], 2)
            except collrt.PeerLostError as error:
                errors[name] = str(error)
        threads = [threading.Thread(target=wait, args=[name]) for name in WAITS if rank < 2]
        for thread in threads:
            thread.start()
        collrt.barrier()
        if rank == 2:
            time.sleep(0.2)
            os.kill(os.getpid(), signal.SIGKILL)
        for thread in threads:
            thread.join()
        print(json.dumps(errors))
        """,
    )
    reports = list(map(json.loads, result.stdout.splitlines()))
    assert (result.returncode, len(reports)) == (137, 2), result.stderr
    for errors in reports:
        assert errors.keys() == WAITS.keys()
        for message in errors.values():
            assert message.endswith("needs rank 2, which was killed by SIGKILL")


def test_a_rank_killed_before_init_under_the_launcher(launch):
    result = launch(
        "-n 3 --grace-period 60",
        """
        from faults.forked_job import eventually
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if rank == 2:
            eventually(lambda: os.path.exists("0") and os.path.exists("1"))
            os.kill(os.getpid(), signal.SIGKILL)
        open(str(rank), "w").close()
        try:
            collrt.init()
        except collrt.PeerLostError as error:
            print(error)
            raise
        """,
    )
    assert result.stdout.splitlines() == ["init needs rank 2, which was killed by SIGKILL"] * 2
    assert result.returncode == 137
    assert "first failure: rank 2 was killed by SIGKILL" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("victim", [0, 2], ids=["the first to come", "the last to come"])
def test_a_rank_killed_in_init(fork_job, victim):
    job = fork_job(None, 4, ranks=[])
    for rank in range(3):
        job.start(rank)
        job.await_joined(rank)
    assert_lost(job, {0, 1, 2} - {victim}, f"init needs rank {victim}, which died or gave up", killing=victim)
    assert not os.path.exists(job.segment_path)


@pytest.mark.parametrize("make", [np.zeros, collrt.zeros], ids=["ordinary", "shared"])
@pytest.mark.parametrize("count", [5, LARGE])
def test_a_rank_killed_in_mid_call(fork_job, make, count):
    def program(job):
        array = make(count, np.float32)
        while True:
            array[:] = job.rank + 1
            collrt.all_reduce(array)
            assert (array == 6).all()
            job.mark()

    job = fork_job(program)
    job.await_marks(range(3))
    assert_lost(job, [0, 2], "needs rank 1, which died", killing=1)


def test_shutdown_does_not_wait_for_a_dead_rank(fork_job):
    def program(job):
        if job.rank == 2:
            job.mark()
            return job.await_test()
        collrt.all_reduce(small(), async_op=True)
        collrt.isend(np.zeros(LARGE), 2)
        job.mark()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            collrt.shutdown()
        return [str(warning.message) for warning in caught]

    job = fork_job(program)
    job.await_sleep(range(3))
    assert job.all_running()
    job.signal(2, signal.SIGKILL)
    for rank in (0, 1):
        [warning] = job.value(rank)
        assert "nobody waited for it" in warning and "needs rank 2, which died" in warning


def test_what_was_sent_before_a_clean_exit_arrives(fork_job):
    messages = [np.arange(count) * 3 + count for count in (0, 1, 100, 10_000)]

    def program(job):
        got = np.zeros(5, int)
        for step in range(4):  # the root runs ahead of its readers from the second on
            if step == 1 and job.rank:
                job.await_test()
            got[:] = np.arange(5) + step if job.rank == 0 else -1
            collrt.broadcast(got, 0)
            assert list(got) == list(range(step, step + 5))
        for tag, message in list(enumerate(messages))[:: -1 if job.rank else 1]:
            if job.rank == 0:
                collrt.send(message, 1, tag=tag)
                collrt.isend(message, 2, tag=tag)
            else:
                got = np.zeros_like(message)
                assert collrt.recv(got, 0 if job.rank == 1 else None, tag=tag) == 0
                np.testing.assert_array_equal(got, message)
        if job.rank:
            with pytest.raises(collrt.PeerLostError, match="needs rank 0, which has left the job"):
                collrt.recv(got, 0)

    job = fork_job(program)
    assert job.returncode(0) == 0
    job.mark()
    job.values()


def test_an_exit_finishes_large_pending_work(fork_job):
    def program(job):
        array = np.arange(LARGE) * (job.rank + 1)
        if job.rank == 0:
            collrt.isend(array.copy(), 1)
            collrt.all_reduce(array, async_op=True)
            return job.mark()
        job.await_test()
        collrt.all_reduce(array)
        np.testing.assert_array_equal(array, np.arange(LARGE) * 6)
        if job.rank == 1:
            collrt.recv(array, 0)
            np.testing.assert_array_equal(array, np.arange(LARGE))

    job = fork_job(program)
    job.await_sleep([0])
    job.mark()
    job.values()


def test_groups_without_the_dead_rank_go_on_and_the_others_refuse_at_once(fork_job):
    def program(job):
        if job.rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        for call in (collrt.barrier, lambda: collrt.isend(small(), 0), lambda: collrt.all_reduce(small())):
            with pytest.raises(collrt.PeerLostError, match="call 1, barrier, needs rank 1, which died"):
                call()
        with pytest.raises(collrt.PeerLostError, match="needs rank 1, which died"):
            collrt.barrier(collrt.new_group([job.rank, 1]))
        return collrt.all_gather_object(job.rank, collrt.new_group([0, 2, 3]))

    job = fork_job(program, 4)
    assert [job.value(rank) for rank in (0, 2, 3)] == [[0, 2, 3]] * 3


def test_a_rank_that_replaces_itself_with_another_program_is_lost(fork_job):
    def program(job):
        job.mark()
        if job.rank == 2:
            job.await_test()
            os.execvp("sleep", ["sleep", "60"])
        collrt.barrier()

    job = fork_job(program)
    job.await_sleep(range(3))
    assert_lost(job, [0, 1], "needs rank 2, which died")


def test_a_stopped_rank_does_not_hide_a_dead_one(fork_job):
    job = fork_job(lambda job: (job.mark(), collrt.barrier() if job.rank == 0 else job.await_test()))
    job.await_sleep(range(3))
    job.stop(1)
    assert_lost(job, [0], "needs rank 2, which died", killing=2)

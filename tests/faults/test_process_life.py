"""How a rank starts and ends: exit handlers, sys.exit, multiprocessing, and what the environment lacks."""

import gc
import multiprocessing
import os
import subprocess
import sys

import numpy as np
import pytest
from faults.open_files import open_files
from faults.waits import LARGE, small

import collrt

# Rank 1 has a call pending that rank 0 never makes. If it waited for that, the job would never end.
STUCK = """
if collrt.init().rank == 0:
    signal.pause()
collrt.all_reduce(np.ones(4), async_op=True)
"""


def test_exit_handlers_may_make_calls_whenever_they_were_registered(launch):
    result = launch(
        "-n 2",
        """
        import atexit
        atexit.register(lambda: print("early", collrt.all_gather_object(rank)))
        collrt.init()
        atexit.register(lambda: print("late", collrt.all_gather_object(rank)))
        """,
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert sorted(result.stdout.splitlines()) == ["early [0, 1]"] * 2 + ["late [0, 1]"] * 2


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("sys.exit(3)", 3),
        ("raise type('Refusal', (SystemExit,), {})(6)", 6),
        pytest.param("raise SystemExit('no data')", 1, marks=pytest.mark.slow),
        pytest.param("try: raise KeyError\nfinally: collrt.shutdown()", 1, marks=pytest.mark.slow),
        pytest.param("try: sys.exit(4)\nfinally: collrt.init().close()", 4, marks=pytest.mark.slow),
    ],
)
def test_a_failing_rank_does_not_wait_for_its_pending_call(launch, ending, status):
    result = launch("-n 2", STUCK + ending)
    assert result.returncode == status
    assert f"first failure: rank 1 exited with status {status}" in result.stderr.splitlines()[-1]


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["sys.exit(3)", "collrt.shutdown(); sys.exit(3)"])
def test_a_rank_that_leaves_first_is_blamed_although_its_pending_call_then_loses_a_peer(launch, ending):
    result = launch(
        "-n 2",
        f"""
        collrt.init()
        pair = collrt.new_group([0, 1])
        if rank == 1:
            collrt.irecv(np.ones(4), 0, pair)
            {ending}
        try:
            collrt.barrier()
        finally:
            collrt.shutdown()
            time.sleep(1)
        """,
    )
    assert result.returncode == 3 and "first failure: rank 1" in result.stderr, result.stderr


@pytest.mark.slow
def test_a_rank_that_exits_with_status_0_waits_for_a_slow_peer(launch):
    result = launch(
        "-n 2",
        """
        from collrt._api import group as world
        world.FAILING_SECONDS = 0
        collrt.init()
        try:
            sys.exit(2)
        except SystemExit as caught:
            assert caught.code == 2
        array = np.full(1 << 20, rank + 1)
        time.sleep(1 - rank)
        work = collrt.all_reduce(array, async_op=True)
        sys.exit(0 if rank else not (work.result()[0] == 3).all())
        """,
    )
    assert (result.returncode, result.stderr) == (0, "")


def test_shutdown_in_a_finally_gives_up_a_call_and_the_peer_is_told(fork_job):
    def program(job):
        if job.rank == 0:
            job.await_marks([1])
            return collrt.all_reduce(small())
        collrt._api.group.FAILING_SECONDS = 0.01
        try:
            collrt.all_reduce(np.zeros(LARGE), async_op=True)
            raise KeyError("bad batch")
        finally:
            collrt.shutdown()
            job.mark()

    job = fork_job(program, 2)
    assert "bad batch" in job.error(1, KeyError)
    assert "rank 1 was interrupted in call 1" in job.error(0, collrt.PeerLostError)


@pytest.mark.parametrize("fails", [False, True])
def test_a_child_of_multiprocessing_leaves_the_job_as_it_ends(fork_job, fails):
    def peer(name):
        collrt._api.group.FAILING_SECONDS = 0
        collrt.init(name=name, rank=1, world_size=2)
        collrt.isend(np.arange(LARGE), 0)
        sys.exit(5 * fails)

    def program(job):
        child = multiprocessing.get_context("fork").Process(target=peer, args=[job.name + "!"])
        child.start()
        collrt.init(name=job.name + "!", rank=0, world_size=2)
        if not fails:
            collrt.recv(got := np.zeros(LARGE, int), 1)
            np.testing.assert_array_equal(got, np.arange(LARGE))
        child.join()
        assert child.exitcode == 5 * fails
        collrt.barrier()

    message = fork_job(program, 1, join=False).error(0, collrt.PeerLostError)
    assert ("rank 1 was interrupted" if fails else "rank 1, which has left the job") in message


@pytest.mark.slow
@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_pools_workers_are_no_ranks_although_they_import_the_script_again(tmp_path, method):
    (script := tmp_path / "script.py").write_text(f"""
import multiprocessing, numpy as np, collrt, collrt.functional
world, x = collrt.init(), np.ones(3)
def look(call):
    try:
        eval("collrt." + call)
    except RuntimeError as error:
        return world.rank, world.size, "is no rank" in str(error)
if __name__ == "__main__":
    with multiprocessing.get_context({method!r}).Pool(2) as pool:
        calls = (
            "all_gather_object(0) recv_object(0) broadcast_object(0) barrier() probe(0) probe(0,timeout=0) "
            "all_reduce(x) all_reduce(x,async_op=True) all_reduce(x,np.hypot) isend(x,0) irecv(x,0) "
            "send_object(x,0) sendrecv(x,0,x.copy(),0) functional.all_gather(x) share(x)"
        ).split()
        assert pool.map_async(look, calls).get(40) == [(world.rank, 2, True)] * len(calls)
    assert collrt.all_gather_object(0) == [0, 0]
""")
    subprocess.run([sys.executable, "-m", "collrt", "-n", "2", script], check=True, timeout=50)


def test_our_files_never_take_a_standard_descriptor(fork_job):
    def program(job):
        sys.stderr = open(os.dup(2), "w")  # noqa: SIM115
        os.closerange(0, 3)
        collrt.init()
        collrt.all_reduce(array := collrt.zeros(LARGE))
        kept = collrt.share(array)
        return kept.any(), [fd for fd in range(3) if os.path.exists(f"/proc/self/fd/{fd}")]

    assert fork_job(program, 2, join=False).values() == [(False, [])] * 2


def test_no_optional_function_of_os_is_needed(fork_job):
    def program(job):
        for name in ("memfd_create", "pidfd_open", "eventfd", "posix_fallocate"):
            vars(os).pop(name, None)
        collrt.init()
        return collrt.share([7 + job.rank])[0], collrt.simulate(collrt.get_rank, 2)

    assert fork_job(program, 2, join=False).values() == [(7, [0, 1])] * 2


def heap_bytes():
    [heap] = open_files("collrt-heap").values()
    return heap.st_blocks * 512


@pytest.mark.parametrize("count", [100_000, pytest.param(40 << 20, marks=pytest.mark.slow)])
def test_a_forked_child_keeps_the_values_of_shared_arrays(fork_job, count):
    """The larger array is beyond what a fork copies."""

    def program(job):
        freed, changed = collrt.zeros(count), collrt.zeros(1000)
        freed += 7
        changed += 8
        go_on, tell = os.pipe()
        if not (child := os.fork()):
            os.read(go_on, 1)
            os._exit(not (freed.min() == freed.max() == 7 and (changed == 8).all()))
        del freed
        changed[:] = 1
        collrt.zeros(count)[:] = 2
        os.write(tell, b"!")
        status = os.waitpid(child, 0)[1]
        collrt.zeros(1)
        return status, heap_bytes() < 100_000

    assert fork_job(program, 1).value(0) == (0, True)


def test_a_dropped_group_is_freed_once_its_calls_have_ended(fork_job):
    def mappings():
        with open("/proc/self/maps") as maps:
            return maps.read().count("collrt-job")

    def program(job):
        collrt.barrier()
        before = mappings()
        groups = [collrt.new_group([0, 1]) for _ in range(50)]
        works = [collrt.all_reduce(np.full(50_000, index), "sum", groups[index], True) for index in range(50)]
        del groups
        assert [work.result()[0][-1] for work in works] == list(range(0, 100, 2))
        del works
        collrt.barrier()
        gc.collect()
        assert mappings() == before
        small_groups = [collrt.new_group([0, 1]) for _ in range(50)]
        del small_groups
        gc.collect()
        assert mappings() == before + 16  # little-used ones stay mapped for the next groups
        group = collrt.new_group([0, 1])
        if job.rank == 0:
            return collrt.barrier(group)
        del group
        job.await_test()

    job = fork_job(program, 2)
    assert "needs rank 1, which has closed the group" in job.error(0, collrt.PeerLostError)
    job.mark()
    job.value(1)


@pytest.mark.parametrize("status", [0, 7])
def test_abort_ends_every_rank_without_a_launcher(fork_job, status):
    def program(job):
        job.mark()
        if job.rank == 1:
            job.await_marks(range(12))
            collrt.abort(status)
        collrt.barrier() if job.rank % 2 else job.await_test()

    job = fork_job(program, 12)
    assert [(job.returncode(rank), job.outcome(rank)) for rank in range(12)] == [(status, None)] * 12


def test_the_launcher_names_the_rank_that_aborts(launch):
    result = launch(
        "-n 3 --tolerate 1",
        """
        collrt.init()
        if rank == 2:
            print("giving up", end="")
            collrt.abort(9)
        collrt.barrier()
        """,
    )
    assert (result.returncode, result.stdout.strip()) == (9, "giving up")
    assert "rank 2" in result.stderr.splitlines()[-1] and "Traceback" not in result.stderr


def test_abort_checks_its_status_and_spares_the_caller_of_simulate():
    with pytest.raises(ValueError, match="from 0 to 255, not 256"):
        collrt.abort(256)
    with pytest.raises(TypeError, match="status must be an integer"):
        collrt.abort("1")
    with pytest.raises(SystemExit, match="4"):
        collrt.simulate(lambda: collrt.abort(4) if collrt.get_rank() else collrt.barrier(), 2)

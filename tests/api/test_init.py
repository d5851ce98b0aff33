"""init, shutdown and new_group."""

import copy
import datetime
import gc
import os
import subprocess
import sys
import threading
import uuid

import numpy as np
import pytest
from faults.open_files import open_files

import collrt


@pytest.fixture(autouse=True)
def no_world_stays():
    yield
    collrt.shutdown()


def total(value, group=None):
    array = np.array([value])
    collrt.all_reduce(array, group=group)
    return array[0]


def test_plain_python_is_a_world_of_one():
    assert not collrt.is_initialized()
    world = collrt.init(timeout=datetime.timedelta(seconds=5))
    assert isinstance(world, collrt.ProcessGroup) and collrt.is_initialized()
    assert (world.rank, world.size, world.ranks) == (0, 1, (0,))
    assert (collrt.get_rank(), collrt.get_world_size(), total(7)) == (0, 1, 7)
    assert collrt.init() is world
    with pytest.raises(RuntimeError, match="shutdown"):
        collrt.init("fake", rank=0, world_size=2)
    collrt.shutdown()
    collrt.shutdown()
    assert not collrt.is_initialized()


@pytest.mark.parametrize(
    "call", [collrt.barrier, collrt.get_rank, lambda: collrt.new_group([0]), lambda: collrt.share([1])]
)
def test_a_call_before_init_says_so(call):
    with pytest.raises(RuntimeError, match=r"collrt\.init"):
        call()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"backend": "nccl"}, ValueError, "nccl"),
        ({"timeout": 0}, ValueError, "timeout"),
        ({"timeout": float("nan")}, ValueError, "timeout"),
        ({"timeout": "5"}, TypeError, "timeout"),
        ({"name": "job"}, ValueError, "rank="),
        ({"name": 5, "rank": 0, "world_size": 1}, TypeError, "name"),
        ({"name": "job", "rank": 2, "world_size": 2}, ValueError, "rank"),
        ({"rank": "0"}, TypeError, "rank must be an integer"),
        ({"name": "job", "rank": 0, "world_size": "1"}, TypeError, "world_size must be an integer"),
        ({"rank": 1, "world_size": 2}, ValueError, "name="),
        ({"backend": "fake", "rank": -1, "world_size": 2}, ValueError, "rank"),
    ],
)
def test_bad_arguments_of_init(arguments, error, message):
    with pytest.raises(error, match=message):
        collrt.init(**arguments)
    assert not collrt.is_initialized()


@pytest.mark.parametrize(
    ("variables", "error", "message"),
    [
        ({"RANK": "0"}, RuntimeError, "WORLD_SIZE"),
        ({"WORLD_SIZE": "2"}, RuntimeError, "RANK"),
        ({"COLLRT_JOB": "x"}, RuntimeError, "RANK"),
        ({"RANK": "1", "WORLD_SIZE": "2"}, RuntimeError, "collrt-launch"),
        ({"COLLRT_JOB": "x", "RANK": "2", "WORLD_SIZE": "2"}, RuntimeError, "RANK=2"),
        ({"COLLRT_JOB": "x", "RANK": "one", "WORLD_SIZE": "2"}, RuntimeError, "RANK=one"),
        ({"COLLRT_RING_BYTES": "1000"}, ValueError, "COLLRT_RING_BYTES"),
        ({"COLLRT_KERNELS": "mmx"}, ValueError, "portable"),
        ({"COLLRT_SINGLE_COPY": "yes"}, ValueError, "COLLRT_SINGLE_COPY"),
    ],
)
def test_a_bad_environment_is_an_error_and_never_a_world_of_one(variables, error, message, monkeypatch):
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    with pytest.raises(error, match=message):
        collrt.init()
    assert not collrt.is_initialized()


def test_unrelated_processes_join_by_name_twice():
    name = f"a name/with ü {uuid.uuid4()}"
    program = """
import sys, collrt
for _ in range(2):
    collrt.init(name=sys.argv[1], rank=int(sys.argv[2]), world_size=3, timeout=40)
    assert collrt.all_gather_object(collrt.get_rank()) == [0, 1, 2]
    collrt.shutdown()
"""
    peers = [subprocess.Popen([sys.executable, "-c", program, name, rank]) for rank in "20"]
    try:
        for _ in range(2):
            collrt.init(name=name, rank=1, world_size=3, timeout=40)
            assert collrt.all_gather_object(1) == [0, 1, 2]
            collrt.shutdown()
        assert [peer.wait(20) for peer in peers] == [0, 0]
    finally:
        for peer in peers:
            peer.kill()


@pytest.mark.collrt(3)
def test_a_job_splits_into_named_ones():
    rank, name = collrt.get_rank(), collrt.broadcast_object(uuid.uuid4().hex)
    collrt.shutdown()
    collrt.init(name=f"{name}{rank % 2}", rank=rank // 2, world_size=2 - rank % 2)
    assert collrt.all_gather_object(rank) == [[0, 2], [1]][rank % 2]


@pytest.mark.parametrize("run", [collrt.spawn, collrt.simulate])
def test_init_works_again_after_shutdown_and_old_groups_refuse(run):
    def program():
        for turn in range(5):
            world, group = collrt.init(), collrt.new_group([0, 1, 2])
            assert total(turn + world.rank) == total(turn + world.rank, group) == 3 * turn + 3
            collrt.shutdown()
            for stale in (world, group):
                with pytest.raises((ValueError, RuntimeError), match=r"closed|shut"):
                    collrt.barrier(stale)

    run(program, 3)


@pytest.mark.collrt(3)
def test_shutdown_finishes_pending_work():
    array = np.full(1 << 20, collrt.get_rank() + 1)
    work = collrt.all_reduce(array, async_op=True)
    collrt.shutdown()
    assert work.is_completed() and work.wait() and (array == 6).all()


def test_shutdown_is_no_barrier():
    left = threading.Event()

    def program():
        if collrt.get_rank() == 0:
            collrt.send(np.array([5]), 1)
            collrt.shutdown()
            return left.set()
        assert left.wait(20)
        collrt.recv(array := np.array([0]), 0)
        return array[0]

    assert collrt.simulate(program, 2) == [None, 5]


@pytest.mark.collrt(4)
def test_only_members_make_a_group():
    rank = collrt.get_rank()
    members = [3, 0] if rank in (0, 3) else np.array([1, 2])
    group = collrt.new_group(members)
    assert group.ranks == tuple(sorted(members)) and group.rank == rank // 2
    assert total(10**rank, group) == (1001 if rank in (0, 3) else 110)
    outsider = collrt.new_group([(rank + 1) % 4])
    assert (outsider.rank, collrt.get_rank(outsider), collrt.get_world_size(outsider)) == (None, -1, 1)
    with pytest.raises(ValueError, match="src"):
        collrt.broadcast(np.zeros(1), (rank + 2) % 4, group)
    group.close()
    group.close()
    with pytest.raises(ValueError, match="closed"):
        collrt.barrier(group)
    assert total(1) == 4


def test_a_second_init_sets_the_time_out_of_the_world_and_of_later_groups():
    timed_out = threading.Event()

    def program():
        if collrt.get_rank() == 1:
            return timed_out.wait(20)
        world = collrt.init(timeout=0.05)
        assert collrt.init() is world  # which leaves the time-out as it is
        for group in (collrt.new_group([0, 1]), world):
            with pytest.raises(collrt.CollectiveTimeoutError, match=r"after 0\.05 s"):
                collrt.barrier(group)
        return timed_out.set()

    assert collrt.simulate(program, 2) == [None, True]


def test_bad_arguments_of_groups():
    world = collrt.init("fake", rank=0, world_size=3)
    for ranks in ([], [0, 0], [0, 3], [-1, 0]):
        with pytest.raises(ValueError, match="rank"):
            collrt.new_group(ranks)
    for ranks in ([0.0], 2, None):
        with pytest.raises(TypeError, match="ranks must be a sequence of integers"):
            collrt.new_group(ranks)
    for call in (lambda: collrt.barrier([0, 1]), lambda: copy.copy(world)):
        with pytest.raises(TypeError):
            call()


def holdings():
    gc.collect()
    with open("/proc/self/status") as file:
        status = dict(line.split(":", 1) for line in file)
    with open("/proc/self/maps") as file:
        mappings = len(file.readlines())
    return {
        "descriptors": len(os.listdir("/proc/self/fd")),
        "threads": int(status["Threads"]),
        "mappings": mappings,
        "private KiB": int(status["RssAnon"].split()[0]),
        "shared KiB": sum(file.st_blocks for file in open_files("collrt").values()) // 2,
        "objects": len(gc.get_objects()),
    }


@pytest.mark.collrt(3)
def test_a_thousand_groups_leak_nothing():
    def cycle(count):
        for index in range(count):
            group = collrt.new_group([[0, 1, 2], [0, 2], [1, 2]][index % 3])
            if group.rank is not None:
                assert collrt.all_reduce(np.ones(1), "sum", group, True).result()[0] == group.size
            group.close()
        collrt.barrier()
        held = holdings()
        collrt.barrier()
        return held

    before, between, after = cycle(30), cycle(1500), cycle(1500)
    allowed = {"mappings": 8, "private KiB": 1024, "shared KiB": 2048, "objects": 100}
    assert before["shared KiB"] > 0
    growth = {what: after[what] - before[what] for what in before}
    # A leak shows in both cycles; a new arena of the allocator, in one.
    growth["private KiB"] = min(
        b["private KiB"] - a["private KiB"] for a, b in [(before, between), (between, after)]
    )
    assert all(growth[what] <= allowed.get(what, 0) for what in growth), growth


@pytest.mark.collrt(2)
def test_splitting_again_and_again_keeps_no_memory():
    def blocks_after(count):
        for _ in range(count):
            collrt.split_group(0).close()
        gc.collect()
        return sys.getallocatedblocks()

    before = blocks_after(100)
    assert blocks_after(2000) - before < 500


@pytest.mark.collrt(2)
def test_a_hundred_groups_are_open_at_once():
    groups = [collrt.new_group([0, 1]) for _ in range(100)]
    order = range(100) if collrt.get_rank() else range(99, -1, -1)
    works = {index: collrt.all_reduce(np.array([index]), "sum", groups[index], True) for index in order}
    assert [works[index].result()[0][0] for index in range(100)] == list(range(0, 200, 2))

"""A small /dev/shm, separate pid namespaces and other users. These need root."""

import contextlib
import os
import re
import signal

import numpy as np
import pytest
from faults.confinement import become_user, enter_own_pid_namespace, mount_private_tmpfs
from faults.forked_job import NEVER, ForkedJob
from faults.open_files import open_files
from faults.traffic import Traffic

import collrt
from collrt._cli import status as _status

pytestmark = pytest.mark.slow
ALICE, BOB = 61001, 61002


@pytest.fixture
def with_shm(fork_job):
    """Runs a scene in a process that has a /dev/shm of its own, mounted with these options."""

    def run(options, scene):
        def container(_):
            mount_private_tmpfs("/dev/shm", options)
            return scene()

        return fork_job(container, 1, join=False).value(0)

    return run


def fill_shm(but=0):
    space = os.statvfs("/dev/shm")
    with open("/dev/shm/filler", "wb") as file:
        os.posix_fallocate(file.fileno(), 0, space.f_bavail * space.f_frsize - but)


def shm_in_use():
    space = os.statvfs("/dev/shm")
    return (space.f_blocks - space.f_bfree) * space.f_frsize


@pytest.mark.parametrize(
    ("size", "mib", "make"), [(8, 256, np.empty), (3, 256, collrt.empty), (64, 4, np.empty)]
)
def test_large_arrays_and_many_ranks_in_dockers_64_mib(with_shm, size, mib, make):
    def program(job):
        array = make((mib, 1 << 18), np.float32)
        row = np.arange(1 << 18, dtype=np.float32) % 1000
        array[:] = row + job.rank
        collrt.all_reduce(array)
        assert all(np.array_equal(got, size * row + sum(range(size))) for got in array)
        Traffic(collrt.init()).run_all(300)

    def scene():
        with ForkedJob(program, size) as job:
            job.values()
        return shm_in_use()

    assert with_shm("size=64m", scene) == 0


def test_a_full_shm_says_how_much_is_needed_and_that_much_suffices(with_shm):
    def scene():
        fill_shm()
        with ForkedJob(None) as job:
            [message] = {job.error(rank, MemoryError) for rank in range(3)}
        os.remove("/dev/shm/filler")
        fill_shm(
            but=int(re.fullmatch(r"/dev/shm is full, and ranks need (\d+) KiB there to meet", message)[1])
            << 10
        )
        with ForkedJob(lambda job: Traffic(collrt.init(), collrt.empty).run_all(100_000)) as job:
            job.values()
        return os.listdir("/dev/shm")

    assert with_shm("size=64m", scene) == ["filler"]


@pytest.mark.parametrize("options", ["ro", "nr_inodes=1"])
def test_a_shm_that_takes_no_file_is_named(with_shm, options):
    def scene():
        with ForkedJob(None, 2) as job:
            return [job.outcome(rank).error for rank in range(2)]

    for error in with_shm(options, scene):
        assert isinstance(error, OSError) and "ranks meet in /dev/shm" in str(error), error


def test_a_missing_shm_is_named_and_a_world_of_one_needs_none(fork_job):
    def program(job):
        mount_private_tmpfs("/dev", "")
        collrt.barrier(collrt.init(name="alone", rank=0, world_size=1))
        collrt.shutdown()
        collrt.init()

    job = fork_job(program, 2, join=False)
    assert job.error(0, FileNotFoundError) == "ranks meet in /dev/shm, which does not exist"


def apart(program):
    def confined(job):
        enter_own_pid_namespace()
        collrt.init(timeout=NEVER)
        return program(job)

    return confined


def test_ranks_in_separate_pid_namespaces(with_shm):
    def program(job):
        assert os.getpid() == 1
        for make in (np.empty, collrt.empty):
            for count in (3, 700_000):
                Traffic(collrt.init(), make).run_all(count)
        return list(collrt.share(np.arange(4) if job.rank == 1 else None, 1))

    def scene():
        with ForkedJob(apart(program), join=False) as job:
            return job.values(), shm_in_use()

    assert with_shm("size=64m", scene) == ([[0, 1, 2, 3]] * 3, 0)


def test_status_and_a_death_across_pid_namespaces(fork_job):
    def program(job):
        job.mark()
        job.await_test() if job.rank == 2 else collrt.barrier()

    job = fork_job(apart(program), join=False)
    job.await_marks(range(3))
    inner = []
    for pid in job.pids.values():
        with open(f"/proc/{pid}/task/{pid}/children") as children:
            inner.append(int(children.read()))
    [seen] = [found for found in _status.find_jobs() if found.pid in inner]
    assert [rank.pid for rank in seen.ranks] == inner
    job.signal(2, signal.SIGKILL)
    for rank in (0, 1):
        assert "needs rank 2, which died" in job.error(rank, collrt.PeerLostError)


@pytest.mark.parametrize("kib", [12, 40, 100, 1200, 2500, 4000, 5500, 7000])
def test_separate_ranks_that_outgrow_shm_get_an_error_and_never_sigbus(with_shm, kib):
    def scene():
        with ForkedJob(apart(lambda job: Traffic(collrt.init()).run_all(100_000)), join=False) as job:
            return [job.outcome(rank).error for rank in range(3)], [job.returncode(rank) for rank in range(3)]

    errors, returncodes = with_shm(f"size={kib}k", scene)
    assert returncodes == [0] * 3
    assert all(isinstance(error, MemoryError | collrt.CollectiveError) for error in errors), errors
    assert any(re.search(r"needs up to \d+ KiB.*/dev/shm", str(error)) for error in errors), errors


def as_user(uid, program):
    def confined(job):
        become_user(uid)
        return program(job)

    return confined


def test_another_user_neither_sees_nor_opens_nor_joins_a_job(fork_job):
    def alice(job):
        collrt.init()
        array = collrt.zeros(20_000)
        job.mark()
        job.await_test()
        collrt.all_reduce(array)
        return [len(found.ranks) for found in _status.find_jobs()], collrt.all_gather_object(os.getuid())

    def bob_during_init(_):
        collrt.init(name=job.name, rank=1, world_size=2, timeout=0.1)

    def bob_looking(_):
        for path in paths:
            with pytest.raises(PermissionError):
                os.open(path, os.O_RDONLY)
        return _status.find_jobs()

    job = fork_job(as_user(ALICE, alice), 2, join=False, ranks=[0])
    with contextlib.ExitStack() as stack:
        stack.callback(job.mark)
        job.await_joined(0, uid=ALICE)
        paths = [job.segment_path_of(ALICE)]
        assert fork_job(as_user(BOB, bob_looking), 1, join=False).value(0) == []
        bob = fork_job(as_user(BOB, bob_during_init), 1, join=False)
        assert bob.error(0, collrt.CollectiveTimeoutError).endswith("waiting for rank 0")
        job.start(1)
        job.await_marks(range(2))
        paths = list(open_files(pid=job.pids[0]))
        assert fork_job(as_user(BOB, bob_looking), 1, join=False).value(0) == []
    assert job.values() == [([2], [ALICE] * 2)] * 2


@pytest.mark.parametrize(("victim", "mode"), [(ALICE, 0o666), (ALICE, 0o600), (0, 0o600)])
def test_a_segment_that_another_user_made_under_the_jobs_name_is_refused(fork_job, victim, mode):
    job = fork_job(as_user(victim, lambda job: collrt.init()), 2, join=False, ranks=[])
    path = job.segment_path_of(victim)
    with open(path, "x") as file:
        os.fchown(file.fileno(), BOB, BOB)
        os.fchmod(file.fileno(), mode)
    try:
        job.start(0)
        assert job.error(0, PermissionError).startswith(f"{path} is not this user's alone")
        assert os.path.getsize(path) == 0
    finally:
        os.remove(path)

"""Shortages and limits give a message that says what is needed, and the job's memory is its own."""

import contextlib
import errno
import fcntl
import mmap
import os
import re
import resource
import signal

import numpy as np
import pytest
from faults.confinement import deny_process_vm_readv
from faults.forked_job import eventually
from faults.traffic import Traffic
from faults.waits import small

import collrt

TINY_RINGS = {"COLLRT_RING_BYTES": "1024"}


def descriptors():
    paths = [f"/proc/self/fd/{fd}" for fd in os.listdir("/proc/self/fd")]
    return {path: os.readlink(path) for path in paths if os.path.lexists(path)}


def set_soft_limit(kind, value):
    resource.setrlimit(kind, (value, resource.getrlimit(kind)[1]))


def leave_address_space(nbytes):
    with open("/proc/self/statm") as statm:
        set_soft_limit(resource.RLIMIT_AS, int(statm.read().split()[0]) * mmap.PAGESIZE + nbytes)


def leave_descriptors(count):
    """Returns those that take up the rest."""
    set_soft_limit(resource.RLIMIT_NOFILE, max(int(fd) for fd in os.listdir("/proc/self/fd")) + 16)
    taken = []
    with pytest.raises(OSError, match="Too many open files"):
        while True:
            taken.append(os.open(os.devnull, os.O_RDONLY))
    for _ in range(count):
        os.close(taken.pop())
    return taken


def test_a_clean_run_prints_nothing_and_leaves_no_name(launch):
    result = launch(
        "-n 3",
        """
        from collrt._system import segment_path
        from faults.traffic import Traffic
        world = collrt.init()
        assert not os.path.exists(segment_path(os.environb[b"COLLRT_JOB"]))
        Traffic(world).run_all(100)
        Traffic(collrt.new_group(range(3)), collrt.empty, async_op=True).run_all(20_000)
        kept = collrt.share(np.arange(5)), collrt.zeros(1000)
        collrt.all_reduce(kept[1], async_op=True).get_future()
        """,
        prefix=["env", "PYTHONDEVMODE=1"],
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.parametrize("free", range(7))
def test_few_descriptors_suffice_or_the_error_says_how_many(fork_job, free):
    def program(job):
        taken = leave_descriptors(free)
        try:
            collrt.init()
        except OSError as error:
            needed = int(re.search(r"needs (\d+) free file descriptors.*ulimit -n", str(error))[1])
            assert error.errno == errno.EMFILE and free < needed
            for _ in range(needed - free):
                os.close(taken.pop())
            job.mark()
            job.await_marks(range(2))
            collrt.init(name=f"{job.name} again", rank=job.rank, world_size=2)
        Traffic(collrt.init()).run("all_reduce", 5, 0)

    fork_job(program, 2, join=False).values()


def test_a_running_job_needs_no_further_descriptor(fork_job):
    def program(job):
        if job.rank == 1:
            leave_descriptors(0)
        for make in (np.empty, collrt.empty):
            Traffic(collrt.new_group(range(3)), make).run_all(3000)

    fork_job(program, env=TINY_RINGS).values()


def test_joining_again_and_again_leaks_nothing(fork_job):
    def program(job):
        counts = []
        for _ in range(12):
            Traffic(collrt.init(), collrt.empty, async_op=True).run_all(500)
            collrt.shutdown()
            with open("/proc/self/maps") as maps:
                counts.append(
                    (len(descriptors()), maps.read().count("collrt-"), len(os.listdir("/proc/self/task")))
                )
        return counts

    for counts in fork_job(program, join=False, env=TINY_RINGS).values():
        assert [count[:2] for count in counts] == [counts[0][:2]] * 12
        assert counts[-1][2] <= 2  # a thread that was joined may stay listed for a moment


def test_a_job_runs_in_little_address_space(fork_job):
    def program(job):
        leave_address_space(400 << 20)
        for make in (np.empty, collrt.empty):
            Traffic(collrt.init(), make, async_op=True).run_all(30_000)

    fork_job(program, join=False).values()


def test_too_little_address_space_to_join(fork_job):
    def program(job):
        if job.rank == 1:
            leave_address_space(32 << 20)
        collrt.init()
        collrt.barrier()

    job = fork_job(program, join=False, env={"COLLRT_RING_BYTES": str(64 << 20)})
    assert re.match(r"a group needs up to \d+ KiB of shared memory", job.error(1, MemoryError))
    for rank in (0, 2):
        assert "needs rank 1" in job.error(rank, collrt.PeerLostError)


def test_an_array_too_large_to_share_is_refused_and_the_job_goes_on(fork_job):
    def program(job):
        with pytest.raises(MemoryError, match=r"1\.00 PiB"):
            collrt.empty(1 << 50, np.uint8)
        Traffic(collrt.init(), collrt.empty).run("all_reduce", 20_000, 0)

    fork_job(program).values()


@pytest.mark.parametrize(("limit", "error"), [(0, OSError), (4 << 20, MemoryError)])
def test_a_limit_on_file_size_is_named(fork_job, limit, error):
    def program(job):
        set_soft_limit(resource.RLIMIT_FSIZE, limit)
        collrt.init()

    job = fork_job(program, 2, join=False)
    assert all("ulimit -f" in job.error(rank, error) for rank in range(2))


@pytest.mark.parametrize("error", [errno.EPERM, errno.ENOSYS])
@pytest.mark.parametrize("moment", ["from the start", "from mid-run"])
def test_process_vm_readv_denied_on_one_rank(fork_job, capfd, moment, error):
    def program(job):
        if job.rank == 1 and moment == "from the start":
            deny_process_vm_readv(error)
        world = collrt.init()
        if moment == "from mid-run":
            Traffic(world, async_op=True).run_all(3000)
            if job.rank == 1:
                deny_process_vm_readv(error)
        Traffic(world).run_all(3000)
        # A group remembers a denial, so each kind of call meets it first in a group of its own.
        for salt, kind in enumerate(
            ["broadcast", "all_gather", "all_to_all_single", "gather", "scatter"] * 3
        ):
            Traffic(collrt.new_group(range(3)), async_op=salt % 2).run(kind, 3000, salt)

    fork_job(program, join=False, env=TINY_RINGS).values()
    assert capfd.readouterr() == ("", "")


def test_too_many_ranks():
    with pytest.raises(ValueError, match="a host can hold 4096 ranks of a job, not 4097"):
        collrt.init(name="too many", rank=0, world_size=4097)


def test_too_many_pending_calls(fork_job):
    def program(job):
        if job.rank:
            job.await_marks([0])
        for _ in range(131_072):
            collrt.barrier(async_op=True)
        if job.rank == 0:
            with pytest.raises(RuntimeError, match="131072 async calls are pending, which is the limit"):
                collrt.all_reduce(small(), async_op=True)
            job.mark()
        collrt.wait_all()
        return collrt.all_gather_object(collrt.outstanding())

    assert fork_job(program, 2).values() == [[0, 0]] * 2


@pytest.mark.slow
def test_too_many_groups(fork_job):
    def program(job):
        groups = [collrt.new_group([0]) for _ in range(32_768)]
        with pytest.raises(RuntimeError, match="32768 open groups, which is the limit; close some"):
            collrt.new_group([0])
        groups[77].close()
        collrt.barrier(collrt.new_group([0]))

    fork_job(program, 1).values()


def test_a_jobs_files_are_for_its_user_alone_and_are_not_inherited(fork_job):
    def program(job):
        collrt.empty(10)
        ours = [path for path, target in descriptors().items() if re.search("(memfd:|shm/)collrt-", target)]
        return {
            (os.stat(path).st_mode & 0o777, os.get_inheritable(int(path.split("/")[-1]))) for path in ours
        }

    job = fork_job(program, ranks=[0])
    job.await_joined(0)
    assert os.stat(job.segment_path).st_mode & 0o777 == 0o600
    job.start(1)
    job.start(2)
    assert job.values() == [{(0o600, False)}] * 3


def plant_open_file(path, other):
    with open(path, "w") as file:
        os.fchmod(file.fileno(), 0o666)


PLANTS = {
    "a file that others may open": plant_open_file,
    "a symbolic link": lambda path, other: os.symlink(other, path),
    "a hard link": lambda path, other: os.link(other, path),
    "a pipe": lambda path, other: os.mkfifo(path, 0o600),
    "a folder": lambda path, other: os.mkdir(path, 0o700),
}


@pytest.mark.parametrize("plant", PLANTS)
def test_something_else_under_the_jobs_name_is_refused(fork_job, plant):
    job = fork_job(None, ranks=[])
    path, other = job.segment_path, f"{os.path.dirname(job.segment_path)}/other-{job.name}"
    staged, held = f"{other}-staged", []
    try:
        with open(os.open(other, os.O_CREAT | os.O_WRONLY, 0o600), "w") as file:
            file.write("precious")
        PLANTS[plant](staged, other)
        if plant != "a folder":  # a live rank's lock, or any other job on this machine would sweep it away
            held.append(os.open(staged, os.O_RDWR))
            fcntl.lockf(held[0], fcntl.LOCK_EX, 1, 3)
        os.rename(staged, path)
        job.start(1)
        assert job.error(1, PermissionError).startswith(f"{path} is not this user's alone")
        with open(other) as file:
            assert file.read() == "precious"
    finally:
        for fd in held:
            os.close(fd)
        os.remove(other)
        with contextlib.suppress(FileNotFoundError):
            (os.rmdir if plant == "a folder" else os.remove)(path)


def test_a_live_segment_of_another_layout_is_refused(fork_job):
    job = fork_job(None, ranks=[0])
    job.await_joined(0)
    with open(job.segment_path, "r+b") as file, mmap.mmap(file.fileno(), 0) as segment:
        version = segment.find(b"collrt layout ") + len(b"collrt layout ")
        segment[version : version + 1] = b"0"
    job.start(1)
    assert "another memory layout" in job.error(1, collrt.CollectiveError)


def test_ranks_that_disagree_about_the_job(fork_job):
    places = [(0, 3), (0, 3), (1, 4)]

    def program(job):
        rank, size = places[job.rank]
        collrt.init(name=job.name, rank=rank, world_size=size)

    job = fork_job(program, join=False, ranks=[0])
    job.await_joined(0)
    job.start(1)
    job.start(2)
    assert job.error(1, ValueError) == f"another process has joined {job.name!r} as rank 0"
    assert "with a world size of 4, but the ranks that are there have 3" in job.error(2, collrt.MismatchError)


@pytest.mark.parametrize("same_name", [True, False])
def test_the_name_of_a_job_killed_in_init_is_gone_after_the_next(fork_job, same_name):
    dead = fork_job(None, 4, ranks=[0, 2])
    for rank in (0, 2):
        dead.await_joined(rank)
        dead.stop(rank)
    for rank in (0, 2):
        dead.signal(rank, signal.SIGKILL)
        assert dead.returncode(rank) == -signal.SIGKILL
    job = fork_job(lambda job: collrt.all_gather_object(job.rank), name=dead.name if same_name else None)
    assert job.values() == [[0, 1, 2]] * 3
    eventually(lambda: not os.path.exists(dead.segment_path))

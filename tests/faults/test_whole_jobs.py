"""How a launched job of real ranks ends: who is blamed, what the trace keeps, and what is left."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from faults.forked_job import eventually, process_state, shared_numbers
from faults.open_files import open_files

import collrt
from collrt._cli import status as _status


@pytest.mark.parametrize(
    ("ending", "status", "cause"),
    [
        ("raise ValueError('bad batch')", 1, "exited with status 1: ValueError: bad batch"),
        ("os.kill(os.getpid(), signal.SIGSEGV)", 139, "was killed by SIGSEGV"),
    ],
)
def test_the_first_failure_is_named_through_a_chain_of_groups(launch, tmp_path, ending, status, cause):
    """Rank 0 waits only for rank 1, which waits for rank 2. Rank 2 leaves work pending that cannot finish."""
    result = launch(
        "-n 3 --trace trace.json",
        f"""
        import resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        collrt.init()
        collrt.barrier()
        if rank == 2:
            collrt.irecv(np.zeros(1), 0)
            {ending}
        collrt.all_reduce(np.ones(3), group=collrt.new_group([rank, rank + 1]))
        """,
    )
    assert result.returncode == status
    assert result.stderr.splitlines()[-1] == f"collrt-launch: first failure: rank 2 {cause}"
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    statuses = [event["args"]["status"] for event in events if event["name"] == "all_reduce"]
    assert len(statuses) == 2 and "ok" not in statuses


def test_a_job_that_a_rank_spawns_stays_out_of_the_trace(launch, tmp_path):
    result = launch(
        "-n 1 --trace trace.json", "collrt.init(); collrt.spawn(collrt.barrier, 2); collrt.barrier()"
    )
    assert (result.returncode, result.stderr) == (0, "")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events if event["ph"] == "X"] == ["barrier"]


def has_ended(pid):
    try:
        return process_state(pid) == "Z"
    except OSError:
        return True


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_spawned_ranks_end_with_their_caller(fork_job, number):
    pids = shared_numbers(3)

    def program():
        pids[collrt.get_rank()] = os.getpid()
        collrt.barrier() if collrt.get_rank() else time.sleep(60)

    def caller(job):
        try:
            collrt.spawn(program, 3)
        except KeyboardInterrupt:
            job.mark()
            job.await_test()  # it lives on, as a notebook does

    job = fork_job(caller, 1, join=False)
    eventually(pids.all)
    job.signal(0, number)
    if number == signal.SIGINT:
        job.await_marks([0])
    eventually(lambda: all(has_ended(int(pid)) for pid in pids), "the end of the ranks")


def users_of(inodes):
    """The processes that hold or map one of these collrt files."""
    users = []
    for pid in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            users += [pid] * bool(inodes & files_of(pid))
    return users


def files_of(pid):
    """Each as its device and inode, since /dev/shm and anonymous files count their inodes apart."""
    files = {(status.st_dev, status.st_ino) for status in open_files("collrt-", pid).values()}
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        if "collrt-" in line:
            device, inode = line.split()[3:5]
            files.add((os.makedev(*(int(part, 16) for part in device.split(":"))), int(inode)))
    return files


@pytest.mark.parametrize("moment", ["in init", "at work"])
def test_nothing_stays_when_launcher_and_ranks_are_killed_together(fork_job, moment):
    program = f"""
import os, time, collrt
os.write(1, b"%d %d\\n" % (os.getpid(), os.getppid()))
if {moment == "in init"} and os.environ["RANK"] == "1":
    time.sleep(60)
collrt.init()
collrt.all_reduce(array := collrt.zeros(1 << 20))
collrt.recv(array)
"""
    command = [sys.executable, "-m", "collrt", "-n", "2", "--timeout", "40", "-c", program]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as launcher:
        try:
            pids = {launcher.pid, *(int(pid) for _ in range(2) for pid in launcher.stdout.readline().split())}

            def has_come():
                ranks = [job.ranks for job in _status.find_jobs() if job.pid in pids]
                return (
                    ranks
                    and ranks[0]
                    and ranks[0][0].call.startswith("init" if moment == "in init" else "recv")
                )

            eventually(has_come)
            inodes = set().union(*map(files_of, pids))
            assert inodes and users_of(inodes)
            for number in (signal.SIGSTOP, signal.SIGKILL):  # so that none cleans up after another
                for pid in pids:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, number)
        finally:
            launcher.kill()
    eventually(lambda: not users_of(inodes), "the release of the job's memory")
    fork_job(lambda job: collrt.barrier(), 2).values()
    device = os.stat("/dev/shm").st_dev
    assert not inodes & {(device, entry.inode()) for entry in os.scandir("/dev/shm")}

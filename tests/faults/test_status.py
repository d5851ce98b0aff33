import ctypes
import inspect
import os
import re
import signal
import subprocess
import sys

import pytest
from faults.forked_job import eventually
from faults.open_files import open_files
from faults.waits import small

import collrt
from collrt import _system
from collrt._cli import status as _status

SUM = "all_reduce float32 (6,) sum"


def find(pids):
    """Other jobs may be running, so look only at the one with these processes."""
    [found] = [found for found in _status.find_jobs() if found.pid in pids]
    return found


def table(job, **options):
    """Without the headline and the headings, and with every duration as "T"."""
    lines = _status.describe(find(job.pids.values()), **options).splitlines()[2:]
    return [re.split(r"\s{2,}", re.sub(r"\d+\.\d s", "T", line.strip())) for line in lines]


def await_waiting(job, count):
    def enough():
        return sum(rank.state == "waiting" for rank in find(job.pids.values()).ranks) == count

    eventually(enough, f"{count} waiting ranks")


def test_every_state_of_a_rank(fork_job):
    def program(job):
        collrt.barrier()
        group = collrt.new_group([0, 1, 2, 3]) if job.rank < 4 else None
        job.mark()
        if job.rank == 0:
            collrt.all_reduce(small(), group=group)
        elif job.rank == 1:
            collrt.recv(small(), None, group, tag=7)
        elif job.rank < 5:
            job.await_test()

    job = fork_job(program, 6)
    job.await_marks(range(6))
    assert job.returncode(5) == 0
    job.stop(3)
    job.signal(4, signal.SIGKILL)
    job.returncode(4)
    await_waiting(job, 2)
    pid = {rank: str(pid) for rank, pid in job.pids.items()}
    assert table(job) == [
        ["0", pid[0], "waiting", "T", "1", f"call 1 of a subgroup, {SUM}"],
        ["1", pid[1], "waiting", "T", "any", "recv float32 (6,) src=any tag=7"],
        ["2", pid[2], "running", "-", "-", "call 1, barrier"],
        ["3", pid[3], "stopped", "-", "-", "call 1, barrier"],
        ["4", pid[4], "dead", "-", "-", "call 1, barrier"],
        ["5", pid[5], "left", "-", "-", "call 1, barrier"],
    ]


def test_a_cycle_is_shown_with_its_source_lines(fork_job):
    line = inspect.currentframe().f_lineno + 7

    def program(job):
        signal.signal(signal.SIGUSR1, print)  # so the ranks keep waiting
        job.mark()
        if job.rank == 3:
            return job.await_test()
        collrt.recv(small(), [1, 2, 1][job.rank], tag=job.rank)

    job = fork_job(program, 4)
    job.await_marks(range(4))
    eventually(lambda: sum(rank.stuck_on is not None for rank in find(job.pids.values()).ranks) == 3)
    heading, *cycle = _status.describe(find(job.pids.values())).splitlines()[6:]
    assert heading.startswith("  deadlock")
    assert [re.sub(r" at .*/", " at ", each.strip()) for each in cycle] == [
        f"rank 1 waits for rank 2 in recv float32 (6,) src=2 tag=1 at test_status.py:{line}",
        f"rank 2 waits for rank 1 in recv float32 (6,) src=1 tag=2 at test_status.py:{line}",
    ]


def test_the_wait_grows_and_looking_disturbs_nothing(fork_job):
    def program(job):
        if job.rank in (1, 3):
            job.await_test()
        collrt.all_reduce(array := small())
        job.mark()
        job.await_test(2)
        return list(array)

    job = fork_job(program, 4)
    eventually(lambda: any(found.pid in job.pids.values() for found in _status.find_jobs()))
    eventually(lambda: [rank.call for rank in find(job.pids.values()).ranks].count(f"call 1, {SUM}") == 2)
    await_waiting(job, 2)
    for number in 0, 2:
        first = find(job.pids.values()).ranks[number]
        assert first.awaited == {1, 3} and first.waited >= 0
        eventually(lambda first=first: find(job.pids.values()).ranks[first.number].waited > first.waited)
    job.mark()
    job.await_marks(range(4))
    assert [row[2:] for row in table(job)] == [["running", "-", "-", f"call 1, {SUM}"]] * 4
    job.mark(2)
    assert job.values() == [list(4 * small())] * 4
    assert not [found for found in _status.find_jobs() if found.pid in job.pids.values()]


def test_a_job_is_named_after_a_rank_while_another_process_looks_at_it(fork_job):
    job = fork_job(lambda job: (job.mark(), job.await_test()), 2)
    job.await_marks(range(2))
    with open(min(open_files(_system.ARENA_LABEL, job.pids[0])), "rb"):
        assert [rank.pid for rank in find(job.pids.values()).ranks] == [job.pids[0], job.pids[1]]


def test_a_job_that_waits_in_init(fork_job):
    job = fork_job(None, 4, ranks=[0, 2])
    job.await_joined(0)
    job.await_joined(2)
    absent = ["-", "absent", "-", "-", "has not called init"]
    assert table(job) == [
        ["0", str(job.pids[0]), "waiting", "T", "1, 3", "init"],
        ["1", *absent],
        ["2", str(job.pids[2]), "waiting", "T", "1, 3", "init"],
        ["3", *absent],
    ]


def test_many_ranks_in_one_state_share_a_line(fork_job):
    job = fork_job(lambda job: (job.mark(), job.await_test() if job.rank == 11 else collrt.barrier()), 20)
    job.await_marks(range(20))
    await_waiting(job, 19)
    assert table(job) == [
        ["11", str(job.pids[11]), "running", "-", "-", "no call yet"],
        ["0-10, 12-19", "-", "waiting", "T", "11", "call 1, barrier"],
    ]
    assert [row[:2] for row in table(job, all_ranks=True)] == [[str(r), str(job.pids[r])] for r in range(20)]


def test_hundreds_of_states_stay_on_one_screen_with_the_culprit_first():
    def rank(number):
        if number == 300:
            return _status.Rank(300, 7, "stopped", "barrier")
        if number % 2:
            return _status.Rank(number, 7, "running", "barrier")
        return _status.Rank(number, 7, "waiting", f"recv src={number + 1}", 9000, frozenset([number + 1]))

    lines = _status.describe(_status.Job(7, "python x.py", [rank(n) for n in range(512)])).splitlines()
    assert len(lines) == 19 and max(map(len, lines)) < 100
    assert lines[2].split()[:3] == ["300", "7", "stopped"]
    assert "... (256 ranks)" in lines[3] and "2.5 h" in lines[4]
    assert lines[-1] == "  ... and 241 more; --all-ranks shows each"


def test_a_job_of_another_layout_is_listed_but_not_decoded():
    with open(_system.create_file(_system.ARENA_LABEL), "wb", buffering=0) as arena:
        arena.write(b"\xff" * (3 << 20))
        reports = [_status.describe(found) for found in _status.find_jobs() if found.pid == os.getpid()]
    assert any(report.startswith("job of another version of collrt") for report in reports)


def test_the_command_from_inside_a_launched_job(launch):
    result = launch(
        "-n 2",
        """
        import subprocess
        collrt.init()
        if rank == 0:
            print(os.getpid(), flush=True)
            subprocess.run([sys.executable, "-m", "collrt._cli.status", "-a"], check=True)
        collrt.barrier()
        """,
    )
    assert (result.returncode, result.stderr) == (0, "")
    pid, _, report = result.stdout.partition("\n")
    [ours] = [job.splitlines() for job in report.split("\n\n") if f" {pid} " in job]
    assert re.fullmatch(r"job of 2 ranks: python\S* .*/script\.py", ours[0])
    assert re.fullmatch(r"  1 +\d+ +waiting +\d+\.\d s +0 +call 1, barrier", ours[3])


def test_the_stacks_of_ranks_in_a_call_and_of_one_that_holds_the_gil(fork_job, capsys):
    def stuck_in_c():
        while True:
            ctypes.PyDLL(None).pause()

    def program(job):
        job.mark()
        stuck_in_c() if job.rank == 1 else collrt.barrier()

    job = fork_job(program)
    job.await_sleep(range(3))
    for _ in range(2):
        assert _status.main(["--stacks", str(job.pids[2])]) == 0
        table, odd, others = capsys.readouterr().out.split("\n\n")
        assert table.startswith("job of 3 ranks")
        assert odd.startswith("  rank 1:") and odd.count("in stuck_in_c") == 1
        assert others.startswith("  ranks 0, 2:") and others.splitlines()[2].endswith("in program")
    assert job.all_running()


def test_no_jobs_and_bad_options(monkeypatch, capsys):
    monkeypatch.setattr(_status, "find_jobs", list)
    assert _status.main([]) == 0 and capsys.readouterr().out == "no live jobs\n"
    for option in ("--nonsense", "--all"):
        with pytest.raises(SystemExit, match="2"):
            _status.main([option])


def test_a_reader_that_has_left_causes_no_traceback():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as output:
        result = subprocess.run(
            [sys.executable, "-m", "collrt._cli.status"], stdout=output, stderr=subprocess.PIPE
        )
    assert (result.returncode, result.stderr) == (141, b"")

import pytest

from collrt._cli.launch.summary import last_words


@pytest.mark.parametrize(
    ("ending", "status", "cause"),
    [
        ("sys.exit(7)", 7, "exited with status 7"),
        ("os.kill(os.getpid(), signal.SIGSEGV)", 139, "was killed by SIGSEGV"),
        ("raise ValueError('bad batch')", 1, "exited with status 1: ValueError: bad batch"),
    ],
)
def test_the_first_failure_is_the_jobs(launcher, ending, status, cause):
    body = f"""
        import resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if rank == 2:
            {ending}
        wait_until(lambda: recorded_status(2) is not None)
        print(recorded_status(2))
        sys.exit(3)
    """
    result = launcher.run("-n 3 --show-ranks 0,1", body)
    assert result.returncode == status
    assert result.errors[-1] == f"collrt-launch: first failure: rank 2 {cause}"
    assert set(result.lines) <= {str(status if status < 128 else 128 - status)}


def chain(ending):
    """Rank 0 loses rank 1, which lost rank 2; they end in that order."""
    return f"""
        meet()
        if rank:
            wait_until(lambda: recorded_status(rank - 1) is not None)
        if rank < 2:
            blame(rank + 1)
            sys.exit(1)
        {ending}
    """


def test_blame_leads_to_a_rank_that_is_slow_to_exit(launcher):
    result = launcher.run("-n 3", chain("time.sleep(0.7); sys.exit(7)"))
    assert result.returncode == 7
    assert result.errors == [
        "collrt-launch: ranks 0, 1 failed after losing a peer",
        "collrt-launch: first failure: rank 2 exited with status 7",
    ]


def test_a_rank_that_left_early_is_named(launcher):
    result = launcher.run("-n 3", chain("sys.exit(0)"))
    assert result.returncode == 1
    assert "rank 2 left early" in result.errors[-1] and "status 0" in result.errors[-1]


@pytest.mark.slow
def test_a_rank_that_left_but_runs_on_is_stopped(launcher):
    result = launcher.run("-n 3", chain("time.sleep(60)"))
    assert result.returncode == 1
    assert "rank 2 left early" in result.errors[-1] and "still running" in result.errors[-1]


def test_ranks_that_blame_each_other(launcher):
    result = launcher.run("-n 2", "blame(1 - rank); meet(); sys.exit(4)")
    assert result.returncode == 4
    assert "first failure" in result.errors[-1]


def test_survivors_get_sigterm_and_then_sigkill(launcher):
    body = """
        signal.signal(signal.SIGTERM, lambda *_: (print("saved", rank), rank == 3 or sys.exit(0)))
        meet()
        if rank == 0:
            raise KeyError("mine")
        if rank == 2:
            os.kill(os.getpid(), signal.SIGSTOP)
        time.sleep(60)
    """
    options, others = "-n 4 --grace-period {}", b"collrt-launch: rank 3 did not end in time"
    result, _ = launcher.run_with_limit(
        options, body, until=lambda r: others in r.stderr and len(r.lines) == 3
    )
    assert (result.returncode, sorted(result.lines)) == (1, ["saved 1", "saved 2", "saved 3"])
    assert "collrt-launch: stopped ranks 1-3" in result.errors
    assert "collrt-launch: rank 3 did not end in time and got SIGKILL" in result.errors
    assert result.errors[-1].endswith("rank 0 exited with status 1: KeyError: 'mine'")


@pytest.mark.parametrize(("allowed", "status"), [(1, 12), (2, 0)])
def test_tolerated_failures_leave_the_others_running(launcher, allowed, status):
    body = f"""
        if rank == 3:
            os.kill(os.getpid(), signal.SIGKILL)
        wait_until(lambda: recorded_status(3 if rank == 2 else 2))
        if rank == 2:
            sys.exit(12)
        time.sleep({60 if status else 0.6})  # beyond the time that the peers of a failed rank get
        print("finished")
    """
    result = launcher.run(f"-n 4 --tolerate {allowed}", body)
    assert (result.returncode, result.lines) == (status, [] if status else ["finished"] * 2)
    assert (
        "rank 3 was killed by SIGKILL" in result.errors[0] and f"failure 1 of {allowed}" in result.errors[0]
    )
    assert "rank 2 exited with status 12" in result.errors[-1]


@pytest.mark.parametrize("status", [0, 7])
def test_an_abort_is_never_tolerated(launcher, status):
    body = f"blame(1); meet(); sys.exit({status}) if rank == 1 else time.sleep(60)"
    result = launcher.run("-n 3 --tolerate 2", body)
    assert result.returncode == status
    assert result.errors[-1:] == ["collrt-launch: first failure: rank 1 called abort(7)"] * bool(status)


def test_a_rank_may_finish_long_before_the_others(launcher):
    result = launcher.run("-n 2 --no-python sh -c", None, "test $RANK = 0 || sleep 0.7; echo $RANK")
    assert (result.returncode, result.lines, result.stderr) == (0, ["0", "1"], b"")


def test_the_time_limit_names_who_still_ran_and_is_not_retried(launcher):
    program = "test $RANK = 1 || exec sleep 60"
    options = "-n 4 --timeout {} --max-restarts 3 --no-python sh -c"
    result, limit = launcher.run_with_limit(options, None, program, until=lambda r: b"0, 2, 3" in r.stderr)
    assert result.returncode == 124
    assert result.errors == [f"collrt-launch: timed out after {limit} s with ranks 0, 2, 3 still running"]


def test_a_failure_outranks_the_time_limit_that_follows_it(launcher):
    program = "trap '' TERM; test $RANK = 1 && exit 9; exec sleep 60"
    options = "-n 2 --timeout {0} --grace-period {0} --max-restarts 3 --no-python sh -c"
    result, _ = launcher.run_with_limit(options, None, program, until=lambda r: r.returncode == 9)
    assert (result.returncode, result.stderr.count(b"first failure")) == (9, 1)


@pytest.mark.parametrize(("allowed", "status"), [(1, 11), (5, 0)])
def test_restarts_begin_afresh(launcher, allowed, status):
    body = """
        count = int(os.environ["COLLRT_RESTART_COUNT"])
        assert recorded_status(1) is None
        print(count, os.environ["COLLRT_JOB"])
        meet(count)
        sys.exit(10 + count if rank == 1 and count < 2 else 0)
    """
    result = launcher.run(f"-n 2 --max-restarts {allowed} --log-dir logs", body)
    counts, jobs = zip(*map(str.split, result.lines), strict=True)
    assert (result.returncode, "".join(counts)) == (status, "0011" if status else "001122")
    assert len(set(jobs)) == len(set(counts))
    assert f"collrt-launch: starting all ranks again (restart 1 of {allowed})" in result.errors
    assert (launcher.folder / "logs/rank0.out").read_text().splitlines() == result.lines[::2]


TRACEBACK = 'Traceback (most recent call last):\n  File "s.py", line 1, in f\n    g()\n'
GROUP = """\
  + Exception Group Traceback (most recent call last):
  |   File "s.py", line 3, in <module>
  | ExceptionGroup: both (1 sub-exception)
  +-+---------------- 1 ----------------
    | Traceback (most recent call last):
    |   File "s.py", line 1, in f
    | KeyError: 1
    +------------------------------------
"""
CRASH = 'Fatal Python error: Aborted\n\nCurrent thread 0x1 (most recent call first):\n  File "s.py", line 1\n'


@pytest.mark.parametrize(
    ("text", "first", "exception"),
    [
        (f"noise\n{TRACEBACK}KeyError: 1\n" + "later\n" * 9, "Traceback", "KeyError: 1"),
        (f"{TRACEBACK}A: 1\n\nDuring handling:\n\n{TRACEBACK}B: 2\ndetail\n", "Traceback", "B: 2"),
        ('  File "s.py", line 1\n    x x\n      ^\nSyntaxError: bad\n', "  File", "SyntaxError: bad"),
        (f"noise\n{CRASH}\nExtension modules: numpy\n", "Fatal Python error", ""),
        ("".join(f"[rank1]: {line}\n" for line in f"{TRACEBACK}B: 2".split("\n")), "Traceback", "B: 2"),
        (f"{TRACEBACK}\x1b[1;35mB\x1b[0m: \x1b[35m2\x1b[0m\n", "Traceback", "B: 2"),
        (f"{TRACEBACK}A: 1\nException ignored in: <function f>\n{TRACEBACK}B: 2\n", "Traceback", "A: 1"),
        (GROUP, "  + Exception Group", "ExceptionGroup: both (1 sub-exception)"),
        ("1\n2\n\r10%\r20%\n4\n5", "20%", ""),
    ],
)
def test_the_cause_is_found_in_stderr(text, first, exception):
    lines, found = last_words(text.encode())
    assert lines[0].startswith(first)
    assert found == exception

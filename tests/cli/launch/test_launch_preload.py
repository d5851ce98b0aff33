"""--preload: forked ranks behave as fresh ones do."""

import ast
import bz2
import os
import signal
import zipfile

import pytest

SHOW = """
import os, signal, sys
names = sorted(globals().keys() - {"__annotations__", "__cached__", "__conditional_annotations__"})
fds = sorted(os.listdir("/proc/self/fd"))
variables = {name: os.environ.get(name) for name in ("RANK", "OMP_NUM_THREADS", "PYTHONBREAKPOINT")}
masked, cpus = signal.pthread_sigmask(signal.SIG_BLOCK, []), os.sched_getaffinity(0)
place = __name__, globals().get("__file__"), __package__, sys.argv, sys.orig_argv, sys.path
print(variables, place, names, fds, masked, cpus, signal.getsignal(signal.SIGINT), repr(sys.stdin.read()))
"""


@pytest.mark.parametrize(
    "program", [["sub/show.py"], ["-m", "sub.show"], ["-c", SHOW], ["show.zip"]], ids=len
)
def test_a_forked_rank_sees_what_a_fresh_one_sees(launcher, program):
    (launcher.folder / "sub").mkdir()
    (launcher.folder / "sub/show.py").write_text(SHOW)
    with zipfile.ZipFile(launcher.folder / "show.zip", "w") as archive:
        archive.writestr("__main__.py", SHOW)
    fresh, forked = (
        launcher.run(f"-n 2 --bind core --stdin 1 {option}", None, *program, "-x", "a b", input=b"typed")
        for option in ("", "--preload json")
    )
    assert (forked.returncode, forked.stderr, len(forked.lines)) == (0, b"", 2)
    assert sorted(forked.lines) == sorted(fresh.lines)


def test_imports_happen_once_and_ranks_end_as_any_program_does(launcher):
    (launcher.folder / "library.py").write_text(
        "import atexit, os\n"
        "print('imported with', os.environ['OMP_NUM_THREADS'], os.environ.get('RANK'))\n"
        "log = open('log', 'a'); log.write('once\\n'); kept = []\n"
        "atexit.register(print, 'library handler')\n"
    )
    body = """
        import atexit, ctypes, bz2, library, threading
        class Last:
            def __del__(self):
                print("finalizer")
        last, unclosed = Last(), bz2.open(f"packed{rank}", "wb")
        unclosed.write(b"data")
        library.log.write("rank\\n")
        library.kept.append(bz2.open(f"kept{rank}", "wt"))
        library.kept[0].write("data")
        atexit.register(print, "handler")
        threading.Thread(target=lambda: (threading.main_thread().join(), print("thread"))).start()
    """
    result = launcher.run("-n 64 --preload library --tag-output", body, env={"RANK": "9"})
    assert (result.returncode, result.stderr) == (0, b"")
    assert result.lines[0] == f"[0] imported with {max(len(os.sched_getaffinity(0)) // 64, 1)} None"
    for rank in range(64):
        own = [line.partition(" ")[2] for line in result.lines[1:] if line.startswith(f"[{rank}]")]
        assert own == ["thread", "handler", "library handler", "finalizer"]
        assert bz2.decompress((launcher.folder / f"packed{rank}").read_bytes()) == b"data"
        assert bz2.decompress((launcher.folder / f"kept{rank}").read_bytes()) == b"data"
    assert (launcher.folder / "log").read_text() == "once\n" + "rank\n" * 64


DRAW = "import random, numpy as np; print([random.random(), np.random.rand()])"


def distinct_draws(launcher, modules, body):
    result = launcher.run(f"-n 3 --preload {modules}", body)
    assert (result.returncode, result.stderr) == (0, b"")
    return [len(set(draws)) for draws in zip(*map(ast.literal_eval, result.lines), strict=True)]


def test_ranks_draw_their_own_random_numbers_unless_an_import_set_a_seed(launcher):
    (launcher.folder / "seeds.py").write_text("import random, numpy as np; random.seed(1); np.random.seed(1)")
    assert distinct_draws(launcher, "numpy.random", DRAW) == [3, 3]
    assert distinct_draws(launcher, "seeds", DRAW) == [1, 1]


@pytest.mark.slow
@pytest.mark.timeout(200)
def test_pytorch_ranks(launcher):
    (launcher.folder / "seeds.py").write_text("import torch; torch.manual_seed(1)")
    assert distinct_draws(launcher, "seeds", "import torch; print([torch.rand(1).item()])") == [1]
    body = """
        import ctypes, torch, torch.distributed as dist
        dist.init_process_group("collrt")
        draws = torch.zeros(size)
        draws[rank] = torch.rand(1)
        dist.all_reduce(draws)
        ctypes.CDLL(None).printf(b"%d distinct\\n", len(draws.unique()))
        dist.barrier()
        sys.exit(5 if rank == 1 else 0)
    """
    result = launcher.run("-n 3 --preload torch --tolerate 1", body, env={"PYTHONUNBUFFERED": ""})
    assert (result.returncode, result.lines) == (0, ["3 distinct"] * 3)
    assert "rank 1 exited with status 5" in result.errors[-1]


def test_a_failure_is_blamed_and_restarted(launcher):
    body = "import collrt; collrt.init(); collrt.barrier() if rank else {}['key']"
    result = launcher.run("-n 3 --preload collrt --max-restarts 1", body)
    last = "collrt-launch: first failure: rank 0 exited with status 1: KeyError: 'key'"
    assert (result.returncode, result.errors.count(last)) == (1, 2)


@pytest.mark.parametrize(
    ("source", "status", "last_line"),
    [
        ("import absent", 125, "cannot preload library: ModuleNotFoundError: No module named 'absent'"),
        (
            "import os; os.kill(os.getpid(), 9)",
            125,
            "cannot preload library: the import was killed by SIGKILL",
        ),
        ("import threading as t; t.Timer(60, int).start()", 0, "the ranks will not have: Thread-1"),
    ],
)
def test_a_bad_import_is_named(launcher, source, status, last_line):
    (launcher.folder / "library.py").write_text(source)
    result = launcher.run("-n 2 --preload library", "print('ran')")
    assert (result.returncode, result.lines) == (status, [] if status else ["ran"] * 2)
    assert result.errors[-1].endswith(last_line)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("moment", ["importing", "forking", "running"])
def test_a_signal_at_any_moment_leaves_nothing(launcher, moment, number):
    stall = "print(os.getpid()) or time.sleep(60)"
    sources = {
        "importing": "stall()",
        "forking": "forks = []; os.register_at_fork(before=lambda: forks.append(1) or forks[2:] and stall())",
        "running": "",
    }
    (launcher.folder / "library.py").write_text(
        f"import os, time; stall = lambda: {stall}; {sources[moment]}"
    )
    process = launcher.start("-n 3 --preload library", stall)
    launcher.read_pids(process, 3 if moment == "running" else 1)
    family = [process.pid]
    for pid in family:
        with open(f"/proc/{pid}/task/{pid}/children") as children:
            family += map(int, children.read().split())
    assert len(family) == {"importing": 3, "forking": 5, "running": 5}[moment]
    process.send_signal(number)
    result = launcher.finish(process)
    assert result.returncode in (128 + number, -number) and (moment == "running" or result.stdout == b"")
    launcher.eventually(lambda: not any(map(launcher.state, family)))


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_512_ranks_pass_a_checked_run(launcher, pytestconfig):
    body = """
        import collrt
        from faults.traffic import Traffic
        traffic = Traffic(collrt.init())
        for kind in "all_reduce", "all_gather", "reduce_scatter", "all_to_all_single", "broadcast":
            traffic.run(kind, 3, 7)
        print("checked")
    """
    path = {"PYTHONPATH": str(pytestconfig.rootpath / "tests")}
    process = launcher.start("-n 512 --preload numpy,faults.traffic", body, env=path)
    assert process.communicate(timeout=550) == (b"checked\n" * 512, b"")
    assert process.returncode == 0

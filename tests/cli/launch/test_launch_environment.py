import ast
import math
import os
import resource

import pytest

from collrt import _system
from collrt._cli.launch import binding, environment
from collrt._cli.launch.options import parse
from collrt._system import segment_path

THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def test_each_rank_gets_its_variables(launcher):
    body = """
        if rank == 0:
            import socket
            socket.socket().bind((os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])))
        assert recorded_status(rank) is None  # the board opens
        print(dict(os.environ))
    """
    stale = {"RANK": "9", "COLLRT_JOB": "outer", "COLLRT_TRACE": "outer", "TORCHELASTIC_RUN_ID": "1"}
    result = launcher.run("-n 3", body, env={**stale, "MINE": "kept"})
    assert (result.returncode, result.stderr) == (0, b"")
    seen = sorted(map(ast.literal_eval, result.lines), key=lambda variables: variables["RANK"])
    assert [(each["RANK"], each["LOCAL_RANK"]) for each in seen] == [("0", "0"), ("1", "1"), ("2", "2")]
    expected = {"WORLD_SIZE": "3", "LOCAL_WORLD_SIZE": "3", "MASTER_ADDR": "127.0.0.1", "MINE": "kept"}
    for each in seen:
        assert (
            each.items()
            >= {**expected, "COLLRT_RESTART_COUNT": "0", "TORCHELASTIC_RESTART_COUNT": "0"}.items()
        )
        assert not each.keys() & {"TORCHELASTIC_RUN_ID", "COLLRT_TRACE"}
        assert each["COLLRT_JOB"] == seen[0]["COLLRT_JOB"] != "outer"
        assert each["MASTER_PORT"] == seen[0]["MASTER_PORT"]


def test_simultaneous_and_nested_launches_are_private(launcher):
    show = ["--no-python", "sh", "-c", "echo $COLLRT_JOB $WORLD_SIZE"]
    started = [launcher.start("-n 2", None, *show) for _ in range(2)]
    started.append(launcher.start("-n 2 --no-python", None, *launcher.command, "-n", "3", *show))
    lines = [line for process in started for line in launcher.finish(process).lines]
    assert sorted(lines.count(line) for line in set(lines)) == [2, 2, 3, 3]


def test_a_program_starts_with_ordinary_signals_and_no_stray_descriptors(launcher):
    masks = dict(line.split() for line in launcher.run("-n 1 --no-python grep ^Sig /proc/self/status").lines)
    assert int(masks["SigBlk:"], 16) == 0
    assert not int(masks["SigIgn:"], 16) & (1 << 12 | 1 << 24)  # SIGPIPE, SIGXFSZ
    assert sorted(launcher.run("-n 3 --no-python ls /proc/self/fd").lines) == sorted("0123" * 3)


@pytest.mark.parametrize(
    ("usable", "size", "given", "expected"),
    [
        (16, 3, {}, ("5", "5", "5")),
        (4, 2, {}, ("2", "2", "2")),
        (2, 8, {}, ("1", "1", "1")),
        (16, 64, {}, ("1", "1", "1")),
        (16, 4, {"OMP_NUM_THREADS": "7"}, ("7", None, None)),
        (16, 4, {"MKL_NUM_THREADS": "7"}, ("4", "4", "7")),
    ],
)
def test_threads_are_shared_out_and_the_users_value_wins(monkeypatch, usable, size, given, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    monkeypatch.setattr(_system, "cpu_quota", lambda: usable)
    monkeypatch.setattr(os, "environ", given)
    chosen = environment.Environment(parse([f"-n{size}", "-c", ""]), 0, "", None)
    variables = chosen.common | chosen.of_rank(0, None)
    assert tuple(map(variables.get, THREADS)) == expected


def write_tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, 2.5),
        ("0::/a/b", {"cpu.max": "800000 100000", "a/b/cpu.max": "50000 100000"}, 0.5),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        (
            "3:cpu,cpuacct:/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            3,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
    ],
)
def test_the_tightest_quota_counts(tmp_path, membership, files, expected):
    write_tree(tmp_path, {**files, "membership": membership})
    assert _system.cpu_quota(str(tmp_path), str(tmp_path / "membership")) == expected


@pytest.mark.parametrize(
    ("kind", "size", "allowed", "expected"),
    [
        ("core", 3, range(8), [{0, 4}, {2, 6}, {1, 5}]),
        ("core", 8, range(8), [{0}, {4}, {2}, {6}, {1}, {5}, {3}, {7}]),
        ("core", 4, [1, 6], [{6}, {6}, {1}, {1}]),
        ("numa", 4, range(8), [{0, 2, 4, 6}] * 2 + [{1, 3, 5, 7}] * 2),
        ("numa", 4, [0, 1, 2, 4], [{0, 2, 4}] * 3 + [{1}]),
        ("numa", 2, [3], [{3}, {3}]),
    ],
)
def test_binding_on_two_nodes_of_two_cores_of_two_threads(tmp_path, kind, size, allowed, expected):
    files = {f"cpu/cpu{cpu}/topology/thread_siblings_list": f"{cpu % 4},{cpu % 4 + 4}" for cpu in range(8)}
    files |= {"node/online": "0-1", "node/node0/cpulist": "0,2,4,6", "node/node1/cpulist": "1,3,5,7"}
    write_tree(tmp_path, files)
    assert binding.plan(kind, size, set(allowed), str(tmp_path)) == expected


def test_consecutive_ranks_share_a_cache_however_the_cpus_are_numbered(tmp_path):
    files = {f"cpu/cpu{cpu}/cache/index3/shared_cpu_list": ["0,2,4", "1,3,5"][cpu % 2] for cpu in range(6)}
    write_tree(tmp_path, files)
    assert binding.plan("core", 4, set(range(6)), str(tmp_path)) == [{0}, {2}, {4}, {1}]
    assert binding.plan("core", 8, {0, 1, 2, 3}, str(tmp_path)) == [{0}, {0}, {2}, {2}, {1}, {1}, {3}, {3}]


def test_binding_without_any_topology(tmp_path):
    assert binding.plan("core", 2, {3, 5, 9}, str(tmp_path)) == [{3}, {5}]
    assert binding.plan("numa", 2, {3, 5}, str(tmp_path)) == [{3, 5}] * 2


@pytest.mark.parametrize("kind", ["none", "core", "numa"])
def test_ranks_are_pinned_only_on_request(launcher, kind):
    allowed = os.sched_getaffinity(0)
    option = "" if kind == "none" else f"--bind {kind}"
    result = launcher.run(f"-n 3 {option}", "print((rank, os.sched_getaffinity(0)))")
    expected = [allowed] * 3 if kind == "none" else binding.plan(kind, 3, allowed)
    assert dict(map(ast.literal_eval, result.lines)) == dict(enumerate(expected))


def limit_descriptors(soft, hard):
    return lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@pytest.mark.parametrize("size", [40, pytest.param(300, marks=pytest.mark.slow)])
def test_many_ranks_raise_a_low_soft_limit(launcher, size):
    program = ["sh", "-c", "echo $RANK; exec sleep 60"]
    options = f"-n {size} --log-dir logs --no-python"
    process = launcher.start(options, None, *program, preexec_fn=limit_descriptors(64, 700))
    assert sorted(launcher.read_pids(process, size)) == list(range(size))
    process.terminate()
    assert launcher.finish(process).returncode == 143


def test_a_low_hard_limit_says_how_many_are_needed(launcher):
    result = launcher.run("-n 256 --no-python echo", preexec_fn=limit_descriptors(64, 64))
    assert (result.returncode, result.stdout) == (125, b"")
    assert "256 ranks need 55" in result.errors[0] and "the hard limit is 64" in result.errors[0]


def test_stray_names_go_before_and_after_a_job(launcher):
    before, during = (segment_path(os.urandom(8).hex().encode()) for _ in range(2))
    open(before, "w").close()
    result = launcher.run("-n 1 --no-python sh -c", None, f"test ! -e {before} && : > {during}")
    assert result.returncode == 0
    assert not os.path.exists(during)

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from collrt._cli.bench import cli, job, libraries, options
from collrt._cli.bench.bench_worker.__main__ import results
from collrt._cli.bench.bench_worker.adapters import Adapter
from collrt._cli.bench.bench_worker.cases import OPS, Cases, uneven_splits
from collrt._cli.bench.bench_worker.data import DTYPES, Data
from collrt._cli.bench.bench_worker.everyday import EVERYDAY_OPS
from collrt._cli.bench.report import Measurements, table

BENCH = [sys.executable, "-m", "collrt._cli.bench", "--batch-seconds", "0.00001"]
ONE_CASE = ["--ops", "all_reduce", "--sizes", "64", "--rounds", "1"]


def bench(*args):
    return subprocess.run([*BENCH, *map(str, args)], capture_output=True, text=True)


def report_of(*args):
    done = bench("--json", "-", *args)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def fake_peer(folder, script):
    """An environment for "mpich" whose launcher is `script`."""
    launcher = folder / "mpich/bin/mpiexec"
    launcher.parent.mkdir(parents=True)
    launcher.write_text(f"#!/bin/sh\n{script}\n")
    launcher.chmod(0o755)
    (folder / "mpich/ready").touch()
    return ["--against", "mpich", "--peers", str(folder)]


def result(cost, size=64, op="all_reduce"):
    return {
        "op": op,
        "dtype": "float32",
        "bytes": size,
        "microseconds": cost,
        "bus_bytes": size,
        "version": "1",
    }


class Idle(Adapter):
    """Rank 0 of a library whose calls do nothing."""

    def __init__(self, size=3, rank=0):
        self.rank, self.size = rank, size

    def bind(self, op, *args, reduction=None):
        return lambda: None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("64,4K,1MiB,1g", [64, 4096, 2**20, 2**30]),
        ("64:4K", [64, 256, 1024, 4096]),
        ("1K:5K:2,100,1K", [100, 1024, 2048, 4096, 5120]),
    ],
)
def test_sizes(text, expected):
    assert options.sizes(text) == expected


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("--sizes 4X", "'4X' is not a size"),
        ("--sizes 0:64", "'0' is not a size"),
        ("--sizes 4K:64", "not a rising range"),
        ("--sizes 64:4K:1", "not a rising range"),
        ("--sizes 2", "holds no float32 element"),
        ("-n 2,0", "'0' is not a positive"),
        ("--timeout nan", "'nan' is not a positive"),
        ("--ops allreduce", "'allreduce' is not one of all_reduce"),
        ("--dtypes int32 --reduction avg", "avg is not defined for int32"),
        ("--dtypes complex64 --reduction max", "max is not defined for complex64"),
        ("--reduction band", "band is not defined for float32"),
        ("--ops send_recv -n 1", "at least 2 ranks"),
        ("--subject gloo --shared", "as the subject"),
        ("--need 2", "--against"),
        ("--peers openmpi", "name the peers with --against"),
        ("--install", "name the peers with --against"),
        ("--json missing/out.json", "cannot write"),
        ("--plot out.txt", ".png"),
    ],
)
def test_bad_options_are_refused(args, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="2"):
        options.parse(args.split())
    assert message in capsys.readouterr().err


def test_a_missing_peer_is_not_installed_unasked(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(libraries, "_own_mpi", lambda: None)
    assert cli.main(["--against", "mpich", "--peers", str(tmp_path)]) == 2
    assert "--install" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_splits_are_uneven_and_rotate():
    assert [uneven_splits(rank, 3, 61) for rank in range(3)] == [[10, 20, 30], [20, 30, 10], [30, 10, 20]]


def test_bus_traffic():
    cases = Cases(Idle(size=4), Data("float32", "sum", 4))
    counted = {op: cases.build(op, 3200).bus_elements for op in OPS}
    special = {"all_reduce": 4800, "all_reduce_coalesced": 4800, "broadcast": 3200, "reduce": 3200}
    assert counted == dict.fromkeys(OPS, 2400) | special | {"barrier": 0, "send_recv": 6400}


@pytest.mark.parametrize("dtype", [name for name in DTYPES if name != "bool"])
def test_expected_sums_are_exact(dtype):
    data = Data(dtype, "sum", 37)
    exact = sum(data.of(rank, 600, 5).astype(complex) for rank in range(37))
    assert np.array_equal(data.reduced(600, 5).astype(complex), exact)


@pytest.mark.parametrize("op", [op for op in (*OPS, *EVERYDAY_OPS) if op != "barrier"])
def test_a_wrong_result_is_not_timed(op):
    plan = {"ops": [op], "dtypes": ["float32"], "sizes": [4096], "reduction": "sum", "batch_seconds": 1}
    with pytest.raises(SystemExit, match=f"wrong result from {op} of 4096 bytes"):
        next(results(Idle(rank=int(op == "broadcast")), plan))


def test_medians_leads_and_gates():
    found = Measurements("collrt", ["a", "b"], "sum")
    costs = {64: {"collrt": [1, 9, 2], "a": [16], "b": [20]}, 128: {"collrt": [4], "a": [3], "b": [2]}}
    for size, by_library in costs.items():
        for label, rounds in by_library.items():
            for cost in rounds:
                found.add(label, 2, result(cost, size))
    found.add("collrt", 2, result(0.5, op="copy"))
    report = found.report()
    assert [row["lead"] for row in report["cases"]] == [8, 0.5]
    assert table(report).splitlines()[2].split()[2:] == [
        "64",
        "B",
        "2.00",
        "0.03",
        "0.50",
        "16.00",
        "20.00",
        "8.00",
    ]
    assert table(report).endswith("2 ranks: geometric mean lead 2.00, worst case 0.50")
    assert not cli.shortfalls(report, need=1.9, floor=0.5)
    assert cli.shortfalls(report, need=2.1, floor=1) == [
        "the lead in all_reduce of 128 B of float32 on 2 ranks is 0.50, below 1",
        "the mean lead on 2 ranks is 2.00, below 2.1",
    ]


def test_a_silent_job_is_ended():
    pids = []
    with pytest.raises(job.JobFailed, match=r"no result for 0\.3 s"):
        job.run(["sh", "-c", "echo RESULT $$; exec sleep 30"], dict(os.environ), 0.3, pids.append)
    assert not Path(f"/proc/{pids[0]}").exists()


def test_every_operation_is_checked_and_timed():
    report = report_of("-n", "1,3", "--ops", "all", "--sizes", "4,5000", "--dtypes", "float32,bfloat16")
    for ranks, ops in ((1, set(OPS) - {"send_recv"}), (3, set(OPS))):
        rows = [row for row in report["cases"] if row["ranks"] == ranks]
        assert {row["op"] for row in rows} == ops
        assert len(rows) == 4 * (len(ops) - 1) + 1
        assert all(row["microseconds"]["collrt"] > 0 for row in rows)
        assert all(row["copy_microseconds"] > 0 for row in rows if row["op"] != "barrier")


def test_the_everyday_calls_and_the_live_loop():
    cases = report_of("-n", "3", "--ops", "everyday", "--sizes", "8,20000")["cases"]
    assert [row["op"] for row in cases] == [op for op in EVERYDAY_OPS for _ in range(2)]
    cases += report_of("--live", "--sizes", "4K")["cases"]
    assert all(row["microseconds"]["collrt"] > 0 for row in cases)


def test_shared_and_async_beside_plain():
    variant = ["--shared", "--async", "--against", "collrt", "--reduction", "avg"]
    for row in report_of(*variant, "--ops", "all", "--sizes", "64K", "--rounds", "1")["cases"]:
        assert row["lead"] == row["microseconds"]["collrt"] / row["microseconds"]["collrt-shared-async"]


def test_a_failing_peer_loses_no_figures(tmp_path):
    peer = fake_peer(tmp_path, "echo out of luck >&2; exit 3")
    done = bench("-n", "1", *ONE_CASE, *peer, "--json", tmp_path / "out.json")
    assert done.returncode == 1
    assert "mpich, 1 rank: ended with status 3\nout of luck" in done.stderr
    assert "[1/3] collrt, 1 rank: all_reduce float32 64 B" in done.stderr
    assert "its figures are incomplete" in done.stdout
    assert list(json.loads((tmp_path / "out.json").read_text())["cases"][0]["microseconds"]) == ["collrt"]


def test_a_full_stdout_does_not_cost_the_file(tmp_path):
    command = [*BENCH, "-q", *ONE_CASE, "--timeout", "1e300", "--json", tmp_path / "out.json"]
    with open("/dev/full", "wb") as full:
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (
        1,
        "collrt-bench: cannot write to stdout: No space left on device\n",
    )
    assert len(json.loads((tmp_path / "out.json").read_text())["cases"]) == 1


@pytest.mark.skipif(sys.version_info < (3, 11), reason="needs PYTHONSAFEPATH")
def test_modules_in_the_working_folder_do_not_reach_the_ranks(tmp_path, monkeypatch):
    for name in ("collrt", "numpy", "statistics"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit(9)")
    monkeypatch.chdir(tmp_path)
    lines = []
    plan = {"ops": ["barrier"], "dtypes": ["float32"], "reduction": "sum", "batch_seconds": 1e-5}
    job.run(*job.worker_command(libraries.Library("collrt"), 2, plan), 20, lines.append)
    assert [line["op"] for line in lines] == ["barrier"]


def test_a_signal_that_comes_as_a_job_starts_ends_it(monkeypatch):
    started, popen = [], subprocess.Popen

    def start_and_interrupt(*args, **options):
        started.append(popen(*args, **options))
        signal.raise_signal(signal.SIGUSR1)
        return started[0]

    monkeypatch.setattr(subprocess, "Popen", start_and_interrupt)
    usual = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            job.run(["sleep", "30"], dict(os.environ), 30, print)
    finally:
        signal.signal(signal.SIGUSR1, usual)
    assert started[0].returncode == -signal.SIGTERM


def test_a_signal_ends_the_job_and_keeps_the_figures(tmp_path):
    pid = tmp_path / "pid"
    peer = fake_peer(tmp_path, f"echo $$ > {pid}.new; mv {pid}.new {pid}; exec sleep 30")
    with subprocess.Popen(
        [*BENCH, "-q", "-n", "1", *ONE_CASE, *peer], stdout=subprocess.PIPE, text=True
    ) as run:
        while not pid.exists() and run.poll() is None:
            time.sleep(0.02)
        run.send_signal(signal.SIGTERM)
        printed = run.communicate()[0]
    assert run.returncode == 130
    assert "all_reduce" in printed and "interrupted" in printed
    assert not Path(f"/proc/{pid.read_text().strip()}").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reduction", "dtypes"),
    [
        ("sum", "all"),
        ("prod", "all"),
        ("max", "bool,int8,bfloat16"),
        ("bxor", "bool,uint16"),
        ("avg", "float16,complex64"),
    ],
)
def test_dtypes_and_reductions(reduction, dtypes):
    report = report_of(
        "-n", "3", "--ops", "all", "--sizes", "5000", "--reduction", reduction, "--dtypes", dtypes
    )
    assert {row["dtype"] for row in report["cases"]} == set(DTYPES if dtypes == "all" else dtypes.split(","))


@pytest.mark.slow
@pytest.mark.timeout(240)
@pytest.mark.parametrize(
    ("subject", "peers"), [("collrt", "mpi,gloo"), ("torch-collrt", "collrt"), ("mpi-collrt", "collrt")]
)
def test_real_libraries_and_the_plot(subject, peers, tmp_path):
    from matplotlib.image import imread

    chosen = ["--subject", subject, "--against", peers, "--peers", tmp_path, "--rounds", "1"]
    report = report_of(*chosen, "-n", "3", "--ops", "all", "--sizes", "64,4K", "--plot", tmp_path / "out.png")
    assert all(len(row["microseconds"]) == 2 + peers.count(",") for row in report["cases"])
    assert imread(tmp_path / "out.png").std() > 0

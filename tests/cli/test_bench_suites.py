import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from collrt._cli.bench import options
from collrt._cli.bench.bench_worker.suites import patterns

BENCH = [sys.executable, "-m", "collrt._cli.bench", "-q", "--batch-seconds", "0.00001", "--rounds", "1"]


def test_collrts_own_requests_and_groups():
    table = subprocess.check_output([*BENCH, "--suite", "requests", "-n", "3"], text=True).splitlines()
    assert table[1].split() == ["op", "size", "collrt"]
    assert [line.split()[0] for line in table[2:]] == ["halo", "polled_halo", *patterns.SUMS]


@pytest.mark.slow
def test_mpi_patterns_beside_a_peer(tmp_path):
    command = [*BENCH, "--suite", "patterns", "--against", "mpi", "--peers", tmp_path, "--json", "-"]
    cases = json.loads(subprocess.check_output([*command, "-n", "3"]))["cases"]
    assert [case["op"] for case in cases] == [*patterns.EXCHANGES, *patterns.SUMS]
    assert all(case["lead"] > 0 for case in cases)


@pytest.mark.parametrize("name", ["halo", "polled_sum"])
def test_a_pattern_that_does_nothing_is_wrong(name):
    ring = patterns.Ring(SimpleNamespace(rank=0, size=3), 64)
    setattr(ring, name, lambda: None)
    assert not ring.program(name, 64).correct


@pytest.mark.parametrize(
    ("args", "message"),
    [("--against gloo", "'gloo' is not one of"), ("--live", "--live is for single calls")],
)
def test_a_suite_refuses_what_it_cannot_do(args, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        options.parse(["--suite", "patterns", *args.split()])
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_the_analysis_beside_numpy_and_dask(tmp_path):
    command = [*BENCH, "--suite", "analysis", "--against", "all", "--sizes", "1M", "--json", "-"]
    (case,) = json.loads(subprocess.check_output([*command, "--plot", tmp_path / "out.png"]))["cases"]
    assert list(case["microseconds"]) == ["pool", "numpy", "dask"] and case["lead"] > 0

"""The examples and the benchmarks, run as a user would. Each checks its own result."""

import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
slow = pytest.mark.slow


def launch(ranks, script, *args):
    command = [sys.executable, "-m", "collrt", "-n", str(ranks), EXAMPLES / script, *args]
    return subprocess.check_output(command, text=True)


@pytest.mark.parametrize(
    ("ranks", "size"), [(3, 10), pytest.param(1, 16, marks=slow), pytest.param(8, 5, marks=slow)]
)
def test_fft3d(ranks, size):
    assert "matches np.fft.fftn" in launch(ranks, "fft3d.py", "--size", str(size))


@slow
def test_the_benchmark_runs():
    assert "shards" in launch(3, "benchmarks/redistribute.py", "collrt", "--side", "301", "--repeats", "2")


@pytest.mark.parametrize(
    ("script", "size"),
    [
        pytest.param("kmeans.py", 5001, marks=slow),
        pytest.param("heat.py", 200, marks=slow),
        pytest.param("sort.py", 800_001, marks=slow),
    ],
)
def test_numpy_programs(script, size):
    assert "matches that of a single process" in launch(3, script, "--size", str(size))


@slow
@pytest.mark.timeout(180)
def test_the_benchmark_against_numpy_and_dask_runs():
    command = [sys.executable, EXAMPLES / "benchmarks/array_programs.py", "--scale=0.001", "--rounds=1"]
    assert subprocess.check_output(command, text=True).count("; lead") == 9

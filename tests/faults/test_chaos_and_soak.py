"""Short runs of `make chaos` and `make soak`, and proof that each can fail."""

import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent


def run(script, options, sabotage=""):
    code = (
        f"import collrt, os, runpy\n{sabotage}\nrunpy.run_path({str(FOLDER / script)!r}, run_name='__main__')"
    )
    return subprocess.run([sys.executable, "-c", code, *options.split()], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("jobs", "seed"), [(20, 1), pytest.param(150, 2, marks=[pytest.mark.slow, pytest.mark.timeout(300)])]
)
def test_chaos(jobs, seed):
    result = run("chaos.py", f"--jobs {jobs} --seed {seed}")
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    assert result.stdout.startswith(f"{jobs} jobs") and ": 0 failed" in result.stdout


def test_soak():
    result = run("soak.py", "--calls 1500")
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    assert result.stdout.endswith("\nflat\n")


@pytest.mark.slow
def test_chaos_finds_wrong_results():
    result = run("chaos.py", "--jobs 10", "collrt.all_gather = lambda *_, **rest: collrt.barrier(**rest)")
    assert result.returncode == 1 and "WrongResultError" in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("leak", "measure"),
    [("os.dup(2)", "descriptors"), ("collrt.empty(1)", "shared KiB"), ("b'x' * (1 << 20)", "private KiB")],
)
def test_soak_finds_leaks(leak, measure):
    sabotage = f"kept, real = [], collrt.wait_all; collrt.wait_all = lambda: (kept.append({leak}), real())"
    result = run("soak.py", "--calls 3000", sabotage)
    assert result.returncode == 1 and result.stdout.endswith(f"NOT FLAT: {measure}\n")

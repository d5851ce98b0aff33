"""Each example checks its own result and says so; these tests run them as a user would."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
slow = pytest.mark.slow
few_ranks = pytest.mark.parametrize("ranks", [pytest.param(1, marks=slow), pytest.param(2, marks=slow), 3])


def run(name, *args, ranks=None):
    launcher = ["-m", "collrt", "-n", str(ranks)] if ranks else []
    done = subprocess.run([sys.executable, *launcher, EXAMPLES / name, *args], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("ranks", [None, 3, pytest.param(2, marks=slow), pytest.param(8, marks=slow)])
def test_demo(ranks):
    printed = run("demo.py", ranks=ranks)
    assert printed.count("correct") == 5
    assert "bit for bit" in printed


@few_ranks
def test_mixture_of_experts(ranks):
    assert "matches that of a single process" in run("mixture_of_experts.py", ranks=ranks)


@few_ranks
@pytest.mark.parametrize("args", [["--keys", "100001"], pytest.param([], marks=slow)])
def test_sample_sort(ranks, args):
    assert "matches that of a single process" in run("sample_sort.py", *args, ranks=ranks)


@slow
@few_ranks
def test_train_digits(ranks):
    printed = run("train_digits.py", ranks=ranks)
    assert "match those of a single process" in printed
    assert float(re.search(r"([\d.]+)%", printed)[1]) > 95


@slow
@few_ranks
@pytest.mark.timeout(300)  # the first run downloads 350 MB
def test_generate_gpt2(ranks):
    from huggingface_hub import snapshot_download

    files = ["config.json", "model.safetensors", "tokenizer.json"]
    by_folder = (
        ["--model", snapshot_download("distilbert/distilgpt2", allow_patterns=files)] if ranks == 3 else []
    )
    printed = run("generate_gpt2.py", "Monday, Tuesday, Wednesday,", "--tokens", "5", *by_folder, ranks=ranks)
    assert "Wednesday, Thursday, Friday, Saturday" in printed
    assert "match those of a single process" in printed


@slow
@pytest.mark.timeout(180)
@pytest.mark.parametrize(
    ("line", "ranks", "ratios"),
    [
        ("half_floats.py --kib 4 --rounds 1", 2, 4),
        ("async_calls.py --mib 1 --rounds 1", 2, 4),
        ("messages.py -n 2 --rounds 1 --seconds 0.001 --pending 100", None, 8),
        ("pool_calls.py -n 2 --calls 10 --mb 5", None, 4),
        ("large_arrays.py --mib 1 4", 2, 4),
        ("start_up.py -n 3 --torch-ranks 2 --rounds 1", None, 4),
        ("whole_programs.py -n 2 --rounds 1 --epochs 1 --keys 1000", None, 2),
    ],
)
def test_benchmarks_print_their_ratios(line, ranks, ratios):
    name, *args = line.split()
    assert len(re.findall(r"\d\.\d\dx", run(f"benchmarks/{name}", *args, ranks=ranks))) == ratios


@pytest.mark.parametrize("ranks", [3, pytest.param(8, marks=slow)])
def test_task_farm(ranks):
    assert "matches that of a single process" in run("task_farm.py", "--size", "6", ranks=ranks)


@pytest.mark.parametrize("ranks", [pytest.param(1, marks=slow), 4, pytest.param(6, marks=slow)])
def test_halo_exchange(ranks):
    assert "matches that of a single process" in run("halo_exchange.py", "--size", "11", ranks=ranks)


@pytest.mark.parametrize("ranks", [3, *(pytest.param(each, marks=slow) for each in (1, 2, 4))])
def test_analysis(ranks):
    assert "matches that of a single process" in run("analysis.py", "-n", str(ranks), "--rows", "20011")


@few_ranks
def test_fft3d(ranks):
    assert "matches np.fft.fftn" in run("fft3d.py", "--size", "10", ranks=ranks)


@slow
def test_surviving_failures():
    command = [
        sys.executable,
        "-m",
        "collrt",
        "-n",
        "5",
        "--tolerate",
        "3",
        EXAMPLES / "surviving_failures.py",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "2 of 5 ranks finished, and the weights match" in done.stdout


def test_the_memory_benchmark_reports_kib_for_each_rank():
    after_sum, more = map(int, re.findall(r"(\d+) KiB", run("benchmarks/shared_memory.py", ranks=3)))
    assert 16 <= after_sum <= 128 and 0 < more <= 1536

"""What the algorithms cost on many cores, in the counting model of native/count."""

import functools
import runpy
import subprocess
from pathlib import Path

import pytest

SOURCE = Path(__file__).resolve().parents[2] / "native" / "count"
P, LINE, KIB, MIB = 256, 64, 1 << 10, 1 << 20

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def count(tmp_path_factory):
    build = tmp_path_factory.mktemp("count")
    subprocess.run(["cmake", "-S", SOURCE, "-B", build, "-G", "Ninja"], check=True)
    subprocess.run(["cmake", "--build", build], check=True)
    run = runpy.run_path(str(SOURCE / "table.py"))["count"]

    @functools.cache
    def count(call, nbytes, ranks=P, topology="2x8", algorithm="auto"):
        return run(build / "count", ranks, topology, algorithm, call, nbytes)

    return count


def test_the_model_sees_that_flat_rounds_are_quadratic(count):
    flat = count("barrier", 0, 64, algorithm="oneshot")
    assert (flat["transfers"], flat["chain"], flat["wake_ups"]) == (64 * 63, 1, 64 * 63 // 2)
    assert count("all_reduce", 64 * KIB, 64, algorithm="twoshot")["between_sockets"] * LINE > 32 * 64 * KIB


@pytest.mark.parametrize(
    ("call", "nbytes"),
    [("barrier", 0), ("all_reduce", 8), ("all_reduce", 64), ("reduce", 64), ("broadcast", 64)],
)
def test_a_small_call_takes_one_round_and_a_few_transfers_per_rank(count, call, nbytes):
    counts = count(call, nbytes)
    assert counts["rounds"] == 1
    assert P <= counts["transfers"] <= 8 * P
    assert counts["chain"] <= 40


@pytest.mark.parametrize(
    ("call", "nbytes", "total"),
    [
        ("all_reduce", 256 * KIB, 256 * KIB),
        ("reduce", 256 * KIB, 256 * KIB),
        ("broadcast", 256 * KIB, 256 * KIB),
        ("reduce_scatter", 2 * KIB, P * 2 * KIB),
    ],
)
def test_large_data_crosses_between_sockets_at_most_four_times(count, call, nbytes, total):
    assert total <= count(call, nbytes)["between_sockets"] * LINE <= 4 * total


def test_a_long_reduction_also_spares_the_links_between_domains(count):
    counts = count("all_reduce", MIB, 64, "2x4")
    assert counts["between_sockets"] * LINE <= 4 * MIB
    assert counts["between_domains"] * LINE <= 2 * 8 * MIB


@pytest.mark.parametrize(
    ("call", "nbytes"),
    [
        *[(call, 64) for call in ("all_reduce", "broadcast", "scan", "all_gather", "all_to_all", "scatter")],
        ("barrier", 0),
        ("all_reduce", 256 * KIB),
    ],
)
def test_a_call_wakes_each_sleeper_about_once(count, call, nbytes):
    assert P - 1 <= count(call, nbytes)["wake_ups"] <= 2 * P


@pytest.mark.parametrize("call", ["gather", "hot_piece"])
def test_the_rounds_of_one_large_piece_do_not_depend_on_the_ranks(count, call):
    assert count(call, MIB, 32)["rounds"] == count(call, MIB, 128)["rounds"] <= 5


@pytest.mark.parametrize("ranks", [64, 256])
@pytest.mark.parametrize(("call", "nbytes"), [("all_reduce", 260), ("all_reduce", 4096), ("all_to_all", 8)])
def test_memory_follows_the_data(count, ranks, call, nbytes):
    assert count(call, nbytes, ranks)["reserved_bytes"] <= 128 * KIB * ranks


@pytest.mark.parametrize("call", ["barrier", "all_reduce", "broadcast"])
def test_up_to_eight_ranks_stay_flat_on_any_topology(count, call):
    counts = count(call, 8, 8)
    assert counts["chain"] == 1
    assert counts == count(call, 8, 8, algorithm="oneshot")

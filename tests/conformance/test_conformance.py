"""The one suite, under every way to run ranks and every setting that picks another path."""

import ctypes
import platform
import subprocess
import sys

import numpy as np
import pytest
from conformance import oracle, run
from conformance.trial import CHECKS

import collrt
from collrt import _native

TINY, USUAL = 1024, 1 << 20
slow = pytest.mark.slow, pytest.mark.timeout(900)


def launch(size, filters):
    command = [sys.executable, "-m", "collrt", "-n", str(size), run.__file__, *filters]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return [line.split()[1] for line in done.stdout.splitlines() if line.startswith("ok ")]


def spawn(size, filters):
    return collrt.spawn(run.run_checks, size, (filters,))[0]


def simulate(size, filters):
    return collrt.simulate(run.run_checks, size, (filters,))[0]


@pytest.mark.parametrize(
    ("runner", "size", "ring_bytes", "single_copy"),
    [
        (spawn, 1, TINY, 1),
        (spawn, 2, TINY, 1),
        (spawn, 2, TINY, 0),
        (spawn, 3, TINY, 0),
        (spawn, 8, TINY, 1),
        (simulate, 3, TINY, 1),
        (launch, 2, USUAL, 0),
        (launch, 3, USUAL, 1),
        pytest.param(launch, 1, USUAL, 1, marks=slow),
        pytest.param(launch, 8, USUAL, 1, marks=slow),
        pytest.param(launch, 8, TINY, 0, marks=slow),
        pytest.param(spawn, 2, USUAL, 1, marks=slow),
        pytest.param(spawn, 5, 16384, 1, marks=slow),
        pytest.param(simulate, 2, USUAL, 1, marks=slow),
        pytest.param(simulate, 8, TINY, 0, marks=slow),
    ],
)
@pytest.mark.timeout(180)
def test_the_whole_suite(runner, size, ring_bytes, single_copy, monkeypatch):
    monkeypatch.setenv("COLLRT_RING_BYTES", str(ring_bytes))
    monkeypatch.setenv("COLLRT_SINGLE_COPY", str(single_copy))
    assert runner(size, []) == [name for name, check in CHECKS.items() if check.ranks <= size]


@pytest.mark.parametrize(
    ("size", "algorithm", "topology", "ring_bytes"),
    [
        (3, "chain", "2x2", TINY),
        pytest.param(5, "chain", "2x2", TINY, marks=slow),
        pytest.param(3, "tree", "1x2", TINY, marks=slow),
        pytest.param(3, "chain", "2x1", USUAL, marks=slow),
        pytest.param(3, "oneshot", "", 16384, marks=slow),
        pytest.param(3, "twoshot", "", TINY, marks=slow),
        pytest.param(11, "auto", "2x2", TINY, marks=slow),
    ],
)
def test_every_algorithm_and_topology(size, algorithm, topology, ring_bytes, monkeypatch):
    monkeypatch.setenv("COLLRT_ALGORITHM", algorithm)
    monkeypatch.setenv("COLLRT_TOPOLOGY", topology)
    monkeypatch.setenv("COLLRT_RING_BYTES", str(ring_bytes))
    assert spawn(size, []) == [name for name, check in CHECKS.items() if check.ranks <= size]


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_sixty_four_ranks():
    filters = ["calls_blocking", "calls_where", "messages_pass", "messages_stay", "half_floats", "work_runs"]
    assert len(spawn(64, filters)) == len(filters)


@pytest.mark.parametrize(("rank", "size"), [(0, 1), (3, 5)])
def test_the_shape_checks_under_the_fake_back_end(rank, size, monkeypatch):
    monkeypatch.setenv("COLLRT_RING_BYTES", str(TINY))
    collrt.init("fake", rank=rank, world_size=size)
    try:
        passed = run.run_checks(fake=True)
    finally:
        collrt.shutdown()
    assert passed == [name for name, check in CHECKS.items() if check.fake and check.ranks <= size]


@pytest.mark.parametrize("kernels", _native.kernel_names())
@pytest.mark.parametrize(("size", "ring_bytes"), [(2, USUAL), (3, TINY), pytest.param(8, USUAL, marks=slow)])
def test_every_instruction_set(kernels, size, ring_bytes, monkeypatch):
    monkeypatch.setenv("COLLRT_KERNELS", kernels)
    monkeypatch.setenv("COLLRT_RING_BYTES", str(ring_bytes))
    assert len(spawn(size, ["reductions_", "layouts_differ"])) > 5


def flush_subnormals_to_zero():
    """What loading a library built with -ffast-math does to a thread."""
    word, bits = {"x86_64": (7, 0x8040), "aarch64": (0, 1 << 24)}[platform.machine()]
    libm, environment = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 16)()
    assert libm.fegetenv(environment) == 0
    environment[word] |= bits
    assert libm.fesetenv(environment) == 0


@pytest.mark.skipif(platform.machine() not in ("x86_64", "aarch64"), reason="needs this CPU's control bits")
@pytest.mark.parametrize("kernels", _native.kernel_names())
def test_a_rank_that_flushes_subnormals_gets_the_same_bits_and_keeps_its_mode(kernels, monkeypatch):
    monkeypatch.setenv("COLLRT_KERNELS", kernels)
    monkeypatch.setenv("COLLRT_RING_BYTES", str(TINY))
    rng, cases = np.random.default_rng(0), []
    for dtype in oracle.FLOATS:
        for length in (3, 1000):
            values = list(rng.integers(1, 100, (3, length), f"u{dtype.itemsize}").view(dtype))
            cases += [(values, op, oracle.fold(values, op)) for op in ("sum", "avg", "min", "max")]

    def program():
        rank, tiny = collrt.get_rank(), np.array([5], "u4").view("f4")
        if rank == 1:
            flush_subnormals_to_zero()
        for values, op, expected in cases:
            blocking, unattended = values[rank].copy(), values[rank].copy()
            collrt.all_reduce(blocking, op)
            collrt.all_reduce(unattended, op, async_op=True).get_future().result()
            assert blocking.tobytes() == unattended.tobytes() == expected.tobytes(), (expected.dtype, op)
        return int((tiny + tiny).view("u4")[0])

    assert collrt.spawn(program, 3) == [10, 0, 10]

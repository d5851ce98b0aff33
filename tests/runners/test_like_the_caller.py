"""What the ranks of spawn and Pool take from their caller, and what they must not."""

import importlib
import os
import random
import socket
import subprocess
import sys
import threading

import numpy as np
import pytest
import threadpoolctl
from faults.open_files import open_files

import collrt


def in_a_pool(fn, n, args=(), **options):
    with collrt.Pool(n, **options) as pool:
        return pool.run(fn, *args)


both = pytest.mark.parametrize("run", [collrt.spawn, in_a_pool])


@pytest.fixture(scope="module")
def pool():
    with collrt.Pool(2) as made:
        yield made


def notebook(pool):
    """Runs a cell, and returns its `out`."""
    namespace = {"__name__": "cell", "np": np, "pool": pool}
    return lambda cell: exec(cell, namespace) or namespace.pop("out", None)


def python(program, tmp_path, **variables):
    (tmp_path / "program.py").write_text(program)
    given = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    command = [sys.executable, "program.py"]
    done = subprocess.run(command, cwd=tmp_path, env=given | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@both
def test_ranks_draw_different_numbers_unless_the_caller_chose_a_seed(run):
    def draw():
        return np.random.normal(), random.random()

    before = np.random.get_bit_generator()
    try:
        np.random.set_bit_generator(np.random.MT19937())
        np.random.normal()  # it keeps a second one
        assert len(set(np.ravel(run(draw, 3) + run(draw, 2)))) == 10
        np.random.seed(7)
        assert [each[0] for each in run(draw, 2)] == [np.random.normal()] * 2
    finally:
        np.random.set_bit_generator(before)


def threads():
    blas = {each["num_threads"] for each in threadpoolctl.threadpool_info() if each["user_api"] == "blas"}
    return max(blas), os.environ.get("OMP_NUM_THREADS")


@both
def test_ranks_share_the_cpus_and_the_caller_keeps_its_threads(run, monkeypatch):
    for name in "OMP", "OPENBLAS", "MKL":
        monkeypatch.delenv(f"{name}_NUM_THREADS", raising=False)
    monkeypatch.setenv("COLLRT_CPUS", "7")
    with threadpoolctl.threadpool_limits(4, "blas"):
        assert run(threads, 3) == [(2, "2")] * 3 and threads() == (4, None)
        monkeypatch.setenv("OMP_NUM_THREADS", "4")
        assert run(threads, 3) == [(4, "4")] * 3


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_torch_in_the_ranks(tmp_path):
    program = """
import collrt, threadpoolctl, torch, torch.distributed as dist
def work(a):
    limits = {torch.get_num_threads(), *(each["num_threads"] for each in threadpoolctl.threadpool_info())}
    torch.set_num_threads(2)
    dist.init_process_group("collrt")
    dist.all_reduce(total := a + a)
    dist.destroy_process_group()
    return limits, total, torch.rand(1).item()
if __name__ == "__main__":
    torch.set_num_threads(2)
    a = torch.arange(1e6)
    expected = 2 * (a + a)  # this starts OpenMP's threads
    with collrt.Pool(2) as pool:
        results = pool.run(work, a)
    for method in "fork", "spawn":
        results += collrt.spawn(work, 2, (a,), start_method=method)
    assert all(limits == {1} and torch.equal(total, expected) for limits, total, _ in results), results
    assert len({draw for *_, draw in results}) == 6 and torch.get_num_threads() == 2
    assert torch.equal(4 * a, expected)
    torch.manual_seed(3)
    assert collrt.spawn(lambda: torch.rand(1).item(), 2) == [torch.rand(1).item()] * 2
"""
    pytest.importorskip("torch")
    python(program, tmp_path, COLLRT_CPUS="2")


def test_a_pool_follows_the_folder_the_path_and_reloads(pool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "units.py").write_text("SCALE = 1")
    (tmp_path / "physics.py").write_text("from units import SCALE\ndef energy(x): return SCALE * x")
    try:
        physics = importlib.import_module("physics")
        assert pool.run(lambda: (os.getcwd(), physics.energy(3))) == [(str(tmp_path), 3)] * 2
        (tmp_path / "units.py").write_text("SCALE = 100")
        assert pool.run(physics.energy, 3) == [3, 3]
        importlib.reload(sys.modules["units"])
        importlib.reload(physics)
        assert pool.run(physics.energy, 3) == [300, 300]
        (tmp_path / "physics.py").write_text("def energy(x): return -x")
        del sys.modules["physics"]
        assert pool.run(importlib.import_module("physics").energy, 3) == [-3, -3]
    finally:
        del sys.modules["physics"], sys.modules["units"]


def test_globals_that_share_an_object_share_it_on_the_ranks(pool):
    cell = notebook(pool)
    cell("""
class Model:
    def __init__(self): self.weights = [np.zeros(2), np.zeros(9000)]
class Optimizer:
    def __init__(self, weights, rate): self.weights, self.rate = list(weights), rate
def step():
    for each in optimizer.weights: each += optimizer.rate
def show(): return [float(each[0]) for each in model.weights]
model = Model()
optimizer = Optimizer(model.weights, 1)
pool.run(step)
""")
    assert cell("out = pool.run(show)") == [[1, 1]] * 2
    assert (
        cell("optimizer = Optimizer(model.weights, 10); pool.run(step); out = pool.run(show)")
        == [[11, 11]] * 2
    )
    assert (
        cell("first = model.weights[0]; out = pool.run(lambda: first is optimizer.weights[0])") == [True] * 2
    )
    assert cell("first += 100; pool.run(step); out = pool.run(show)") == [[110, 10]] * 2
    assert cell("out = pool.run(lambda: float(first[0]))") == [110] * 2


def test_what_cloudpickle_alone_would_lose(pool):
    cell = notebook(pool)
    cell("""
import dataclasses, typing
WIDTH, P = 3, typing.ParamSpec("P")
def counter():
    count = 0
    def bump(_: typing.Callable[P, int] = int):
        nonlocal count
        count += 1
    return bump, lambda: count
bump, read = counter()
@dataclasses.dataclass(slots=True)
class Point:
    x: int
def make():
    class Wide(Point):
        width = WIDTH
    return Wide(1), Point(2), dataclasses.fields(Point)[0].default is dataclasses.MISSING
init = Point.__init__
""")
    assert cell("pool.run(lambda: bump()); out = pool.run(lambda: read())") == [1, 1]
    wide, point, is_missing = cell("out = pool.run(make)")[0]
    assert (wide.width, wide.x, point.x, is_missing) == (3, 1, 2, True) and isinstance(wide, type(point))
    assert cell("out = Point.__init__ is init")
    assert not pool.run(lambda: {"lock": threading.Lock()})[0]["lock"].locked()


def messages_held():
    with open("/proc/self/maps") as maps:
        return maps.read().count("collrt-message") + len(open_files("collrt-message"))


@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
@both
def test_large_values_arrive_as_private_writable_copies(run, method):
    def change(table, *others):
        table += collrt.get_rank()
        collrt.barrier()
        return table, others

    table = np.arange(1 << 20).reshape(1024, -1)
    frozen = np.arange(9000).astype("M8[s]")
    frozen.flags.writeable = False
    others = table[::2, ::3].copy().T, table.astype("f4")[::2], frozen, np.array([None, "a"]), b"x" * 70000
    before = messages_held()
    results = run(change, 2, (table, *others), start_method=method)
    for rank, (changed, same) in enumerate(results):
        np.testing.assert_array_equal(changed, table + rank)
        np.testing.assert_equal(same, others)
        collrt.spawn(changed.fill, 1, [0])
        changed += 1
        assert changed[-1, -1] == table.size + rank
    del results, changed
    assert messages_held() == before


def test_a_pools_ranks_keep_no_message():
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(1e-6)  # it must not apply to the pool's sockets
    try:
        with collrt.Pool(2) as own:
            assert own.run(len, np.ones(1 << 20)) == [1 << 20] * 2 and own.run(messages_held) == [0, 0]
    finally:
        socket.setdefaulttimeout(before)

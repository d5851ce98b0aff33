"""spawn and Pool with the definitions of a script, of stdin and of a notebook."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from faults.forked_job import eventually
from runners.test_pool import has_ended

SESSION = Path(__file__).with_name("session.py")


@pytest.mark.parametrize(
    "program", [pytest.param(SESSION, marks=pytest.mark.slow), "-"], ids=["a script", "stdin"]
)
def test_a_sessions_definitions_state_and_multiprocessing_objects(program):
    done = subprocess.run(
        [sys.executable, program], input=SESSION.read_text(), capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines() == [
        "state survived fork",
        "inherited [False, False]",
        "state survived spawn",
        "the ranks need the global 'lock'",
    ]


@pytest.mark.slow
def test_a_script_that_joins_at_its_top_and_spawns_from_a_pools_worker(tmp_path):
    (tmp_path / "script.py").write_text(
        "import multiprocessing, multiprocess, collrt\n"
        "collrt.init()\n"
        "def sizes(method):\n"
        "    return collrt.spawn(collrt.get_world_size, 2, start_method=method)\n"
        "if __name__ == '__main__':\n"
        "    with multiprocessing.get_context('fork').Pool(1) as pool:\n"
        "        print(pool.map(sizes, ['fork', 'spawn']))\n"
        "    queue = multiprocess.Queue()\n"
        "    queue.put(0)\n"
        "    collrt.spawn(lambda: [queue.put(1) for _ in range(50)], 2)\n"
        "    print(sum(queue.get(timeout=20) for _ in range(101)))\n"
    )
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[[2, 2], [2, 2]]\n100\n", "")


class Notebook:
    def __init__(self, manager, client):
        self.manager, self.client = manager, client

    def run(self, code, interrupt_on=None):
        """The cell's output, and its error with the traceback."""
        shown, errors = [], []

        def note(message):
            content = message["content"]
            shown.append(content.get("text", ""))
            errors.extend(content.get("traceback", []))
            if interrupt_on and interrupt_on in content.get("text", ""):
                self.manager.interrupt_kernel()

        self.client.execute_interactive(code, output_hook=note, timeout=100, stop_on_error=False)
        return "".join(shown), "".join(errors)


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    from jupyter_client import KernelManager

    for variable in "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR":
        monkeypatch.setenv(variable, str(tmp_path))
    manager = KernelManager(transport="ipc", ip=str(tmp_path / "k"))
    manager.kernel_spec.argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    manager.start_kernel(cwd=tmp_path)
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(100)
        yield Notebook(manager, client)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_in_a_jupyter_kernel(notebook, method):
    run = notebook.run
    assert run(f"import os, time, collrt\npool = collrt.Pool(3, start_method={method!r})") == ("", "")
    cell = """
class Model:
    def __init__(self): self.steps = 0
def make():
    global model
    model = Model()
def train():
    model.steps += len(collrt.all_gather_object(model))
    print("steps", model.steps)
def fail():
    raise ValueError("bad " + "batch")
pool.run(make)
print(os.getpid(), *pool.run(os.getpid))
"""
    kernel, *pids = map(int, run(cell)[0].split())
    assert run("pool.run(train);") == ("steps 3\n" * 3, "")
    error = run("pool.run(lambda: fail() if collrt.get_rank() == 1 else collrt.barrier())")[1]
    assert "bad batch" in error and 'raise ValueError("bad " + "batch")' in error and "rank 1" in error
    stall = "pool.run(lambda: collrt.barrier() if collrt.get_rank() else print('stuck') or time.sleep(600))"
    assert "KeyboardInterrupt" in run(stall, interrupt_on="stuck")[1]
    assert run("pool.run(train);") == ("steps 6\n" * 3, "")
    assert "rank 2 exited with status 9" in run("pool.run(lambda: collrt.get_rank() == 2 and os._exit(9))")[1]
    now = list(map(int, run("pool.run(make); pool.run(train); print(*pool.run(os.getpid))")[0].split()[-3:]))
    assert now[:2] == pids[:2] and now[2] != pids[2]
    assert run(f"print(collrt.spawn(lambda: Model().steps, 2, start_method={method!r}))") == ("[0, 0]\n", "")
    os.kill(kernel, signal.SIGKILL)
    eventually(lambda: all(map(has_ended, now)), "the end of the ranks")


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_the_analysis_example_in_a_jupyter_kernel_with_an_interrupt(notebook, tmp_path):
    run, example = notebook.run, Path(__file__).parents[2] / "examples/analysis.py"
    assert run("import collrt\npool = collrt.Pool(3)") == ("", "")
    assert run(example.read_text().partition("if __name__")[0]) == ("", "")
    shown = run("write_sales('sales.npy', 50_000); table = pool.load('sales.npy'); print(table)")[0]
    assert "shape=(50000, 10)" in shown and "over 3 ranks" in shown
    endless = "analyse(table); print('started', flush=True)\nwhile True: analyse(table)"
    assert "KeyboardInterrupt" in run(endless, interrupt_on="started")[1]
    check = """
expected = analyse(np.load('sales.npy'))
print([np.allclose(np.asarray(result), expected[name]) for name, result in analyse(table).items()])
"""
    assert run(check) == (f"{[True] * 5}\n", "")
    (module := tmp_path / "edited.py").write_text("def answer():\n    return 1\n")
    assert (
        run("%load_ext autoreload\n%autoreload 2\nimport edited\nprint(pool.run(edited.answer))")[0]
        == "[1, 1, 1]\n"
    )
    module.write_text("def answer():\n    return 22\n")
    os.utime(module, (later := module.stat().st_mtime + 5, later))
    assert run("print(edited.answer(), pool.run(edited.answer))") == ("22 [22, 22, 22]\n", "")

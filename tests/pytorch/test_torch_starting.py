"""Fresh interpreters: what the imports load, and the launchers. The other tests fork, with a file store."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(180)]

LAUNCHER = Path(sysconfig.get_path("scripts")) / "collrt-launch"
BENCHMARK = Path(__file__).parents[2] / "examples" / "benchmarks" / "torch_steps.py"
PROGRAM = """
import os, sys
import torch
import torch.distributed as dist

def main(rank=-1, store=None):
    dist.init_process_group("collrt", store, rank=rank, world_size=2 if store else -1)
    total = torch.tensor(dist.get_rank() + 1.0, dtype=torch.bfloat16)
    dist.all_reduce(total, async_op=True).get_future().then(lambda _: None).wait()
    assert "ml_dtypes" not in sys.modules
    os.write(1, b"%d\\n" % total.item())

if __name__ == "__main__":
    torch.multiprocessing.spawn(main, (sys.argv[1],), 2) if sys.argv[1:] else main()
"""


def run(*command, **environment):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"} | environment
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=170)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.parametrize("launcher", ["collrt-launch", "torchrun", "spawn"])
def test_the_backend_needs_no_import(launcher, tmp_path):
    program = tmp_path / "program.py"
    program.write_text(PROGRAM)
    on_loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = {
        "collrt-launch": [LAUNCHER, "-n", "2", program],
        "torchrun": [
            sys.executable,
            "-m",
            "torch.distributed.run",
            *on_loopback,
            "--nproc-per-node=2",
            program,
        ],
        "spawn": [sys.executable, program, f"file://{tmp_path}/store"],
    }[launcher]
    result = run(*command)
    assert result.stdout.split() == ["3", "3"]
    assert launcher == "torchrun" or not result.stderr


def test_the_launcher_makes_collrt_stand_in_for_gloo():
    program = f"""
import runpy
runpy.run_path({str(BENCHMARK.parents[1] / "frameworks" / "plain_ddp.py")!r})
import collrt.torch
assert collrt.torch.is_collrt()
"""
    result = run(LAUNCHER, "--gloo", "-n", "2", "-c", program)
    assert (result.stdout.count("loss"), result.stderr) == (4, "")


def test_collrt_and_torch_do_not_load_each_other():
    program = """
import sys, collrt
for name in collrt.__all__:
    getattr(collrt, name)
assert "torch" not in sys.modules
"""
    run(sys.executable, "-c", program)
    program = "import sys, torch; print(*sorted(name for name in sys.modules if name.startswith('collrt')))"
    assert run(sys.executable, "-c", program).stdout.split() == [
        "collrt",
        "collrt._plugins",
        "collrt._plugins.torch",
    ]


def test_gloo_is_as_it_was():
    """Not a forked case: torch._dynamo registers a backend of its own, which has the same effect."""
    program = """
import torch.distributed as dist
dist.init_process_group("cpu:gloo", store=dist.HashStore(), rank=0, world_size=1)
print(dist.group.WORLD.name())
dist.destroy_process_group()
"""
    result = run(sys.executable, "-c", program)
    assert (result.stdout, result.stderr) == ("gloo\n", "")


def test_an_import_stands_in_for_the_entry_point_which_never_raises():
    program = """
import torch.distributed as dist
assert not dist.is_backend_available("collrt")
import collrt.torch
dist.init_process_group("collrt", store=dist.HashStore(), rank=0, world_size=1)
dist.barrier()
dist.Backend.register_backend = None
collrt._plugins.torch.register()
"""
    run(sys.executable, "-c", program, TORCH_DEVICE_BACKEND_AUTOLOAD="0")


@pytest.mark.parametrize(("what", "rows"), [("steps", 4), ("overhead", 1)])
def test_the_benchmark_runs(what, rows):
    lines = run(
        LAUNCHER, "-n", "2", BENCHMARK, what, "--seconds", "0.01", "--rounds", "1"
    ).stdout.splitlines()
    assert len(lines) == 1 + rows

"""Start-to-end time of a job that makes one call, beside MPI and torchrun.

python examples/benchmarks/start_up.py
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from stopwatch import job_seconds, medians, parse_with_mpi

NUMPY = "import numpy as np\nx = np.ones(4)\n{}\nassert (x == world.size).all()\n"
WITH_COLLRT = "import collrt\nworld = collrt.init()\ncollrt.all_reduce(x)"
WITH_MPI = "from mpi4py import MPI\nworld = MPI.COMM_WORLD\nworld.Allreduce(MPI.IN_PLACE, x)"
TORCH = """import torch, torch.distributed as dist
dist.init_process_group({!r})
dist.all_reduce(x := torch.ones(4))
assert (x == dist.get_world_size()).all()
dist.destroy_process_group()
"""

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("-n", "--ranks", type=int, nargs="*", default=[8, 64], help="of the NumPy job")
parser.add_argument("--torch-ranks", type=int, nargs="*", default=[8], help="of the PyTorch job")
args, _, mpi = parse_with_mpi(parser)
environment = {"GLOO_SOCKET_IFNAME": "lo", **os.environ}


def write(name, program):
    (path := Path(folder, f"{name}.py")).write_text(program)
    return str(path)


def compare(what, ranks, script, modules, peer, peers_job):
    launch = [sys.executable, "-m", "collrt", "-n", str(ranks)]
    jobs = {
        peer: peers_job,
        "collrt": ([*launch, script], environment),
        "with --preload": ([*launch, "--preload", modules, script], environment),
    }
    seconds = medians(job_seconds, jobs, args.rounds)
    theirs = seconds.pop(peer)
    ours = ", ".join(f"{name} {each:.2f} s ({theirs / each:.2f}x)" for name, each in seconds.items())
    print(f"one {what} call on {ranks} ranks: {peer} {theirs:.2f} s, {ours}", flush=True)


with tempfile.TemporaryDirectory() as folder:
    for ranks in args.ranks:
        job = mpi.launch(ranks, [write("with_mpi", NUMPY.format(WITH_MPI))])
        compare("NumPy", ranks, write("with_collrt", NUMPY.format(WITH_COLLRT)), "numpy", mpi.label, job)
    for ranks in args.torch_ranks:
        torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
        job = [*torchrun, "--master-addr=127.0.0.1", write("with_gloo", TORCH.format("gloo"))], environment
        compare("PyTorch", ranks, write("with_backend", TORCH.format("collrt")), "torch", "torchrun", job)

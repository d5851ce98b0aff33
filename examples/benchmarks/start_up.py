"""Start-to-end time of a job that makes one call, beside MPI.

python examples/benchmarks/start_up.py
"""

import argparse
import tempfile
from pathlib import Path

from stopwatch import compare_jobs, parse_with_mpi

PROGRAM = "import numpy as np\nx = np.ones(4)\n{}\nassert (x == world.size).all()\n"
WITH_COLLRT = "import collrt\nworld = collrt.init()\ncollrt.all_reduce(x)"
WITH_MPI = "from mpi4py import MPI\nworld = MPI.COMM_WORLD\nworld.Allreduce(MPI.IN_PLACE, x)"

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("-n", "--ranks", type=int, nargs="+", default=[8, 64])
args, ours, mpi = parse_with_mpi(parser)

with tempfile.TemporaryDirectory() as folder:
    scripts = {ours: Path(folder, "with_collrt.py"), mpi: Path(folder, "with_mpi.py")}
    scripts[ours].write_text(PROGRAM.format(WITH_COLLRT))
    scripts[mpi].write_text(PROGRAM.format(WITH_MPI))
    for ranks in args.ranks:
        jobs = {library: library.launch(ranks, [str(script)]) for library, script in scripts.items()}
        compare_jobs(f"one call on {ranks} ranks", jobs, args.rounds)

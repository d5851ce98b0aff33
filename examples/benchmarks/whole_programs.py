"""Start-to-end time of two examples, on collrt and on mpi4py.

python examples/benchmarks/whole_programs.py
"""

import argparse
from pathlib import Path

from stopwatch import compare_jobs, parse_with_mpi

HERE = Path(__file__).resolve().parent

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("-n", "--ranks", type=int, nargs="+", default=[2, 8])
parser.add_argument("--epochs", default="200", help="for train_digits.py")
parser.add_argument("--keys", default="10000000", help="for sample_sort.py")
args, ours, mpi = parse_with_mpi(parser)

for name, *options in (["train_digits.py", "--epochs", args.epochs], ["sample_sort.py", "--keys", args.keys]):
    program = [str(HERE.parent / name), *options, "--no-check"]
    for ranks in args.ranks:
        jobs = {
            ours: ours.launch(ranks, program),
            mpi: mpi.launch(ranks, [str(HERE / "on_mpi.py"), *program]),
        }
        compare_jobs(f"{name} on {ranks} ranks", jobs, args.rounds)

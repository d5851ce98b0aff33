"""A step of examples/train_jax.py on collrt and on Gloo, in turns."""

import argparse
import re
import statistics
import subprocess
import sys
from pathlib import Path

EXAMPLE = str(Path(__file__).parents[1] / "train_jax.py")
ON_GLOO = """
import runpy, sys
from collrt._cli.bench.bench_worker.suites.jax import use_gloo
use_gloo()
runpy.run_path(sys.argv[1])
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("-n", default="2", metavar="RANKS")
parser.add_argument("--rounds", type=int, default=3)
options = parser.parse_args()


def microseconds(*words):
    command = [sys.executable, "-m", "collrt", "-n", options.n, *words, EXAMPLE]
    return float(re.search(r"took (\d+) us", subprocess.check_output(command, text=True))[1])


rounds = [(microseconds("--jax"), microseconds("-c", ON_GLOO)) for _ in range(options.rounds)]
ours, gloo = map(statistics.median, zip(*rounds, strict=True))
print(f"a step on {options.n} ranks: collrt {ours:.0f} us, Gloo {gloo:.0f} us, {gloo / ours:.2f}x")

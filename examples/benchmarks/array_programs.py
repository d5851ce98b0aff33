"""Three examples and some single calls on sharded arrays, in one NumPy process, and on Dask arrays.

    python examples/benchmarks/array_programs.py

The rivals take turns, each in a fresh process, and must agree on the results. The data are in memory before
the clock starts. NumPy keeps all its BLAS threads. Dask has one thread and one chunk for each rank, and runs
the heat equation by `map_overlap`, its own form for stencils. Dask arrays have no sort, so it sorts each
chunk and merges them. It sits out the single calls.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from heat import heat
from kmeans import kmeans
from sort import deciles

STEPS = {"kmeans": 10, "heat": 30}


def add_at(x):
    totals = np.zeros_like(x, shape=1000)
    np.add.at(totals, (x * 1000).astype(int), x)
    return (totals**2).sum()


CALLS = {
    "argsort": lambda x: x[np.argsort(x)[len(x) // 3]],
    "argpartition": lambda x: x[np.argpartition(x, len(x) // 3)[len(x) // 3]],
    "partition": lambda x: np.partition(x, len(x) // 3)[len(x) // 3],
    "median": np.median,
    "unique": lambda x: np.unique((x * 1000).astype(int), return_inverse=True)[1].sum(),
    "add.at": add_at,
}
PROGRAMS = ["kmeans", "heat", "sort", *CALLS]
CENTERS = np.random.default_rng(1).random((16, 8))


def shape_of(program, scale):
    side = max(8, int(3000 * scale**0.5))
    return {"kmeans": (int(1e6 * scale), 8), "heat": (side, side)}.get(program, (int(2e7 * scale),))


def run(program, x):
    """A number that depends on the whole computation."""
    if program in CALLS:
        return float(CALLS[program](x))
    if program == "kmeans":
        return float((kmeans(x, CENTERS, STEPS[program]) ** 2).sum())
    return float((heat(x, STEPS[program]) if program == "heat" else deciles(x)).sum())


def smooth(block):
    result = block.copy()
    neighbours = block[2:, 1:-1] + block[:-2, 1:-1]
    neighbours += block[1:-1, 2:]
    neighbours += block[1:-1, :-2]
    np.multiply(neighbours, 0.25, out=result[1:-1, 1:-1])
    return result


def run_dask(program, x):
    if program == "kmeans":
        centers = CENTERS
        for _ in range(STEPS[program]):
            centers = kmeans(x, centers, 1).compute()
        return float((centers**2).sum())
    if program == "heat":
        x[0] = 100
        for _ in range(STEPS[program]):
            x = x.map_overlap(smooth, depth={0: 1, 1: 0}, boundary="none", dtype=x.dtype)
        return float(x.sum().compute())
    ordered = x.map_blocks(np.sort).rechunk(-1).map_blocks(np.sort, kind="stable").compute()
    return float(ordered[np.arange(11) * (len(x) - 1) // 10].sum())


def measure(rival, program, scale, ranks):
    """Print the time and result of the second of two runs."""
    shape, rank = shape_of(program, scale), 0
    for _ in range(2):
        if rival == "collrt":
            import collrt
            from collrt import sharding

            rank = collrt.init().rank
            x = sharding.random(shape, sharding.Sharding(sharding.Mesh(ranks), [sharding.Shard(0)]), seed=0)
            collrt.barrier()
        else:
            x = np.random.default_rng(0).random(shape)
        if rival == "Dask":
            import dask.array

            dask.config.set(scheduler="threads", num_workers=ranks)
            x = dask.array.from_array(x, (-(-len(x) // ranks), *shape[1:]), name=False).persist()
        start = time.perf_counter()
        result = (run_dask if rival == "Dask" else run)(program, x)
        seconds = time.perf_counter() - start
    if rank == 0:
        print(json.dumps([seconds, result]))


def start(rival, program, args):
    launcher = ["-m", "collrt", "-n", str(args.ranks)] if rival == "collrt" else []
    options = ["--measure", rival, "--programs", program, "--scale", str(args.scale), "-n", str(args.ranks)]
    threads = {} if rival == "NumPy" else {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    output = subprocess.check_output(
        [sys.executable, *launcher, __file__, *options], env=os.environ | threads
    )
    return json.loads(output[output.rindex(b"[") :])


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("-n", "--ranks", type=int, default=2)
parser.add_argument("--programs", nargs="+", default=PROGRAMS, choices=PROGRAMS)
parser.add_argument("--scale", type=float, default=1, help="a factor on the number of elements")
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--measure", help=argparse.SUPPRESS)
args = parser.parse_args()

for program in args.programs:
    if args.measure:
        measure(args.measure, program, args.scale, args.ranks)
        continue
    rivals = ["collrt", "NumPy"] + ["Dask"] * (program not in CALLS)
    runs = np.array([[start(rival, program, args) for rival in rivals] for _ in range(args.rounds)])
    if not np.allclose(runs[..., 1], runs[0, 0, 1], rtol=1e-9):
        sys.exit(f"{program}: the results differ: {runs[..., 1].tolist()}")
    ours, *others = map(statistics.median, runs[..., 0].T)
    times = ", ".join(f"{rival} {seconds:.3f} s" for rival, seconds in zip(rivals[1:], others, strict=True))
    leads = " and ".join(f"{seconds / ours:.2f}x" for seconds in others)
    print(
        f"{program} {shape_of(program, args.scale)}: collrt on {args.ranks} ranks {ours:.3f} s, "
        f"{times}; lead {leads}",
        flush=True,
    )

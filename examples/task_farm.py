"""A task farm: the rows of a Mandelbrot image, whose costs differ widely.

Rank 0 gives the next row to whichever worker answers first. Tasks and results are ordinary Python objects.

    collrt-launch -n 4 examples/task_farm.py
"""

import argparse

import numpy as np

import collrt

MAX_STEPS = 200


def escape_times(row, size):
    c = np.linspace(-2, 0.6, size) + 1j * (2.6 * row / size - 1.3)
    z, steps = np.zeros_like(c), np.zeros(size, np.int32)
    for _ in range(MAX_STEPS):
        if not (inside := abs(z) <= 2).any():
            break
        z[inside] = z[inside] ** 2 + c[inside]
        steps += inside
    return steps


def work():
    while (task := collrt.recv_object(src=0)) is not None:
        collrt.send_object((collrt.get_rank(), task["row"], escape_times(**task)), dst=0)


def farm(workers, size):
    tasks = ({"row": row, "size": size} for row in range(size))
    image, done_by = np.empty((size, size), np.int32), dict.fromkeys(workers, 0)
    for worker in workers:
        collrt.send_object(next(tasks, None), worker)
    for _ in range(size):
        worker, row, image[row] = collrt.recv_object()
        done_by[worker] += 1
        collrt.send_object(next(tasks, None), worker)
    return image, done_by


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--size", type=int, default=400)
args = parser.parse_args()

world = collrt.init()
if world.size < 2:
    parser.error("a farm needs a worker: start at least two ranks")
if world.rank:
    work()
else:
    image, done_by = farm(range(1, world.size), args.size)
    print("rows by worker:", done_by)
    assert np.array_equal(image, [escape_times(row, args.size) for row in range(args.size)])
    print("The image matches that of a single process.")

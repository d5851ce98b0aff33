"""Fits a linear model by gradient descent, and goes on while ranks are killed.

    collrt-launch -n 4 --tolerate 2 examples/surviving_failures.py

Every rank holds the data and the weights, and computes the gradient of its share of the rows. After a death
the survivors shrink the group, divide the rows again, and continue from the newest weights among them.
"""

import os
import signal

import numpy as np

import collrt

STEPS, RATE = 60, 0.5

random = np.random.default_rng(0)
inputs = random.normal(size=(4096, 16))
targets = inputs @ random.normal(size=16)


def gradient(weights, rows):
    return inputs[rows].T @ (inputs[rows] @ weights - targets[rows]) / len(inputs)


def recover(group, step, weights):
    """A call can succeed on some ranks and fail on others, so the survivors may be a step apart."""
    while True:
        group = collrt.shrink(group)
        try:
            return group, *max(collrt.all_gather_object((step, weights), group), key=lambda state: state[0])
        except collrt.PeerLostError:
            continue


world = group = collrt.init()
dies_at = 7 * (world.rank + 1) if world.rank % 2 == 0 and world.size > 1 else None
step, weights = 0, np.zeros(16)
while step < STEPS:
    if step == dies_at:
        os.kill(os.getpid(), signal.SIGKILL)
    total = gradient(weights, slice(group.rank, None, group.size))
    try:
        collrt.all_reduce(total, group=group)
    except collrt.PeerLostError as error:
        group, step, weights = recover(group, step, weights)
        if group.rank == 0:
            print(f"step {step}: {error}; going on with ranks {group.ranks}")
    else:
        step, weights = step + 1, weights - RATE * total

expected = np.zeros(16)
for _ in range(STEPS):
    expected -= RATE * gradient(expected, slice(None))
np.testing.assert_allclose(weights, expected, rtol=1e-9)
if group.rank == 0:
    print(f"{group.size} of {world.size} ranks finished, and the weights match those of a single process.")

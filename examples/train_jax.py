"""Data-parallel training in plain JAX: each rank has part of the batch, and the compiler sums the gradients.

collrt-launch --jax -n 4 examples/train_jax.py
"""

import itertools
import time

import jax
import jax.numpy as jnp
import numpy as np

STEPS, ROWS, WIDTHS = 300, 240, (32, 128, 128, 1)


def loss(layers, x, y):
    for weights in layers[:-1]:
        x = jnp.tanh(x @ weights)
    return jnp.mean((x @ layers[-1] - y) ** 2)


@jax.jit
def step(layers, x, y):
    value, gradients = jax.value_and_grad(loss)(layers, x, y)
    return [weights - 0.02 * gradient for weights, gradient in zip(layers, gradients, strict=True)], value


def train(layers, x, y):
    """The first and last loss, and the seconds for a step once it is compiled."""
    layers, first = jax.block_until_ready(step(layers, x, y))
    start = time.perf_counter()
    for _ in range(STEPS):
        layers, last = step(layers, x, y)
    return float(first), float(last), (time.perf_counter() - start) / STEPS


jax.distributed.initialize()
mesh = jax.sharding.Mesh(np.array(jax.devices()), ("batch",))


def place(whole, *spec):
    return jax.make_array_from_callback(whole.shape, jax.NamedSharding(mesh, jax.P(*spec)), whole.__getitem__)


random = np.random.default_rng(0)
x = random.standard_normal((ROWS - ROWS % mesh.size, WIDTHS[0]), np.float32)
y = np.sin(x[:, :1]) + x[:, 1:2] * x[:, 2:3]
layers = [random.standard_normal(shape, np.float32) / shape[0] ** 0.5 for shape in itertools.pairwise(WIDTHS)]

first, last, seconds = train([place(weights) for weights in layers], place(x, "batch"), place(y, "batch"))
if jax.process_index() == 0:
    np.testing.assert_allclose(last, train(layers, x, y)[1], rtol=1e-2)
    print(f"The loss fell from {first:.3f} to {last:.3f}, which matches that of a single process.")
    print(f"A step on {mesh.size} ranks took {seconds * 1e6:.0f} us.")

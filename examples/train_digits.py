"""Data-parallel training of a small network on scikit-learn's handwritten digits.

Each rank takes its share of every batch. A layer's gradient is one bucket, which is summed in
the background while the layers below it are still being differentiated.

    pip install scikit-learn
    collrt-launch -n 4 examples/train_digits.py
"""

import argparse
import time
from itertools import pairwise

import numpy as np

import collrt

WIDTHS = (64, 256, 128, 10)
BATCH, RATE, HELD_OUT = 128, 0.2, 297


def load():
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    return (images[order] / 16).astype(np.float32), labels[order]


def forward(layers, x):
    """Every layer's input, then the logits. A layer's last row is its bias."""
    values = [x]
    for layer in layers:
        y = values[-1] @ layer[:-1] + layer[-1]
        values.append(y if layer is layers[-1] else np.tanh(y))
    return values


def gradients(layers, x, labels, batch_size):
    """This share's part of the batch's mean gradient, from the last layer to the first."""
    *inputs, logits = forward(layers, x)
    error = np.exp(logits - logits.max(axis=1, keepdims=True))
    error /= error.sum(axis=1, keepdims=True)
    error[np.arange(len(labels)), labels] -= 1
    error /= batch_size
    for depth in reversed(range(len(layers))):
        yield layers[depth], np.vstack([inputs[depth].T @ error, error.sum(axis=0)])
        if depth:
            error = (error @ layers[depth][:-1].T) * (1 - inputs[depth] ** 2)


def train(images, labels, epochs, rank=0, size=1):
    rng = np.random.default_rng(1)  # the same weights and batches on every rank
    layers = [rng.standard_normal((n + 1, m), np.float32) / n**0.5 for n, m in pairwise(WIDTHS)]
    for _ in range(epochs):
        for batch in np.array_split(rng.permutation(len(labels)), len(labels) // BATCH):
            mine, buckets = batch[rank::size], []
            for layer, bucket in gradients(layers, images[mine], labels[mine], len(batch)):
                work = collrt.all_reduce(bucket, async_op=True) if size > 1 else None
                buckets.append((layer, bucket, work))
            for layer, bucket, work in buckets:
                if work is not None:
                    work.wait()
                layer -= RATE * bucket
    return layers


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--epochs", type=int, default=40)
parser.add_argument("--no-check", action="store_true", help="skip the run in a single process")
args = parser.parse_args()

world = collrt.init()
images, labels = collrt.broadcast_object(load() if world.rank == 0 else None)
training = images[HELD_OUT:], labels[HELD_OUT:]
start = time.perf_counter()
layers = train(*training, args.epochs, world.rank, world.size)
if world.rank == 0:
    print(f"{args.epochs} epochs on {world.size} ranks in {time.perf_counter() - start:.2f} s")
    guesses = forward(layers, images[:HELD_OUT])[-1].argmax(axis=1)
    print(f"accuracy on held-out digits: {np.mean(guesses == labels[:HELD_OUT]):.1%}")
    if not args.no_check:
        for together, alone in zip(layers, train(*training, args.epochs), strict=True):
            np.testing.assert_allclose(together, alone, atol=1e-4)
        print("The weights match those of a single process.")

"""One mixture-of-experts layer, with the experts spread over the ranks.

A router picks two experts for each token. Tokens travel to the ranks that hold those experts,
and the answers travel back. Batches differ in length and some are empty, so splits are uneven
or zero, and no rank knows in advance how much it will get.

    collrt-launch -n 4 examples/mixture_of_experts.py
"""

import numpy as np

import collrt
from collrt import functional

EXPERTS, CHOSEN, WIDTH, HIDDEN = 8, 2, 64, 256
BATCHES = (500, 0, 37, 120)  # tokens on rank 0, 1, 2, ...


def make_expert(number):
    rng = np.random.default_rng([1, number])
    up = rng.standard_normal((WIDTH, HIDDEN), np.float32) / WIDTH**0.5
    down = rng.standard_normal((HIDDEN, WIDTH), np.float32) / HIDDEN**0.5
    return lambda x: np.maximum(x @ up, 0) @ down


def route(tokens):
    """Each token's experts and their weights. Low numbers are the popular ones."""
    router = np.random.default_rng(2).standard_normal((WIDTH, EXPERTS), np.float32) / WIDTH**0.5
    scores = tokens @ router - np.linspace(0, 3, EXPERTS, dtype=np.float32)
    choices = np.argsort(-scores, axis=1)[:, :CHOSEN]
    weights = np.exp(np.take_along_axis(scores, choices, axis=1))
    return choices, weights / weights.sum(axis=1, keepdims=True)


def layer(tokens, local_experts, size):
    choices, weights = route(tokens)
    owners = choices.ravel() % size
    order = np.argsort(owners, kind="stable")
    sends = np.bincount(owners, minlength=size)

    # Both exchanges start at once, and each discovers what this rank receives.
    arrived = functional.all_to_all_single(tokens[order // CHOSEN], input_split_sizes=sends)
    wanted = functional.all_to_all_single(choices.ravel()[order], input_split_sizes=sends)
    answers = np.empty_like(arrived)
    for number, expert in local_experts.items():
        rows = np.flatnonzero(wanted == number)
        answers[rows] = expert(arrived[rows])

    returned = np.empty((len(order), WIDTH), np.float32)
    returned[order] = functional.all_to_all_single(answers, sends, arrived.split_sizes)
    return np.einsum("tc,tcw->tw", weights, returned.reshape(-1, CHOSEN, WIDTH)), sends


def layer_in_one_process(tokens):
    choices, weights = route(tokens)
    answers = np.stack([make_expert(number)(tokens) for number in range(EXPERTS)], axis=1)
    return np.einsum("tc,tcw->tw", weights, np.take_along_axis(answers, choices[..., None], axis=1))


world = collrt.init()
count = BATCHES[world.rank % len(BATCHES)]
tokens = np.random.default_rng([0, world.rank]).standard_normal((count, WIDTH), np.float32)
experts = {number: make_expert(number) for number in range(world.rank, EXPERTS, world.size)}

result, sends = layer(tokens, experts, world.size)
np.testing.assert_allclose(result, layer_in_one_process(tokens), atol=1e-4)
traffic = collrt.gather_object(sends)
if world.rank == 0:
    print(f"tokens sent, from each rank (row) to each rank (column):\n{np.array(traffic)}")
    print("The output matches that of a single process.")

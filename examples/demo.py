"""A tour of the four collectives and an async handle, on any number of ranks.

collrt-launch -n 8 examples/demo.py
"""

import time

import numpy as np

import collrt

world = collrt.init()
rank, size = world.rank, world.size
share = 262_144 // size  # so that an array has about 1 MiB


def data(of_rank):
    """Any rank can rebuild any rank's input, and so check its own results."""
    return np.random.default_rng(of_rank).standard_normal(share * size, np.float32)


def show(what, call, result, expected):
    call()
    assert np.array_equal(result, expected), f"rank {rank} got a wrong result from {what}"
    collrt.barrier()
    start = time.perf_counter()
    for _ in range(20):
        call()
    if rank == 0:
        print(f"  {what:<37} correct, {(time.perf_counter() - start) / 20 * 1e6:7.0f} us a call")


if rank == 0:
    print(f"collrt on {size} rank{'s' * (size > 1)}, with about 1 MiB of float32 each:")
mine = slice(rank * share, (rank + 1) * share)
total = sum(data(r) for r in range(size))  # collrt adds in rank order too, so the bits agree

summed = data(rank)
show("all_reduce", lambda: collrt.all_reduce(summed), summed, total)

x, whole, part = data(rank), np.empty_like(total), np.empty(share, np.float32)
heads = np.concatenate([data(r)[:share].copy() for r in range(size)])
show("all_gather", lambda: collrt.all_gather(whole, x[:share]), whole, heads)
show("reduce_scatter", lambda: collrt.reduce_scatter(part, x), part, total[mine])

# Uneven splits: rank r is sent r + 1 pieces by everyone.
piece = share // size
sends, receives = [(r + 1) * piece for r in range(size)], [(rank + 1) * piece] * size
inbox, outbox = np.empty(sum(receives), np.float32), x[: sum(sends)]
letters = np.concatenate([data(r)[sum(sends[:rank]) :][: sends[rank]].copy() for r in range(size)])
exchange = "all_to_all_single, uneven splits"
show(exchange, lambda: collrt.all_to_all_single(inbox, outbox, receives, sends), inbox, letters)


def overlapped():
    work = collrt.all_reduce(summed, async_op=True)
    x[:1000].sum()  # Python is free to compute while the sum advances
    work.wait()


summed = data(rank)
show("all_reduce, async handle", overlapped, summed, total)
collrt.barrier()
if rank == 0:
    print("Every result matches NumPy bit for bit, on every rank.")

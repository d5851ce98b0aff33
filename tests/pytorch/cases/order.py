"""Calls that take several steps, or have callbacks, keep their place in the group's order."""

import time

import pytest
import torch
import torch.distributed as dist

from .harness import announce, assert_same, join, ranks, stand_in_for_gloo, wait_for


def pending_sum(rank, shape=(2, 2)):
    """A tensor that is still to be summed on rank 0."""
    dist.barrier()
    time.sleep(0.05 * bool(rank))
    dist.all_reduce(tensor := torch.ones(shape), async_op=True)
    return tensor


@ranks(2, backend=None)
def packed_and_scaled_tensors_are_read_in_their_turn(rank, size):
    stand_in_for_gloo()
    join(rank, size, "gloo")
    triple = dist._make_nccl_premul_sum(3.0)
    for async_op in False, True:
        rows, piece = [torch.zeros(2, 2), torch.zeros(2, 2)], torch.zeros(1, 2)
        dist.all_gather(rows, pending_sum(rank).t(), async_op=async_op)
        dist.all_gather(negated := [torch.zeros(2, 2), torch.zeros(2, 2)], pending_sum(rank)._neg_view())
        dist.reduce_scatter_single(piece, pending_sum(rank), triple, async_op=async_op)
        dist.all_reduce(scaled := pending_sum(rank), triple, async_op=async_op)
        dist.all_reduce(strided := pending_sum(rank).t(), async_op=async_op)
        dist.group.WORLD.allreduce([several := pending_sum(rank), torch.ones(2, 2)])
        dist.barrier()
        results = [torch.stack(rows), torch.stack(negated), piece, scaled, strided, several]
        assert [result.unique().tolist() for result in results] == [[2], [-2], [12], [12], [4], [6]]


@ranks(3)
def averages_of_integers_are_exact(rank, size):
    for dtype in torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64:
        low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        rows = [
            [high, low, high - member, low + member**2, (low, high, 3)[member], 0] for member in range(size)
        ]
        sums = [sum(column) for column in zip(*rows, strict=True)]
        expected = torch.tensor(
            [abs(total) // size * (1 if total > 0 else -1) for total in sums], dtype=dtype
        )
        whole, rooted, piece = (torch.tensor(rows[rank], dtype=dtype) for _ in range(3))
        dist.reduce_scatter_single(piece := piece[:2], whole, dist.ReduceOp.AVG)
        dist.all_reduce(whole, dist.ReduceOp.AVG, async_op=True).wait()
        dist.reduce(rooted, 1, dist.ReduceOp.AVG)
        assert_same([whole, piece], [expected, expected[2 * rank : 2 * rank + 2]])
        assert rooted.tolist() == (expected.tolist() if rank == 1 else rows[rank])


@ranks(2)
def a_chain_of_callbacks_keeps_its_order_around_another_call(rank, size):
    def total(number):
        return dist.all_reduce(torch.tensor([number]), async_op=True).get_future()

    if rank:
        wait_for("issued")
    first = total(1).then(lambda done: done.value())
    if rank:
        first.wait()
    between = total(10)
    last = first.then(lambda _: total(100).wait())
    announce("issued")
    assert [future.wait()[0].item() for future in (first, between, last)] == [2, 20, 200]


@ranks(2)
def a_callback_that_waits_for_a_later_call_raises(rank, size):
    if rank:
        wait_for("issued")
    future = dist.all_reduce(torch.ones(1), async_op=True).get_future()
    waiting = future.then(lambda _: rank or later.wait())
    later = dist.all_reduce(tensor := torch.ones(1), async_op=True)
    announce("issued")
    if not rank:
        with pytest.raises(RuntimeError, match="waits for a later call"):
            waiting.wait()
    assert later.wait() and tensor.item() == 2

"""Refusals, errors, and the ways in which a program starts and ends."""

import datetime
import gc
import io
import os
import signal
import sys
import time
import warnings

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
from torch.nn.parallel import DistributedDataParallel

import collrt
from collrt.torch._future import CallFuture

from .harness import HAS_BACKEND, announce, assert_same, fold, is_collrt, join, ranks, values, wait_for

BRIEFLY = datetime.timedelta(seconds=0.3)


def check_usable(rank, size):
    dist.all_reduce(tensor := torch.tensor(rank + 1))
    assert tensor == size * (size + 1) // 2


class OnGpu(torch.Tensor):
    is_cpu, device = False, torch.device("cuda", 0)


@ranks(2)
def bad_arguments_leave_the_group_usable(rank, size):
    sharded = distribute_tensor(torch.ones(4), init_device_mesh("cpu", (size,)), [Shard(0)])
    freed = torch.ones(8)[2:]
    freed.untyped_storage().resize_(0)
    group, four = dist.group.WORLD, torch.ones(4)
    refusals = [
        (TypeError, "CPU tensors, but this one is on cuda:0", dist.all_reduce, four.as_subclass(OnGpu)),
        (TypeError, "DTensor has no memory of its own", dist.all_reduce, sharded),
        (TypeError, "dense tensors", dist.broadcast, four.to_sparse(), 0),
        (TypeError, "bool", dist.all_reduce, four.bool(), dist.ReduceOp.AVG),
        (TypeError, "float64", dist.all_gather_single, torch.ones(8).double(), four),
        (ValueError, "storage was freed", dist.all_reduce, freed),
        (ValueError, "SUM or AVG, not MAX", dist.all_reduce, four.to_sparse(), dist.ReduceOp.MAX),
        (ValueError, "resolve_neg", dist.all_reduce, four.cfloat().conj().imag),
        (ValueError, "shape", dist.all_gather_single, torch.ones(7), four),
        (ValueError, "adds up to", dist.all_to_all_single, four, four, [1, 1], [2, 2]),
        (ValueError, "one tensor for each rank", group.allreduce, [four, four]),
        (ValueError, "share memory", dist.all_gather_single, torch.ones(1).expand(8), four),
        (ValueError, "ranks 0 to 1, not -1", group.send, [four], -1, 0),
    ]
    for error, message, call, *arguments in refusals:
        try:
            call(*arguments)
        except error as raised:
            assert message in str(raised), str(raised)
        else:
            raise AssertionError(f"not refused: {message}")
        check_usable(rank, size)


@ranks(3)
def mismatches_reach_every_kind_of_wait(rank, size):
    def start(**named):
        return dist.all_reduce(torch.ones(3 + (rank == 1)), group=dist.new_group(), **named)

    with pytest.raises(collrt.MismatchError, match="ranks disagree"):
        start()
    work = start(async_op=True)
    for wait in (work.wait, work.result, work.get_future().wait):
        with pytest.raises(collrt.MismatchError):
            wait()
    assert work.is_completed() and not work.is_success()
    assert isinstance(work.exception(), collrt.MismatchError)
    with pytest.raises(RuntimeError, match="ranks disagree"):
        start(async_op=True).get_future().then(lambda done: done.value()).wait()
    with pytest.raises(collrt.MismatchError):
        torch.futures.wait_all([start(async_op=True).get_future()])
    with pytest.raises(collrt.MismatchError, match=r"rank 1 has shape \(4,\)"):
        dist.all_reduce(torch.ones(3 + (rank == 1)).to_sparse())
    check_usable(rank, size)


@ranks(1)
def callbacks_run_when_another_thread_sets_the_failure(rank, size):
    group = collrt.init(name=os.getcwd(), rank=0, world_size=1)
    future = CallFuture(lambda: collrt.MismatchError("ranks disagree"), group)
    with future._settling:  # as by a thread that is about to set it
        chained = future.then(lambda done: done.value())
        time.sleep(0.2)  # the callback's thread comes to wait for that one
        future.settle()
    collrt.shutdown()
    assert chained.done()
    with pytest.raises(RuntimeError, match="ranks disagree"):
        chained.wait()


@ranks(2)
def mismatches_reach_ddp(rank, size):
    for hook in (None, default_hooks.allreduce_hook, default_hooks.fp16_compress_hook):
        group = dist.new_group()
        model = DistributedDataParallel(torch.nn.Linear(4, 4), process_group=group)
        if hook:
            model.register_comm_hook(group, hook)
        with pytest.raises(RuntimeError, match="ranks disagree"):
            dist.barrier(group) if rank else model(torch.ones(4)).sum().backward()


@ranks(3, statuses={2: -signal.SIGKILL})
def a_death_reaches_ddp(rank, size):
    model = DistributedDataParallel(torch.nn.Linear(4, 4))
    loss = model(torch.ones(4)).sum()
    dist.barrier()
    if rank == 2:
        time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(RuntimeError, match="needs rank 2"):
        loss.backward()
    with pytest.raises(collrt.PeerLostError):
        dist.barrier()


@ranks(4, statuses={1: -signal.SIGKILL})
def survivors_shrink_their_groups(rank, size):
    shrink_group, abort = dist.distributed_c10d.shrink_group, dist.distributed_c10d.SHRINK_ABORT
    dist.distributed_c10d.logger.setLevel("ERROR")  # it warns that the other groups end too
    group = dist.new_group()
    dist.barrier()
    if rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(collrt.PeerLostError):
        dist.barrier()
    if not HAS_BACKEND:
        with pytest.raises(TypeError, match="does not support shrinking"):
            shrink_group([1])
        return

    def check(group, old_ranks):
        gc.collect()
        assert is_collrt(group)
        assert (dist.get_rank(group), dist.get_world_size(group)) == (old_ranks.index(rank), len(old_ranks))
        dist.all_reduce(total := values(rank, (5,)), group=group)
        assert_same(total, fold([values(each, (5,)) for each in old_ranks]))

    check(shrink_group([1], group), [0, 2, 3])
    shrink_group([1], shrink_flags=abort)
    check(None, [0, 2, 3])
    dist.broadcast(last := torch.tensor(rank), 2)  # the default group's ranks are numbered anew
    assert last == 3
    check(dist.new_group(), [0, 2, 3])
    model = DistributedDataParallel(torch.nn.Linear(1, 1))
    model(torch.tensor([3.0 * rank])).backward()
    torch.testing.assert_close(model.module.weight.grad, torch.tensor([[5.0]]))
    if rank != 2:  # a live rank may be left out too
        shrink_group([1])
        check(None, [0, 3])


@ranks(2)
def a_signal_handlers_error_passes_unchanged(rank, size):
    error = TimeoutError("the program's own")

    def ring(*_):
        raise error

    def poll(work):
        while not work.is_completed() and work.exception() is None:
            pass

    model = DistributedDataParallel(torch.nn.Linear(4, 1), process_group=dist.new_group())
    groups = [dist.new_group() for _ in range(2)]
    totals = [torch.ones(1) for _ in range(5)]
    works = []
    if rank == 0:
        signal.signal(signal.SIGALRM, ring)
        works = [dist.all_reduce(total, async_op=True) for total in totals]
        future, receive = works[0].get_future(), dist.irecv(torch.ones(1), 1, groups[1])
        loss = model(torch.ones(4)).sum()
        for wait in (
            *(future.wait, works[1].wait, works[2].result, receive.wait, loss.backward),
            lambda: works[3].wait(datetime.timedelta(hours=1)),
            lambda: poll(works[4]),
            lambda: dist.all_reduce(torch.ones(1), group=groups[0]),
        ):
            with pytest.raises(TimeoutError) as caught:
                signal.setitimer(signal.ITIMER_REAL, 0.05)
                wait()
            assert caught.value is error
        announce("interrupted")
        assert future.wait() == totals[:1]
    else:
        wait_for("interrupted")
        works = [dist.all_reduce(total, async_op=True) for total in totals]
    assert all(work.wait() for work in works) and torch.cat(totals).eq(2).all()


@ranks(4)
def barriers_name_the_absent_ranks(rank, size):
    groups, present = [dist.new_group() for _ in range(5)], dist.new_group([0, 2])
    # Before 2.14, the function refuses every name but Gloo's.
    barrier = dist.monitored_barrier if HAS_BACKEND else lambda group, *more: group.monitored_barrier(*more)
    for _ in range(3):
        barrier(groups[0], datetime.timedelta(seconds=30))
    if rank in (1, 3):
        return wait_for("named")
    for group, every, absent in (groups[0], False, "Rank 1 failed"), (groups[1], True, "Ranks 1, 3 failed"):
        dist.barrier(present)
        with pytest.raises(RuntimeError, match="Rank 2 successfully reached" if rank else absent):
            barrier(group, 3 * BRIEFLY, every)
    if rank == 0:
        for call in (
            lambda: dist.barrier(groups[2], timeout=BRIEFLY),
            lambda: dist.barrier(groups[3], True, timeout=BRIEFLY).get_future().wait(),
        ):
            with pytest.raises(
                collrt.CollectiveTimeoutError, match=r"timeout of 0\.3 s.* ranks 1(-|, 2.* )3"
            ):
                call()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            dist.distributed_c10d._set_pg_timeout(BRIEFLY, groups[4])
        with pytest.raises(collrt.CollectiveTimeoutError):
            dist.barrier(groups[4])
        announce("named")
    wait_for("named")


@ranks(2)
def time_outs(rank, size):
    brief = [dist.new_group(timeout=BRIEFLY) for _ in range(4)]
    patient = [dist.new_group() for _ in range(3)]
    tensor = torch.ones(1)
    if rank == 1:
        wait_for("timed out")
        time.sleep(3 * BRIEFLY.total_seconds())
    else:
        patient[0].set_timeout(BRIEFLY)
        for call in (
            lambda: dist.barrier(brief[0]),
            lambda: dist.all_reduce(torch.ones(1), group=brief[1], async_op=True).get_future().wait(),
            lambda: dist.recv(torch.ones(1), 1, brief[2]),
            lambda: dist.all_reduce(torch.ones(1), group=patient[0]),
        ):
            with pytest.raises(collrt.CollectiveTimeoutError, match=r" timeout .* waiting for rank 1"):
                call()
        with pytest.raises(collrt.CollectiveTimeoutError, match=r" timeout of 0\.3 s"):
            dist.barrier(patient[1], timeout=BRIEFLY)
        with pytest.raises(collrt.CollectiveTimeoutError, match=r" timeout of 0\.3 s"):
            patient[2].allreduce(torch.ones(1), timeout=BRIEFLY).get_future().wait()
        work = dist.all_reduce(tensor, async_op=True)
        with pytest.raises(collrt.CollectiveTimeoutError, match="still pending"):
            work.wait(BRIEFLY)
        with pytest.raises(collrt.CollectiveTimeoutError, match="still pending"):
            work.wait(0.01)
        announce("timed out")
    dist.barrier(brief[3], timeout=datetime.timedelta(seconds=30))  # longer than the group's
    work.wait() if rank == 0 else dist.all_reduce(tensor)
    assert tensor == 2


@ranks(2)
def pending_work_is_finished_at_exit(rank, size):
    tensor = torch.ones(1_000_000)
    if rank == 0:
        dist.all_reduce(tensor, async_op=True).get_future().then(lambda _: dist.all_reduce(tensor))
        dist.broadcast(tensor, 0, async_op=True)
        announce("exiting")
        return
    wait_for("exiting")
    dist.all_reduce(tensor)
    dist.all_reduce(tensor)
    dist.broadcast(tensor.zero_(), 0)
    assert tensor.eq(4).all()


@ranks(2)
def unmatched_work_is_abandoned_at_exit(rank, size):
    groups = [dist.new_group() for _ in range(size)]
    dist.all_reduce(torch.ones(3), group=groups[rank], async_op=True).get_future().then(lambda _: None)
    dist.barrier(groups[rank], async_op=True).get_future()
    dist.irecv(torch.ones(1), 1 - rank).get_future()


@ranks(2, statuses={0: 1, 1: 1})
def a_failure_that_nobody_saw_fails_the_job_at_exit(rank, size):
    warnings.filterwarnings("ignore", "an async call failed")
    dist.all_reduce(torch.ones(3 + rank), async_op=True)


@ranks(2, statuses={0: 1})
def a_rank_that_exits_with_a_message_does_not_wait_for_pending_work(rank, size):
    if rank == 0:
        dist.irecv(torch.ones(1), 1)
        sys.stderr = io.StringIO()
        sys.exit("no such data set")
    with pytest.raises(collrt.PeerLostError, match="rank 0"):
        dist.recv(torch.ones(1), 0)


@ranks(2, statuses={0: 1})
def an_exception_does_not_wait_for_pending_work(rank, size):
    if rank == 0:
        dist.all_reduce(torch.ones(3), async_op=True).get_future().then(lambda _: dist.barrier())
        sys.excepthook = lambda *_: None
        raise KeyError
    with pytest.raises(collrt.PeerLostError, match="rank 0"):
        dist.recv(torch.ones(1), 0)


@ranks(2)
def abort_ends_pending_work(rank, size):
    group = dist.new_group()
    if rank == 0:
        future = dist.barrier(group, async_op=True).get_future()
        dist.distributed_c10d._abort_process_group(group)
        with pytest.raises(collrt.CollectiveError):
            future.wait()
    check_usable(rank, size)


@ranks(3, backend=None)
def beside_collrt_itself(rank, size):
    world = collrt.init(name=os.getcwd(), rank=rank, world_size=size)
    for attempt, backend in enumerate(("collrt", "cpu:collrt")):
        join(rank, size, backend, store=f"store-{attempt}")
        check_usable(rank, size)
        dist.destroy_process_group()
        collrt.all_reduce(array := np.array([rank]))
        assert array == 3 and collrt.init() is world
    join(rank, size)
    collrt.shutdown()
    check_usable(rank, size)
    assert not collrt.is_initialized()


@ranks(2)
def a_forked_child_leaves_the_group_alone(rank, size):
    if rank == 1:
        wait_for("forked")
    pending = dist.barrier(async_op=True).get_future().then(lambda _: None)
    if (child := os.fork()) == 0:
        with pytest.raises(RuntimeError, match="fork"):
            dist.barrier()
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
    announce("forked")
    pending.wait()
    check_usable(rank, size)

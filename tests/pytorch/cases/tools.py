"""PyTorch's tracers, dispatch modes, compiler and debugging aids."""

import datetime
import logging
import os
import warnings

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.distributed.tensor.debug import CommDebugMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.parallel import DistributedDataParallel
from torch.utils.flop_counter import FlopCounterMode

from .harness import HAS_BACKEND, assert_same, fold, is_collrt, join, ranks, values

CPU = torch.device("cpu")


def swap(output, x):
    peer = 1 - dist.get_rank()
    for work in dist.batch_isend_irecv(
        [dist.P2POp(dist.isend, x, peer), dist.P2POp(dist.irecv, output, peer)]
    ):
        work.wait()


def every_call(x, group=None):
    """Of two ranks, on a vector of four. Each call changes the result."""
    root, y = dist.get_rank() == 0, x + 1
    dist.all_reduce(y, group=group)
    dist.all_reduce(z := y * x, group=group, async_op=True).wait()
    dist.broadcast(y := z + x, 1, group)
    dist.all_gather_single(wide := x.new_empty(8), y + x, group)
    dist.reduce_scatter_single(y := torch.empty_like(x), wide * wide, group=group)
    dist.all_to_all_single(z := torch.empty_like(x), y + x, group=group)
    dist.all_gather(pieces := [torch.empty_like(x) for _ in range(2)], z, group)
    dist.scatter(y := torch.empty_like(x), [piece + x for piece in pieces] if root else None, 0, group)
    dist.barrier(group)
    return y


def check_works(rank, size, group=None):
    work = dist.all_reduce(total := torch.tensor([rank + 1]), group=group, async_op=True)
    assert work.get_future().wait() == [total] and total == 3


@ranks(2)
def tracing_keeps_every_call_or_raises(rank, size):
    x = values(rank, (4,))
    for options in {}, {"tracing_mode": "fake"}, {"pre_dispatch": True}:
        if not HAS_BACKEND:
            with pytest.raises(RuntimeError, match="cannot be traced"):
                make_fx(lambda x: dist.broadcast(x, 0), **options)(x)
            continue
        graph = make_fx(lambda x: every_call(x), **options)(torch.zeros(4))
        if not options:
            assert graph.code.count("torch.ops.c10d.") == 9, graph.code
        assert "broadcast" in graph.code and "scatter" in graph.code, graph.code

    def step(x):
        dist.all_reduce(y := x + 1)
        return y

    if HAS_BACKEND:
        assert_same(make_fx(step)(torch.zeros(4))(x), step(x))
    with warnings.catch_warnings(), pytest.raises(RuntimeError, match="trace"):
        warnings.simplefilter("ignore")
        torch.jit.trace(step, x)
    check_works(rank, size)


@ranks(2)
def tensors_without_data_send_nothing(rank, size):
    import torch.distributed._tools.fake_collectives

    if rank == 0:
        with FakeTensorMode():
            assert every_call(torch.ones(4)).shape == (4,)
        dist.all_reduce(torch.ones(4, device="meta"))
        dist.all_reduce(FakeTensorMode().from_tensor(torch.ones(4)))
    check_works(rank, size)


@ranks(2)
def calls_work_under_dispatch_modes(rank, size):
    x = values(rank, (4,))
    expected = every_call(x, dist.new_group(backend="gloo"))
    with FlopCounterMode(display=False):
        assert_same(every_call(x), expected)
        assert dist.recv(x) == 0 if rank else dist.send(x, 1) is None
        work = dist.barrier(async_op=True)
        assert work.wait() and work.is_completed()
    with CommDebugMode() as counter:
        dist.all_reduce(x)
        dist.broadcast(x, 0)
    assert counter.get_total_counts() == (2 if HAS_BACKEND else 0)


@ranks(2)
def the_backend_object(rank, size):
    group = dist.group.WORLD
    backend = group._get_backend(CPU)
    assert (backend.name(), backend.rank(), backend.size()) == ("collrt", rank, size)
    backend.allreduce([total := torch.ones(2)]).wait()
    assert total.tolist() == [2, 2]
    if not HAS_BACKEND:
        with pytest.raises(RuntimeError, match=r"use dist\.new_group"):
            group.split_group([0])
        return
    _, work = torch.ops.c10d.broadcast_([total.mul_(rank + 1)], group.boxed(), 1, 0, True, -1)
    dist.Work.unbox(work).wait()
    assert total.tolist() == [4, 4]
    dist.gather_single(total * rank, whole := torch.ones(4), 1)
    assert whole.tolist() == ([0, 0, 4, 4] if rank else [1] * 4)
    check_works(rank, size, part := group.split_group([0, 1]))
    assert is_collrt(part)
    assert group.split_group([rank], group_name=f"alone-{rank}").size() == 1


@ranks(2, backend=None)
def one_backend_for_each_device(rank, size):
    """Gloo stands for NCCL, which needs a GPU."""
    join(rank, size, "cpu:collrt,cuda:gloo")
    for group in dist.group.WORLD, dist.new_group():
        assert is_collrt(group)
        check_works(rank, size, group)
        if HAS_BACKEND:
            assert type(group._get_backend(torch.device("cuda"))) is dist.ProcessGroupGloo
    assert_same(every_call(x := values(rank, (4,))), every_call(x, dist.new_group(backend="gloo")))
    model = DistributedDataParallel(nn.Linear(4, 1))
    model(x).backward()
    assert_same(model.module.weight.grad[0], fold([values(each, (4,)) / 2 for each in range(size)]))
    dist.barrier()
    dist.destroy_process_group()


@ranks(2, backend=None)
def debug_checks_see_the_calls(rank, size):
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    join(rank, size)
    check_works(rank, size)
    assert dist.recv(torch.ones(1)) == 0 if rank else dist.send(torch.ones(1), 1) is None
    with pytest.raises(RuntimeError, match="CollectiveFingerPrint" if HAS_BACKEND else "ranks disagree"):
        dist.all_reduce(torch.ones(1 + rank))
    dist.set_debug_level(dist.DebugLevel.OFF)
    if HAS_BACKEND:
        os.environ["TORCH_DIST_NAN_CHECK"] = "1"
        with pytest.raises(RuntimeError, match=r"(?i)nan"):
            dist.all_reduce(torch.tensor([torch.nan]), group=dist.new_group())
        del os.environ["TORCH_DIST_NAN_CHECK"]
        group, seen = dist.new_group(), []
        group.register_pre_hook(1, seen.append)
        check_works(rank, size, group)
        group.unregister_pre_hook(1)
        check_works(rank, size, group)
        assert len(seen) == 1


@ranks(2)
def compiled_functions_make_every_call(rank, size):
    def step(x):
        swap(received := torch.empty_like(x), every_call(x))
        dist.reduce(received, 0)
        dist.all_gather_object(numbers := [None, None], rank)
        if HAS_BACKEND:
            dist.monitored_barrier(timeout=datetime.timedelta(seconds=30))
        return received + sum(numbers)

    x = values(rank, (4,))
    logging.disable(logging.WARNING)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        compiled = torch.compile(step, backend="aot_eager")
        for _ in range(2):
            assert_same(compiled(x), step(x))


@ranks(2)
def compiled_ddp(rank, size):
    logging.disable(logging.WARNING)
    gradients = []
    for wrap in (lambda model: model), (lambda model: torch.compile(model, backend="aot_eager")):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Linear(8, 1))
        wrapped = wrap(DistributedDataParallel(model))
        for step in range(3):
            wrapped(values(10 * step + rank, (5, 4))).square().sum().backward()
        gradients.append([parameter.grad for parameter in model.parameters()])
    torch.testing.assert_close(*gradients)

"""PyTorch's parallel libraries, each against one process that has all the data."""

import logging
import warnings
from functools import partial

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.checkpoint as checkpoint
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

import collrt.torch

from .harness import assert_same, fold, ranks, values

WIDTH, ROWS = 12, 12


def make_model(layers=3):
    torch.manual_seed(0)
    blocks = [nn.Sequential(nn.Linear(WIDTH, 18), nn.Tanh(), nn.Linear(18, WIDTH)) for _ in range(layers)]
    return nn.Sequential(*blocks)


def train(model, rank=0, size=1, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(4):
        optimizer.zero_grad()
        model(values(step, (ROWS, WIDTH)).chunk(size)[rank]).float().square().mean().backward()
        optimizer.step()
    return weights(model)


def weights(model):
    return [(p.full_tensor() if isinstance(p, DTensor) else p).detach() for p in model.parameters()]


def with_many_buckets(model, **options):
    return DistributedDataParallel(model, bucket_cap_mb=0.0005, **options)


def shard(model, mesh, **options):
    for module in (*model, model):
        fully_shard(module, mesh=mesh, **options)
    return model


@ranks(2, 3)
def ddp(rank, size):
    for options in ({}, {"gradient_as_bucket_view": True}, {"static_graph": True}):
        assert_close(train(with_many_buckets(make_model(), **options), rank, size), train(make_model()))


def bfloat16_hook(group, bucket):
    """DDP refuses PyTorch's own by its name, unless there is a GPU."""
    return default_hooks.bf16_compress_hook(group, bucket)


@ranks(2, 3)
def ddp_hooks(rank, size):
    for hook, tolerance in (
        (default_hooks.allreduce_hook, 1e-6),
        (default_hooks.fp16_compress_hook, 1e-4),
        (bfloat16_hook, 1e-3),
    ):
        model = with_many_buckets(make_model())
        model.register_comm_hook(None, hook)
        assert_close(train(model, rank, size), train(make_model()), rtol=0, atol=tolerance)


@ranks(2, 3)
def ddp_with_power_sgd(rank, size):
    """At full rank the compression loses nothing, and each bucket still makes its three calls."""
    state = powerSGD_hook.PowerSGDState(
        None, matrix_approximation_rank=WIDTH, start_powerSGD_iter=2, min_compression_rate=0
    )
    model = with_many_buckets(make_model())
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    assert_close(train(model, rank, size), train(make_model()), rtol=0, atol=1e-4)
    assert len(state.p_memory_dict) > 2


@ranks(2, 3)
def ddp_with_sparse_gradients(rank, size):
    def gradient(wrap, rows):
        torch.manual_seed(0)
        table = nn.Embedding(100, 3, sparse=True)
        model = wrap(table)
        model(rows).square().mean().backward()
        return table.weight.grad.to_dense()

    rows = values(0, (ROWS, 9), torch.int64)
    assert_close(gradient(DistributedDataParallel, rows.chunk(size)[rank]), gradient(nn.Sequential, rows))


@ranks(3)
def ddp_with_uneven_inputs(rank, size):
    model = make_model()
    model.unused = nn.Parameter(torch.ones(2))
    model = DistributedDataParallel(model, find_unused_parameters=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with model.join():
        for step in range(rank + 1):
            optimizer.zero_grad()
            model(values(step, (ROWS, WIDTH))).square().mean().backward()
            optimizer.step()
    alone = make_model()
    optimizer = torch.optim.SGD(alone.parameters(), lr=0.1)
    for step in range(size):
        optimizer.zero_grad()
        (alone(values(step, (ROWS, WIDTH))).square().mean() * (size - step) / size).backward()
        optimizer.step()
    assert_close(weights(model), [torch.ones(2), *weights(alone)])


@ranks(3)
def zero_redundancy(rank, size):
    model = DistributedDataParallel(make_model())
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=0.1)
    assert_close(train(model, rank, size, optimizer), train(make_model()))


@ranks(2, 3)
def fsdp2(rank, size):
    mesh = init_device_mesh("cpu", (size,))
    assert_close(train(shard(make_model(), mesh), rank, size), train(make_model()))
    halved = shard(make_model(), mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16))
    assert_close(train(halved, rank, size), train(make_model()), rtol=0, atol=2e-3)


@ranks(4)
def fsdp2_on_two_axes(rank, size):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard"))
    assert_close(train(shard(make_model(), mesh), rank, size), train(make_model()))


@ranks(2, 3)
def dtensor(rank, size):
    logging.getLogger("torch.distributed.tensor").setLevel(logging.ERROR)  # it avoids all_to_all on any CPU
    mesh = init_device_mesh("cpu", (size,), mesh_dim_names=("only",))
    left, right = values(1, (7, 5)), values(2, (5, 4))
    for source in (Shard(0), Shard(1), Replicate()):
        spread = distribute_tensor(left * (rank == 0), mesh["only"], [source])
        for target in (Shard(0), Shard(1), Replicate()):
            assert_same(spread.redistribute(mesh, [target]).full_tensor(), left)
    product = distribute_tensor(left, mesh, [Shard(1)]) @ distribute_tensor(right, mesh, [Shard(0)])
    assert_close(product.redistribute(mesh, [Shard(0)]).full_tensor(), left @ right)
    assert_close(DTensor.from_local(left + rank, mesh, [Partial("avg")]).full_tensor(), left + (size - 1) / 2)


@ranks(2, 3)
def tensor_parallel(rank, size):
    model, mesh = make_model(), init_device_mesh("cpu", (size,))
    for block in model:
        parallelize_module(block, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    assert_close(train(model), train(make_model()))


@ranks(2, 3)
def functional_collectives(rank, size):
    group, every = dist.group.WORLD, [values(member, (size * 2, 3)) for member in range(size)]
    own, total = every[rank], fold(every)
    received = torch.cat([tensor.chunk(size)[rank] for tensor in every])
    for result, expected in (
        (functional.all_reduce(own, "avg", group), total / size),
        (functional.broadcast(own, 1, group), every[1]),
        (functional.all_gather_single(own, 1, group), torch.cat(every, 1)),
        (functional.reduce_scatter_single(own, "sum", 0, group), total.chunk(size)[rank]),
        (functional.all_to_all_single(own, None, None, group), received),
        *((result, total) for result in functional.all_reduce_coalesced([own, own], "sum", group)),
        *((result, torch.cat(every)) for result in functional.all_gather_single_coalesced([own, own], group)),
    ):
        assert_same(result + 0, expected)
    dist.all_reduce(pending := functional.all_reduce(own, "sum", group), dist.ReduceOp.MAX)
    assert_same(pending + 0, total)


@ranks(2, 3)
def pipelining(rank, size):
    batch, target, alone = values(1, (ROWS, WIDTH)), values(2, (ROWS, WIDTH)), make_model(size)
    nn.functional.mse_loss(alone(batch), target).backward()
    for kind in (ScheduleGPipe, Schedule1F1B):
        part = make_model(size)[rank]
        schedule = kind(PipelineStage(part, rank, size, torch.device("cpu")), 4, nn.functional.mse_loss)
        schedule.step(*([batch] if rank == 0 else []), target=target if rank == size - 1 else None)
        assert_close([p.grad for p in part.parameters()], [p.grad for p in alone[rank].parameters()])


@ranks(2, 3)
def checkpoints(rank, size):
    mesh = init_device_mesh("cpu", (size,))
    model = shard(make_model(), mesh)
    train(model, rank, size)
    checkpoint.save(model.state_dict(), checkpoint_id="blocking")
    checkpoint.async_save(model.state_dict(), checkpoint_id="async").result()
    for name in ("blocking", "async"):
        sharded, whole = shard(make_model(), mesh), make_model()
        checkpoint.load(sharded.state_dict(), checkpoint_id=name)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.distributed is disabled")
            checkpoint.load(whole.state_dict(), checkpoint_id=name, no_dist=True)
        assert_close([weights(sharded), weights(whole)], [train(make_model())] * 2)


def is_in_shared_memory(tensor):
    with open("/proc/self/maps") as maps:
        for line in maps:
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            if start <= tensor.data_ptr() < end:
                return "collrt" in line


def train_wide(wrap, rank):
    """Its layers are large enough for shared memory to pay."""
    torch.manual_seed(0)
    model = wrap(nn.Sequential(nn.Linear(200, 200), nn.Linear(200, 200)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(4):
        optimizer.zero_grad(set_to_none=step % 2 == 0)
        model(values(10 * step + rank, (2, 200))).square().mean().backward()
        optimizer.step()
    return list(model.parameters())


@ranks(2)
def ddp_moves_its_buckets_to_shared_memory(rank, size):
    gloo = dist.new_group(backend="gloo")
    expected = train_wide(partial(DistributedDataParallel, process_group=gloo), rank)
    for options in (
        {},
        {"gradient_as_bucket_view": True},
        {"gradient_as_bucket_view": True, "static_graph": True},
    ):
        parameters = train_wide(partial(DistributedDataParallel, **options), rank)
        assert_same(parameters, expected)
        assert {is_in_shared_memory(parameter.grad) for parameter in parameters} == {bool(options)}


@ranks(2)
def fsdp2_reuses_buffers_in_shared_memory(rank, size):
    mesh, buffers = init_device_mesh("cpu", (size,)), []

    def sharing(model):
        with pytest.raises(ValueError, match="fully_shard"):
            collrt.torch.share_buffers(model)
        collrt.torch.share_buffers(shard(model, mesh))
        return model

    def recording(output, *arguments, gather=dist.all_gather_single, **named):
        buffers.append((output.data_ptr(), is_in_shared_memory(output)))
        return gather(output, *arguments, **named)

    expected = train_wide(lambda model: shard(model, mesh), rank)
    dist.all_gather_single = recording
    assert_same(
        [each.to_local() for each in train_wide(sharing, rank)], [each.to_local() for each in expected]
    )
    assert all(shared for _, shared in buffers) and len(set(buffers)) <= 4 < len(buffers) / 2

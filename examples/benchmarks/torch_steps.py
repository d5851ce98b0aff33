"""PyTorch on collrt.

collrt-launch -n 2 examples/benchmarks/torch_steps.py steps       DDP and FSDP2, beside Gloo
collrt-launch -n 2 examples/benchmarks/torch_steps.py overhead    all_reduce, beside an idle backend
"""

import argparse
import statistics
import time
from functools import partial

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import collrt.torch

LAYERS = 8
# Width, and rows for each rank: much to send for little arithmetic, and the reverse.
MODELS = {"communication": (512, 1), "computation": (256, 2048)}


def slowest_rank_seconds(call, repeats):
    dist.barrier()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    elapsed = torch.tensor(time.perf_counter() - start, dtype=torch.float64)
    dist.all_reduce(elapsed, dist.ReduceOp.MAX)
    return elapsed.item() / repeats


def median_seconds(calls, seconds, turns):
    """The calls take turns, so that a change in the machine's load falls on all of them."""
    repeats = []
    for call in calls:
        slowest_rank_seconds(call, 2)  # DDP rebuilds its buckets in the second step
        repeats.append(max(1, int(seconds / slowest_rank_seconds(call, 2))))
    rounds = [list(map(slowest_rank_seconds, calls, repeats)) for _ in range(turns)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def with_ddp(model, group):
    return DistributedDataParallel(model, process_group=group, gradient_as_bucket_view=True)


def with_fsdp2(model, group):
    mesh = DeviceMesh.from_group(group, "cpu")
    for module in (*model, model):
        fully_shard(module, mesh=mesh)
    if collrt.torch.is_collrt(group):
        collrt.torch.share_buffers(model)
    return model


def make_step(wrap, group, width, rows):
    torch.manual_seed(0)
    layers = [nn.Sequential(nn.Linear(width, width), nn.Tanh()) for _ in range(LAYERS)]
    model = wrap(nn.Sequential(*layers), group)
    optimizer, batch = torch.optim.SGD(model.parameters(), lr=1e-3), torch.randn(rows, width)

    def step():
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return step


def steps(seconds, rounds):
    groups = [dist.group.WORLD, dist.new_group(backend="gloo")]
    yield f"{'steps/s':8}{'bound by':16}{'collrt':>9}{'gloo':>9}{'ratio':>8}"
    for name, wrap in (("DDP", with_ddp), ("FSDP2", with_fsdp2)):
        for bound, sizes in MODELS.items():
            ours, gloo = median_seconds([make_step(wrap, group, *sizes) for group in groups], seconds, rounds)
            yield f"{name:8}{bound:16}{1 / ours:9.1f}{1 / gloo:9.1f}{gloo / ours:8.2f}"


class Done(dist.Work):
    def wait(self, timeout=None):
        return True


class Idle(dist.ProcessGroup):
    """The least that a backend in Python can cost: it does not even make a new Work."""

    done = Done()

    def allreduce(self, tensors, opts):
        return self.done


def overhead(seconds, rounds):
    groups = [dist.group.WORLD, Idle(dist.get_rank(), dist.get_world_size())]
    calls = [partial(dist.all_reduce, torch.zeros(16), group=group) for group in groups]
    ours, idle = (1e6 * each for each in median_seconds(calls, seconds / 50, 50 * rounds))
    yield f"{'microseconds':18}{'collrt':>9}{'nothing':>9}{'more':>8}"
    yield f"{'all_reduce, 64 B':18}{ours:9.2f}{idle:9.2f}{ours - idle:8.2f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["steps", "overhead"])
    parser.add_argument("--seconds", type=float, default=0.5, help="length of one timed round")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    dist.init_process_group("collrt")
    for line in {"steps": steps, "overhead": overhead}[arguments.what](arguments.seconds, arguments.rounds):
        if dist.get_rank() == 0:
            print(line, flush=True)
    dist.destroy_process_group()

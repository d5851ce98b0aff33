"""collrt beside Gloo: the same programs give the same values and the same version counters."""

import datetime
import warnings

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp
from torch.distributed import distributed_c10d as c10d

import collrt

from .harness import is_collrt, join, ranks, stand_in_for_gloo, values


def outcomes(programs, group, rank, size):
    """The tensors that each program asked for, and whether their versions rose."""
    found = {}
    for name, program in programs.items():
        made = []

        def new(*shape, dtype=torch.float32, made=made):
            made.append(values(100 * rank + len(made), shape, torch.int64).to(dtype))
            return made[-1]

        program(new, group, rank, size)
        found[name] = [(tensor.tolist(), tensor._version > 0) for tensor in made]
    return found


def several(new, count, *shape):
    return [new(*shape) for _ in range(count)]


def message(sent, received):
    def program(new, group, rank, size):
        if rank < 2:
            dist.recv(received(new), None, group) if rank else dist.send(sent(new), 1, group)

    return program


def reduce_and_forget(new, group, rank, size):
    """Gloo leaves partial sums on the other ranks."""
    dist.reduce(new(4).clone() if rank else new(4), 0, group=group)


USUAL = {
    "all_reduce": lambda new, g, r, n: dist.all_reduce(new(3), group=g),
    "async": lambda new, g, r, n: dist.all_reduce(new(3), group=g, async_op=True).wait(),
    "average": lambda new, g, r, n: dist.all_reduce(new(3), ReduceOp.AVG, g),
    "bool": lambda new, g, r, n: dist.all_reduce(new(9, dtype=torch.bool), group=g),
    "transposed": lambda new, g, r, n: dist.all_reduce(new(2, 3).T, group=g),
    "coalesced": lambda new, g, r, n: g.allreduce_coalesced([new(2), new(3, 2)]).wait(),
    "reduce": reduce_and_forget,
    "broadcast": lambda new, g, r, n: dist.broadcast(new(3), 1, g),
    "all_gather": lambda new, g, r, n: dist.all_gather(several(new, n, 2), new(2), g),
    "strided pieces": lambda new, g, r, n: dist.all_gather(list(new(2, n).T), new(4)[::2], g),
    "all_gather_single": lambda new, g, r, n: dist.all_gather_single(new(2 * n, 3), new(2, 3), g),
    "reduce_scatter": lambda new, g, r, n: dist.reduce_scatter(new(2), several(new, n, 2), group=g),
    "reduce_scatter_single": lambda new, g, r, n: dist.reduce_scatter_single(new(2), new(2 * n), group=g),
    "gather": lambda new, g, r, n: dist.gather(new(2), None if r else several(new, n, 2), 0, g),
    "scatter": lambda new, g, r, n: dist.scatter(new(2), None if r else several(new, n, 2), 0, g),
    "all_to_all": lambda new, g, r, n: dist.all_to_all(several(new, n, 2), several(new, n, 2), g),
    "all_to_all_single": lambda new, g, r, n: dist.all_to_all_single(new(n, 2), new(n, 2), group=g),
    "message": message(lambda new: new(3), lambda new: new(3)),
}
ONLY_UNDER_GLOOS_NAME = {
    "broadcast of shapes": lambda new, g, r, n: dist.broadcast(new(6) if r else new(2, 3), 0, g),
    "broadcast of bytes": lambda new, g, r, n: dist.broadcast(
        new(2).view(torch.uint8) if r else new(2), 0, g
    ),
    "sum of shapes": lambda new, g, r, n: dist.all_reduce(new(6) if r else new(2, 3), group=g),
    "gather of shapes": lambda new, g, r, n: dist.gather(
        new(1, 2) if r else new(2), None if r else several(new, n, 2), 0, g
    ),
    "rows of two widths": lambda new, g, r, n: dist.all_to_all_single(
        new(n, 4), new(2 * n, 2), [1] * n, [2] * n, g
    ),
    "message of shapes": message(lambda new: new(2, 3), lambda new: new(3, 2)),
    "message of bytes": message(lambda new: new(2).view(torch.uint8), lambda new: new(2)),
    "short message": message(lambda new: new(3), lambda new: new(5)),
    "short message of many": message(lambda new: new(300_000), lambda new: new(300_007)),
    "sum of several": lambda new, g, r, n: g.allreduce(several(new, 3, 2)).wait(),
    "gather of several": lambda new, g, r, n: g.allgather(
        [several(new, 2 * n, 3) for _ in "ab"], several(new, 2, 3)
    ).wait(),
    "broadcast of several": lambda new, g, r, n: g.broadcast([new(2), new(2).data]).wait(),
}


def assert_alike(programs, group, rank, size):
    expected = outcomes(programs, dist.group.WORLD, rank, size)
    for name, found in outcomes(programs, group, rank, size).items():
        assert found == expected[name], name


@ranks(3, backend="gloo")
def values_and_versions_are_gloos(rank, size):
    assert_alike(USUAL, dist.new_group(backend="collrt"), rank, size)
    stand_in_for_gloo()
    group = dist.new_group()
    assert is_collrt(group) and not is_collrt()
    assert_alike(USUAL | ONLY_UNDER_GLOOS_NAME, group, rank, size)


@ranks(3, backend=None)
def every_spelling_of_gloo_keeps_its_name(rank, size):
    def names():
        pair = dist.new_group([0, 2])
        groups = [dist.group.WORLD, *([] if rank == 1 else [pair])]
        for group in groups:
            dist.all_reduce(total := torch.tensor(1), group=group)
            assert total == group.size()
        found = [(dist.get_backend(each), dist.get_backend_config(each)) for each in groups]
        kinds = {is_collrt(group) for group in groups}
        dist.barrier()
        if kinds == {False}:  # or PyTorch 2.13 warns about its own "cpu:gloo" group
            dist.group.WORLD._set_default_backend(dist.ProcessGroup.GLOO)
        dist.destroy_process_group()
        return found, kinds

    spellings, seen = [None, "gloo", "cpu:gloo"], []
    for ours in False, True:
        if ours:
            stand_in_for_gloo()
            stand_in_for_gloo()
        for spelling in spellings:
            join(rank, size, spelling, store=f"store-{len(seen)}")
            found, kinds = names()
            assert kinds == {ours}
            seen.append(found)
    assert seen[:3] == seen[3:]


@ranks(2, backend=None)
def mistakes_are_still_errors(rank, size):
    stand_in_for_gloo()
    join(rank, size, "gloo")
    with pytest.raises(ValueError, match="do not split evenly"):
        dist.all_to_all_single(torch.ones(3, 2), torch.ones(3, 2))
    with pytest.raises(collrt.MismatchError):
        dist.broadcast(torch.ones(3 + rank), 0, dist.new_group())
    group = dist.new_group()
    with pytest.raises(collrt.MismatchError):
        dist.recv(torch.ones(2), 0, group) if rank else dist.send(torch.ones(3), 1, group)
        dist.barrier(group)


@ranks(2, backend=None)
def other_devices_stay_with_gloo(rank, size):
    class OnGpu(torch.Tensor):
        is_cpu, device = False, torch.device("cuda", 0)

    stand_in_for_gloo()
    join(rank, size, "gloo")
    assert dist.group.WORLD._is_foreign([torch.ones(1).as_subclass(OnGpu)])
    gloo = dist.group.WORLD._plain._get_backend(OnGpu.device)
    gloo.allreduce([total := torch.ones(1)]).wait()
    assert type(gloo) is dist.ProcessGroupGloo and total == size

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        mixed = dist.new_group(backend="cpu:gloo,cuda:fake", timeout=datetime.timedelta(seconds=30))
    assert not is_collrt(mixed) and any("stays on Gloo" in str(each.message) for each in caught)


@ranks(1, backend=None)
def an_unknown_pytorch_is_refused(rank, size):
    for owner, name, unknown in [
        (c10d, "_new_process_group_helper", None),
        (c10d, "_new_process_group_helper", lambda size, rank: None),
        (c10d, "_new_group_with_tag", lambda: None),
        (c10d, "_world", object()),
        (dist.Backend, "register_backend", None),
    ]:
        with (
            pytest.MonkeyPatch.context() as patch,
            pytest.raises(SystemExit, match="cannot stand in for Gloo"),
        ):
            patch.setattr(owner, name, unknown)
            stand_in_for_gloo()

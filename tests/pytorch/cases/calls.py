"""Every process-group call, against what each rank works out alone."""

import datetime
import itertools
import os

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp
from torch.distributed.distributed_c10d import _coalescing_manager

from .harness import announce, assert_same, fold, ranks, values, wait_for

DTYPES = [
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128),
]
COMBINE = {
    ReduceOp.SUM: torch.add,
    ReduceOp.AVG: torch.add,
    ReduceOp.PRODUCT: torch.mul,
    ReduceOp.MIN: torch.minimum,
    ReduceOp.MAX: torch.maximum,
    ReduceOp.BAND: torch.bitwise_and,
    ReduceOp.BOR: torch.bitwise_or,
    ReduceOp.BXOR: torch.bitwise_xor,
}


def reductions_for(dtype):
    if dtype.is_complex:
        return [ReduceOp.SUM]
    own = [ReduceOp.AVG] if dtype.is_floating_point else [ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR]
    return [ReduceOp.SUM, ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX, *own]


def reduced(tensors, op=ReduceOp.SUM):
    dtype = tensors[0].dtype
    wide = torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype
    total = fold([tensor.to(wide) for tensor in tensors], COMBINE[op])
    return (total / len(tensors) if op == ReduceOp.AVG else total).to(dtype)


def with_gaps(tensor):
    return tensor.new_zeros((*tensor.shape, 2))[..., 1].copy_(tensor)


def transposed(tensor):
    return tensor.T.contiguous().T


def check_collectives(group, dtype, layout, async_op, rows=2):
    members = dist.get_process_group_ranks(group)
    rank, size, root = dist.get_rank(group), len(members), len(members) - 1
    every = [values(member, (size * rows, 5), dtype) for member in members]
    total = reduced(every)

    def own():
        return layout(every[rank].clone())

    def blank(pieces):
        return layout(torch.zeros((pieces * rows, 5), dtype=dtype))

    def call(function, *arguments, **named):
        work = function(*arguments, **named, group=group, async_op=async_op)
        assert work.wait() if async_op else work is None

    call(dist.all_reduce, out := own())
    assert_same(out, total)
    call(dist.broadcast, out := own(), members[root])
    assert_same(out, every[root])
    call(dist.reduce, out := own(), members[root])
    assert_same(out, total if rank == root else every[rank])
    call(dist.all_gather_single, out := blank(size * size), own())
    assert_same(out, torch.cat(every))
    call(dist.all_gather, outs := [blank(size) for _ in members], own())
    assert_same(outs, every)
    call(dist.reduce_scatter_single, out := blank(1), own())
    assert_same(out, total.chunk(size)[rank])
    call(dist.reduce_scatter, out := blank(1), list(own().chunk(size)))
    assert_same(out, total.chunk(size)[rank])
    received = [tensor.chunk(size)[rank] for tensor in every]
    call(dist.all_to_all_single, out := blank(size), own())
    assert_same(out, torch.cat(received))
    call(dist.all_to_all, outs := [blank(1) for _ in members], list(own().chunk(size)))
    assert_same(outs, received)
    call(dist.gather, own(), outs := [blank(size) for _ in members if rank == root], members[root])
    assert_same(outs, every if rank == root else [])
    call(dist.scatter, out := blank(1), list(own().chunk(size)) if rank == root else None, members[root])
    assert_same(out, received[root])
    call(dist.barrier)


@ranks(1, 3)
def every_collective_dtype_and_layout(rank, size):
    layouts = (torch.clone, with_gaps, transposed)
    for case in itertools.product(DTYPES, layouts, (False, True)):
        check_collectives(dist.group.WORLD, *case)


@ranks(3)
def tensors_larger_than_the_ring(rank, size):
    for layout, async_op in ((torch.clone, False), (torch.clone, True), (with_gaps, True)):
        check_collectives(dist.group.WORLD, torch.float32, layout, async_op, rows=30_001)


@ranks(3)
def every_reduction(rank, size):
    for dtype in DTYPES:
        every = [values(member, (size * 7,), dtype) for member in range(size)]
        for op in reductions_for(dtype):
            dist.all_reduce(tensor := every[rank].clone(), op)
            assert_same(tensor, reduced(every, op))
            dist.reduce_scatter_single(piece := tensor.new_empty(7), every[rank], op)
            assert_same(piece, reduced(every, op).chunk(size)[rank])


@ranks(3)
def premultiplied_sums(rank, size):
    every = [values(member, (size * 4,)) for member in range(size)]
    expected, op = fold([tensor * 0.25 for tensor in every]), dist._make_nccl_premul_sum(0.25)
    dist.all_reduce(tensor := every[rank].clone(), op)
    assert_same(tensor, expected)
    dist.reduce(tensor := every[rank].clone(), 1, op)
    assert_same(tensor, expected if rank == 1 else every[rank])
    dist.reduce_scatter_single(piece := torch.empty(4), tensor := every[rank].clone(), op)
    assert_same([piece, tensor], [expected.chunk(size)[rank], every[rank]])


@ranks(3)
def uneven_and_empty_pieces(rank, size):
    every = [values(member, (member, 2)) for member in range(size)]
    dist.all_gather(outs := [torch.empty_like(tensor) for tensor in every], every[rank])
    assert_same(outs, every)
    dist.reduce_scatter(out := torch.empty(rank, 2), [tensor * (rank + 1) for tensor in every])
    assert_same(out, fold([every[rank] * (member + 1) for member in range(size)]))
    out = torch.empty(size * rank, 2)
    dist.all_to_all_single(out, torch.cat(every) + rank, [rank] * size, list(range(size)))
    assert_same(out, torch.cat([every[rank] + member for member in range(size)]))
    dist.all_reduce(torch.empty(0, 3))
    dist.all_reduce(scalar := torch.full((1,) if rank else (), rank + 1.0))
    assert scalar.item() == 6
    dist.all_gather_single(stacked := torch.empty(size, 1, 2), every[1] + rank)
    assert_same(stacked, torch.stack([every[1] + member for member in range(size)]))


@ranks(2)
def unusual_tensors(rank, size):
    weight = torch.nn.Parameter(torch.full((3,), rank + 1.0))
    loss = (weight * weight).sum()
    dist.all_reduce(weight)
    loss.backward()  # would refuse if the version counter had moved
    assert_same(weight.detach(), torch.full((3,), 3.0))
    with torch.inference_mode():
        frozen = torch.full((3,), rank + 1.0)
    dist.all_reduce(frozen, async_op=True).wait()
    assert frozen.tolist() == [3] * 3
    frozen.untyped_storage().resize_(64)  # FSDP resizes what it has sent

    every = [values(member, (4,), torch.complex64) for member in range(size)]
    for _ in range(2):  # the second time, the dtype is known
        dist.all_gather_single(out := torch.empty(8), every[rank].conj().imag)
        assert_same(out, -torch.cat(every).imag)
        dist.group.WORLD.all_gather_single(out := torch.cat(every), every[rank].conj()).wait()
        assert_same(out, torch.cat(every).conj().resolve_conj())
    dist.all_gather_single(out := torch.empty(6), torch.tensor(rank + 1.0).expand(3))
    assert out.tolist() == [1, 1, 1, 2, 2, 2]
    dist.broadcast(tiny := torch.full((3,), rank + 1.0).to(torch.float8_e4m3fn), 1)
    assert tiny.float().tolist() == [2] * 3
    nibbles = torch.full((4,), 14 + rank, dtype=torch.uint8)
    with pytest.raises(TypeError, match="cannot reduce dtype uint4"):
        dist.all_reduce(nibbles.view(torch.uint4))
    dist.broadcast(nibbles.view(torch.uint4), 1)
    assert nibbles.tolist() == [15] * 4


@ranks(1, 3)
def sparse_all_reduce(rank, size):
    for dtype, axes, async_op in itertools.product(
        (torch.float32, torch.bfloat16, torch.int64), (1, 2), (False, True)
    ):
        # Rank 1 has no entries, and the others have some in common.
        every = [values(r, (9, 4), dtype) * values(r, (9, 1), torch.bool) * (r != 1) for r in range(size)]
        tensor, after = every[rank].to_sparse(axes), torch.tensor(rank)
        work = dist.all_reduce(tensor, async_op=async_op)
        dist.all_reduce(after)
        assert after == sum(range(size))
        if async_op:
            assert work.get_future().wait()[0] is tensor
        assert_same(tensor.to_dense(), reduced(every))
    repeated = torch.sparse_coo_tensor([[2, 0, 2]], [1.0, 2.0, 4.0 + rank], (4,), check_invariants=True)
    dist.all_reduce(repeated, ReduceOp.AVG)
    assert repeated.to_dense().tolist() == [2, 0, 5 + (size - 1) / 2, 0]


@ranks(3)
def coalesced_calls(rank, size):
    def mixed(member):
        return [values(member, (size * 2,)), values(member, (size, 3), torch.int32)]

    every = list(zip(*map(mixed, range(size)), strict=True))
    for device, async_ops in itertools.product((None, torch.device("cpu")), (False, True)):

        def coalesce(function, *lists, device=device, async_ops=async_ops):
            with _coalescing_manager(device=device, async_ops=async_ops) as manager:
                for arguments in zip(*lists, strict=True):
                    function(*arguments)
            manager.wait()

        coalesce(dist.all_reduce, outs := mixed(rank))
        assert_same(outs, [fold(column) for column in every])
        outs = [torch.zeros_like(torch.cat(column)) for column in every]
        coalesce(dist.all_gather_single, outs, mixed(rank))
        assert_same(outs, [torch.cat(column) for column in every])
        outs = [torch.zeros_like(column[0].chunk(size)[0]) for column in every]
        coalesce(dist.reduce_scatter_single, outs, mixed(rank))
        assert_same(outs, [fold(column).chunk(size)[rank] for column in every])


@ranks(3)
def messages_with_tags(rank, size):
    after, before = (rank + 1) % size, (rank - 1) % size
    lengths = {1: 3, 2: 400_000, 3: 0}
    sends = [dist.isend(values(rank + tag, (length,)), after, tag=tag) for tag, length in lengths.items()]
    for tag in (2, 3, 1):
        out = with_gaps(torch.empty(lengths[tag]))
        assert dist.recv(out, before, tag=tag) == before
        assert_same(out, values(before + tag, (lengths[tag],)))
    torch.futures.wait_all([send.get_future() for send in sends])

    out = torch.empty(2)
    operations = [dist.P2POp(dist.irecv, out, before), dist.P2POp(dist.isend, values(rank, (2,)), after)]
    for work in dist.batch_isend_irecv(operations):
        work.wait()
    assert_same(out, values(before, (2,)))

    pair = dist.new_group([1, 2])
    if rank == 2:
        dist.send(values(9, (2,)), 1, pair, tag=7)
    elif rank == 1:
        assert dist.recv(out, group=pair, tag=7) == 2
        assert_same(out, values(9, (2,)))


def check_subgroups(rank, backend):
    for members in ([0, 2], [1, 2], [0, 2], [2, 0, 1], [1]):
        group = dist.new_group(members, backend=backend, sort_ranks=False)
        if rank in members:
            assert group.name() == "collrt"
            check_collectives(group, torch.float32, torch.clone, rank == 0)
            dist.destroy_process_group(group)
    dist.barrier()


@ranks(3)
def subgroups(rank, size):
    check_subgroups(rank, None)
    gloo = dist.new_group(backend="gloo")
    dist.monitored_barrier(gloo)
    dist.destroy_process_group()


@ranks(3, backend="gloo")
def subgroups_of_a_gloo_world(rank, size):
    check_subgroups(rank, "collrt")
    dist.destroy_process_group()


@ranks(3)
def python_objects(rank, size):
    dist.all_gather_object(gathered := [None] * size, {"rank": "x" * rank})
    assert gathered == [{"rank": "x" * member} for member in range(size)]
    dist.broadcast_object_list(objects := [rank, str(rank)], 2)
    assert objects == [2, "2"]
    dist.scatter_object_list(own := [None], ["a", "bb", "ccc"], 1)
    assert own == [["a", "bb", "ccc"][rank]]


@ranks(2)
def short_forms_of_the_group_methods(rank, size):
    group, every = dist.group.WORLD, [values(member, (4,)) for member in range(size)]
    seconds = datetime.timedelta(seconds=30)

    def result(method, *arguments, **named):
        return method(*arguments, **named).get_future().wait()

    assert_same(result(group.allreduce, every[rank].clone()), [fold(every)])
    assert_same(result(group.allreduce, [every[rank].clone()], ReduceOp.MAX), [torch.maximum(*every)])
    assert_same(result(group.allreduce, every[rank].clone(), op=ReduceOp.MIN), [torch.minimum(*every)])
    assert_same(result(group.broadcast, every[rank].clone(), 1, timeout=seconds), [every[1]])
    assert_same(result(group.reduce, every[rank].clone(), root=1), [fold(every) if rank else every[0]])
    assert_same(result(group.allgather, [torch.empty(4), torch.empty(4)], every[rank]), every)
    assert_same(result(group.scatter, torch.empty(4), every if rank else [], 1), [every[rank]])
    assert_same(result(group.gather, [torch.empty(4), torch.empty(4)] * rank, every[rank], 1), every * rank)
    assert_same(result(group.reduce_scatter, torch.empty(4), every), [2 * every[rank]])
    assert result(group.barrier) == result(group.barrier, seconds) == []
    with pytest.raises(TypeError, match="unexpected argument 'opp'"):
        group.allreduce(every[rank], opp=ReduceOp.MAX)


@ranks(2)
def async_work_advances_without_its_caller(rank, size):
    tensor = values(rank, (2_000_000,))
    if rank == 0:
        work = dist.all_reduce(tensor, async_op=True)
        assert not work.is_completed()
        announce("started")
        wait_for("finished")
        assert work.wait() and work.is_completed() and work.is_success() and work.result()[0] is tensor
    else:
        wait_for("started")
        dist.all_reduce(tensor)
        announce("finished")
    assert_same(tensor, values(0, (2_000_000,)) + values(1, (2_000_000,)))


@ranks(3)
def calls_from_callbacks_keep_their_order(rank, size):
    """Rank 0's futures are pending when callbacks are attached, and the last rank's have ended."""

    def start(number):
        work = dist.all_reduce(torch.full((3,), 10.0 * number + rank), async_op=True)
        if rank == size - 1:
            work.wait()
        return work.get_future()

    def expected(number):
        return [torch.full((3,), 30.0 * number + 3)]

    if rank:
        wait_for("issued")
    first, second = start(1), start(2)
    chain = first.then(lambda _: start(3).wait()).then(lambda done: done.value() + start(4).wait())
    seen = []
    second.add_done_callback(lambda _: seen.extend(start(5).then(lambda done: done.value()).wait()))
    later = start(6)
    last = first.then(lambda _: later.wait())
    announce("issued")
    dist.broadcast(tensor := torch.tensor(rank), 2)
    assert tensor == 2
    assert_same([chain.wait(), seen, last.wait()], [expected(3) + expected(4), expected(5), expected(6)])


@ranks(3)
def tensors_in_shared_memory(rank, size):
    import collrt.torch

    for dtype in (torch.bfloat16, torch.float32, torch.bool):
        every = [values(member, (300, 1000), dtype) for member in range(size)]
        tensor = collrt.torch.empty((300, 1000), dtype).copy_(every[rank])
        assert "collrt" in mapping_of(tensor)
        dist.all_reduce(tensor)
        assert_same(tensor, reduced(every))
    for shape in (5, (), (0, 2), torch.Size([2, 3])):
        assert_same(collrt.torch.empty(shape).zero_(), torch.zeros(shape))
    with pytest.raises(RuntimeError, match="negative"):
        collrt.torch.empty(-1)


def mapping_of(tensor):
    with open("/proc/self/maps") as maps:
        for line in maps:
            start, end = (int(bound, 16) for bound in line.split()[0].split("-"))
            if start <= tensor.data_ptr() < end:
                return line
    return None


@ranks(2)
def calls_show_in_the_profiler(rank, size):
    os.environ["KINETO_LOG_LEVEL"] = "6"  # its own chatter
    with torch.autograd.profiler.profile() as profile:
        dist.all_reduce(torch.ones(2))
        dist.barrier(async_op=True).wait()
    names = [event.name for event in profile.function_events if event.name.startswith("collrt")]
    assert names == ["collrt:all_reduce", "collrt:barrier"]


@ranks(3)
def averages_of_integers_round_towards_zero(rank, size):
    for dtype, async_op in itertools.product((torch.int64, torch.int8), (False, True)):

        def own(member=rank, dtype=dtype):
            return torch.tensor([member * member, -member * member, 7] * size, dtype=dtype)

        options = {"op": ReduceOp.AVG, "async_op": async_op}
        works = [
            dist.all_reduce(everywhere := own(), **options),
            dist.reduce(at_root := own(), 1, **options),
            dist.reduce_scatter_single(piece := own()[:3], own(), **options),
        ]
        assert all(work.wait() for work in works if work)
        assert everywhere.tolist() == [1, -1, 7] * size and piece.tolist() == [1, -1, 7]
        assert_same(at_root, everywhere if rank == 1 else own())
    dist.all_reduce(large := torch.tensor(2**60 + 1), ReduceOp.AVG)
    assert large.item() == 2**60 + 1

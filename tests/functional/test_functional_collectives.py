"""The functional collectives against NumPy."""

import array
import functools
import gc
import threading
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import collrt
from collrt import functional as F
from collrt._backends.fake import FakeBackend
from collrt.sharding import Mesh


def values(rank, shape, dtype=np.float32):
    return (np.random.default_rng(rank).standard_normal(shape) * 100).astype(dtype)


def folded(members, shape, dtype=np.float32, ufunc=np.add):
    return functools.reduce(ufunc, [values(rank, shape, dtype) for rank in members])


def shard(whole, position, size, axis=0):
    piece = -(-whole.shape[axis] // size)
    return np.split(whole, piece * np.arange(1, size), axis)[position]


def assert_result(result, expected):
    assert isinstance(result, F.AsyncArray)
    assert result.wait().flags.c_contiguous
    np.testing.assert_array_equal(result.wait(), expected, strict=True)


def calls_and_answers(me, members):
    """Yield a function, its arguments and the expected result."""
    size, position = len(members), members.index(me)
    for shape in [(), (0,), (7, 3), (20_000,)]:
        x = np.array(values(me, shape))
        yield F.all_reduce, (x, "sum"), folded(members, shape)
        yield F.broadcast, (x, members[-1]), values(members[-1], shape)
        ring = [(k + 1) % size for k in range(size)]
        yield F.permute, (x, ring), values(members[position - 1], shape)
    yield F.all_reduce, (values(me, 5), "avg"), folded(members, 5) / np.float32(size)
    yield F.all_reduce, (values(me, (4, 6)).T[::-2], "max"), folded(members, (4, 6), ufunc=np.maximum).T[::-2]
    yield F.all_gather, (np.array(me), 0), np.array(members)
    for axis in [0, 1, -1]:
        shapes = {rank: np.insert([2, 3], axis % 3, rank * 2 % 5) for rank in members}
        uneven = np.concatenate([values(rank, shapes[rank]) for rank in members], axis)
        yield F.all_gather, (values(me, shapes[me]), axis), uneven
        on_root = uneven if me == members[-1] else np.take(uneven, [], axis)
        yield F.gather, (values(me, shapes[me]), members[-1], axis), on_root
        source = values(members[0], (7, 2, 30))
        yield F.scatter, (values(me, (7, 2, 30)), members[0], None, axis), shard(source, position, size, axis)
        even = np.concatenate([values(rank, (2, 3, 4)) for rank in members], axis)
        yield F.all_gather, (values(me, (2, 3, 4)), axis), even
        for shape in [(7, 2, 30), (0, 1, 3)]:
            mean = folded(members, shape) / np.float32(size)
            yield F.reduce_scatter, (values(me, shape), "avg", axis), shard(mean, position, size, axis)
    splits = np.random.default_rng(7).integers(0, 4, (size, size))
    splits[size // 2] = 0
    inputs = [values(rank, (splits[k].sum(), 2)) for k, rank in enumerate(members)]
    arriving = np.concatenate([np.split(x, splits[k].cumsum())[position] for k, x in enumerate(inputs)])
    for known in [None, splits[:, position]]:
        yield F.all_to_all_single, (inputs[position], known, splits[position]), arriving
    arriving = np.concatenate([shard(values(rank, size * rank), position, size) for rank in members])
    yield F.all_to_all_single, (values(me, size * me), None, None), arriving


def check_every_call(group=None):
    """Start all calls, overwriting each input at once, then read the results in reverse."""
    members = sorted(group) if isinstance(group, list) else list((group or collrt.init()).ranks)
    started = []
    for function, (x, *arguments), expected in calls_and_answers(collrt.get_rank(), members):
        mine = x.copy("K") if x.flags.c_contiguous else x
        before = mine.copy()
        started.append((function(mine, *arguments, group), expected))
        np.testing.assert_array_equal(mine, before)
        mine[...] = -1
    for result, expected in reversed(started):
        assert_result(result, expected)


@pytest.mark.parametrize("ranks", [1, 2, 3, 5])
def test_every_call(ranks):
    collrt.simulate(check_every_call, ranks)


def test_every_call_between_processes():
    collrt.spawn(check_every_call, 3)


def test_every_call_has_the_right_shape_on_the_fake_back_end():
    collrt.init("fake", rank=3, world_size=4)
    try:
        x = values(3, (7, 2))
        assert_result(F.all_reduce(x), x)
        assert_result(F.broadcast(x, 0), x)
        assert_result(F.all_gather(x, 1), np.tile(x, 4))
        assert_result(F.all_gather(x, group=[1, 3]), np.tile(x, (2, 1)))
        assert_result(F.reduce_scatter(x), x[6:])
        assert_result(F.all_to_all_single(x, None, [1, 0, 4, 2]), x)
        assert F.all_to_all_single(x, [1, 1, 8, 2], [1, 0, 4, 2]).wait().shape == (12, 2)
        assert_result(F.gather(x, 3), np.tile(x, (4, 1)))
        assert_result(F.gather(x, 0, 1), x[:, :0])
        assert_result(F.scatter(x, 0, [1, 0, 4, 2]), x[5:])
        assert F.permute(x, [1, 2, 3, 0]).wait().shape == (7, 2)
        assert_result(F.all_reduce_coalesced([x, x[0]])[1], x[0])
        assert_result(F.all_gather_coalesced([x, x[0]])[1], np.tile(x[0], 4))
        assert_result(F.reduce_scatter_coalesced([x, x[0]])[0], x[6:])
    finally:
        collrt.shutdown()


def test_a_list_of_ranks_is_a_group_in_rising_order():
    def program():
        if collrt.get_rank() == 1:
            with pytest.raises(ValueError, match="not a member"):
                F.all_reduce(np.ones(1), group=[3, 0, 2])
        else:
            check_every_call([3, 0, 2])
            check_every_call(collrt.new_group([3, 0, 2], sort_ranks=False))
            assert F.all_gather(collrt.get_rank(), group=np.array([0, 2, 3])).tolist() == [0, 2, 3]

    collrt.simulate(program, 4)


def test_a_mesh_and_an_axis_are_a_group():
    mesh = Mesh((2, 2), ("x", "y"))
    gathered = collrt.simulate(lambda: F.all_gather(collrt.get_rank(), group=(mesh, "x")).tolist(), 4)
    assert gathered == [[0, 2], [1, 3]] * 2


def test_a_list_makes_one_group_for_each_world_and_does_not_keep_the_world(monkeypatch):
    made, open_group = [], FakeBackend.open_group
    monkeypatch.setattr(
        FakeBackend,
        "open_group",
        lambda self, ranks, *rest: made.append(ranks) or open_group(self, ranks, *rest),
    )
    for _ in range(2):
        world = weakref.ref(collrt.init("fake", rank=1, world_size=3))
        for group in [[0, 1], (0, 1), range(2)]:
            F.all_reduce(np.ones(1), group=group).wait()
        collrt.shutdown()
        gc.collect()
        assert world() is None
    assert made == [(0, 1, 2), (0, 1)] * 2


@settings(max_examples=20, derandomize=True, deadline=None)
@given(
    size=st.integers(1, 4),
    specs=st.lists(st.tuples(st.integers(0, 9), st.sampled_from(["f4", "i2", ">f8", "c8"])), max_size=4),
)
def test_coalesced_calls_take_mixed_dtypes_and_uneven_lengths(size, specs):
    def program():
        me, members = collrt.get_rank(), range(size)
        xs = [values(me, (length, 2), dtype) for length, dtype in specs]
        sums = [folded(members, (length, 2), dtype).astype(dtype) for length, dtype in specs]
        reduced, scattered = F.all_reduce_coalesced(xs), F.reduce_scatter_coalesced(iter(xs))
        gathered = F.all_gather_coalesced([x[me:] for x in xs])
        assert len(reduced) == len(scattered) == len(gathered) == len(specs)
        for index, (length, dtype) in enumerate(specs):
            assert_result(reduced[index], sums[index])
            assert_result(scattered[index], shard(sums[index], me, size))
            pieces = [values(rank, (length, 2), dtype)[rank:] for rank in members]
            assert_result(gathered[index], np.concatenate(pieces, dtype=dtype))
            assert gathered[index].split_sizes == [len(piece) for piece in pieces]

    collrt.simulate(program, size)


def test_discovering_sizes_neither_blocks_nor_loses_its_place():
    rank_0_is_through = threading.Event()

    def program():
        me = collrt.get_rank()
        if me:
            assert rank_0_is_through.wait(20)
        gathered = F.all_gather(np.full(me, me))
        exchanged = F.all_to_all_single(np.full(3 * me, me))
        if me == 0:
            assert not gathered.is_completed()
            rank_0_is_through.set()
        if me == 1:
            gathered.wait()
        total = np.array([me])
        collrt.all_reduce(total)
        assert total == 3
        assert gathered.tolist() == exchanged.tolist() == [1, 2, 2]
        assert gathered.split_sizes == exchanged.split_sizes == [0, 1, 2]

    collrt.simulate(program, 3)


def test_dropped_results_finish_and_are_freed():
    def program():
        result = F.all_gather(np.ones(5))
        finished = weakref.ref(result.wait())
        del result
        for _ in range(50):
            F.all_gather(np.ones(collrt.get_rank()))
            F.all_reduce(np.ones(3))
        collrt.wait_all()
        assert collrt.outstanding() == 0
        assert finished() is None

    gc.disable()  # Large results must not wait for the collector.
    try:
        collrt.simulate(program, 3)
    finally:
        gc.enable()


def test_inputs_may_be_buffers_dlpack_objects_lists_and_pending_results():
    class OnlyDLPack:
        def __init__(self, x):
            self.x = x

        def __dlpack__(self, **options):
            return self.x.__dlpack__(**options)

        def __dlpack_device__(self):
            return self.x.__dlpack_device__()

    def program():
        assert_result(F.all_gather(b"ab"), np.frombuffer(b"abab", np.uint8))
        assert_result(F.all_reduce(array.array("h", [1, 2])), np.array([2, 4], np.int16))
        assert_result(F.all_reduce(OnlyDLPack(np.arange(3.0))), np.arange(3.0) * 2)
        assert_result(F.all_gather(F.reduce_scatter([1, 2, 3])), np.array([2, 4, 6]))

    collrt.simulate(program, 2)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_inputs_may_be_tensors(dtype):
    import torch

    tensor = torch.arange(6).reshape(2, 3).to(getattr(torch, dtype)).T
    for total in collrt.simulate(lambda: F.all_reduce(tensor).wait(), 3):
        assert (total.dtype.name, total.tolist()) == (dtype, (3 * tensor).tolist())
    for joined in collrt.simulate(lambda: F.all_gather(tensor).to_torch(), 2):
        assert joined.dtype == tensor.dtype and torch.equal(joined, torch.cat([tensor, tensor]))


def test_bad_arguments_raise_at_the_call_and_send_nothing():
    x = np.ones((4, 2))
    bad_calls = [
        (TypeError, "Python objects", lambda: F.all_gather(np.array([None]))),
        (TypeError, "mask would be lost", lambda: F.all_reduce(np.ma.array(x))),
        (TypeError, "not one array", lambda: F.all_reduce_coalesced(x)),
        (TypeError, "group", lambda: F.all_reduce(x, group="dp")),
        (TypeError, "integers", lambda: F.all_to_all_single(x, None, [1.0, 1, 2])),
        (ValueError, "median", lambda: F.all_reduce(x, "median")),
        (ValueError, "axis 2", lambda: F.all_gather(x, 2)),
        (ValueError, "axis 0", lambda: F.reduce_scatter(1.0)),
        (ValueError, "src=5", lambda: F.broadcast(x, 5)),
        (ValueError, "0-d", lambda: F.all_to_all_single(1.0)),
        (ValueError, "4 rows do not split evenly", lambda: F.all_to_all_single(x)),
        (ValueError, "add up to 3", lambda: F.all_to_all_single(x, None, [1, 1, 1])),
        (ValueError, r"\[1\] is negative", lambda: F.all_to_all_single(x, None, [3, -1, 2])),
        (ValueError, "2 entries", lambda: F.all_to_all_single(x, [1, 1], [1, 1, 2])),
        (ValueError, "2 is missing", lambda: F.permute(x, [0, 1, 1])),
    ]

    def program():
        for error, message, call in bad_calls if collrt.get_rank() == 0 else []:
            with pytest.raises(error, match=message):
                call()
        assert F.all_gather(collrt.get_rank()).tolist() == [0, 1, 2]

    collrt.simulate(program, 3)


MISMATCHES = {
    "gather axis": lambda odd: F.all_gather(np.ones((3, 3)), int(odd)),
    "gather dtype": lambda odd: F.all_gather(np.ones(2, "i4" if odd else "f4")),
    "gather rows": lambda odd: F.all_gather(np.ones((1, 2, 3) if odd else (2, 3, 2))),
    "gather rows of an empty input": lambda odd: F.all_gather(np.ones((0, 3) if odd else (2, 2))),
    "gather count": lambda odd: F.all_gather_coalesced([np.ones(1)] * (1 + odd))[0],
    "scatter axis": lambda odd: F.reduce_scatter(np.ones((3, 3)), axis=int(odd)),
    "scatter length": lambda odd: F.reduce_scatter(np.ones(7 + odd)),
    "coalesced scatter length": lambda odd: F.reduce_scatter_coalesced([np.ones(7 + odd)] * 2)[0],
    "known splits on one rank": lambda odd: F.all_to_all_single(np.arange(3), [1, 1, 1] if odd else None),
    "destinations": lambda odd: F.permute(np.ones(2), [2, 0, 1] if odd else [1, 2, 0]),
}


@pytest.mark.parametrize("name", MISMATCHES)
def test_ranks_that_disagree_get_a_mismatch(name):
    def program():
        with pytest.raises(collrt.MismatchError):
            np.asarray(MISMATCHES[name](collrt.get_rank() == 2))
            collrt.barrier()

    collrt.simulate(program, 3)


def test_every_rank_is_told_the_axes_that_differ():
    def program():
        with pytest.raises(collrt.MismatchError, match=r"axis=0.*rank 5 .*axis=1"):
            F.all_gather(np.ones((3, 3)), int(collrt.get_rank() == 5)).wait()

    collrt.simulate(program, 6)

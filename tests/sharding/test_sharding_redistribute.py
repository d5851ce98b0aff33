"""Making sharded arrays and moving them."""

import pickle
import tracemalloc

import numpy as np
import pytest
from conformance.oracle import STEPS
from hypothesis import given
from hypothesis import strategies as st
from sharding.sharding_cases import (
    COLUMNS,
    COPIES,
    LINE,
    ROWS,
    TERMS,
    check,
    distinct,
    from_terms,
    on_ranks,
    quick,
    same,
    shapes,
    shard_of,
    sharding_pairs,
)

import collrt
from collrt.sharding import Mesh, Partial, Replicate, Shard, ShardedArray, Sharding

GRID = Mesh((2, 3), ("x", "y"))
COMBINE = {op: step for op, step in STEPS.items() if op != "avg"}


@quick(80)
@given(data=st.data(), shape=shapes())
def test_a_rank_receives_exactly_what_it_lacks(calls, data, shape):
    source, target = data.draw(sharding_pairs(len(shape), len(shape)))
    x = distinct(shape)
    src = data.draw(st.sampled_from(source.ranks))

    @on_ranks(len(source.ranks))
    def _(rank):
        a = ShardedArray.distribute(x if rank == src else None, source, src=src)
        calls[rank] = []
        b = a.redistribute(target)
        lacking = np.setdiff1d(shard_of(x, target, rank), shard_of(x, source, rank))
        assert len(calls[rank]) <= 1 and sum(count for *_, count in calls[rank]) == lacking.size
        assert b.sharding == target
        assert not np.shares_memory(a.local, b.local) and not np.shares_memory(a.local, x)
        check(a, x)
        check(b, x)


@quick(50)
@given(st.data(), shapes(), st.sampled_from(list(COMBINE)), st.sampled_from([None, "sum", "max"]))
def test_partials_resolve_and_begin(data, shape, op, other_op):
    source, target = data.draw(sharding_pairs(len(shape), len(shape), (op, other_op or op)))

    @on_ranks(len(source.ranks))
    def _(rank):
        a, x = from_terms(shape, source, lambda shape, seed: distinct(shape, seed=seed), COMBINE[op])
        check(a.redistribute(target), x)
        check(a, x)
        check(ShardedArray.distribute(x, target), x)


def test_partials_take_one_collective_and_fold_in_rank_order(calls):
    terms = np.random.default_rng(1).standard_normal((6, 7, 5)).astype(np.float32)
    total = sum(terms[1:], terms[0])

    @on_ranks(6)
    def _(rank):
        for op, expected in (("sum", total), ("avg", total / np.float32(6))):
            a = ShardedArray.from_local(terms[rank], Sharding(GRID, [Partial(op)] * 2))
            for spec, names in [
                ((), ["all_reduce"]),
                (("y", "x"), ["reduce_scatter"]),
                ((("y", "x"),), ["reduce_scatter"]),
                ((None, "x"), ["reduce_scatter", "all_gather"]),
            ]:
                calls[rank] = []
                b = a.redistribute(Sharding.from_spec(GRID, spec))
                assert [name for name, *_ in calls[rank]] == names
                check(b, expected)


def test_a_new_partial_sum_keeps_negative_zero():
    @on_ranks(3)
    def _(rank):
        assert np.signbit(ShardedArray.distribute(np.array([-0.0]), TERMS).full()).all()


def test_a_move_along_one_mesh_axis_leaves_the_others_out(calls):
    @on_ranks(6)
    def _(rank):
        a = ShardedArray.distribute(distinct((4, 6, 6)), Sharding.from_spec(GRID, ("x", "y")), src=None)
        a.redistribute(Sharding.from_spec(GRID, ("x", None, "y")))
        assert calls[rank] == [("all_to_all", 3, 16)]


@pytest.mark.parametrize("dtype", ["?", ">f4", "c16", "U3", "M8[s]", [("a", "u1"), ("b", "<f8")]])
def test_any_dtype_and_memory_order_moves(dtype):
    x = (distinct((14, 5)) % (2 if dtype == "?" else 99)).astype(dtype)[::-2].T

    @on_ranks(3)
    def _(rank):
        check(ShardedArray.distribute(x, ROWS).redistribute(COLUMNS), x)
        check(ShardedArray.from_local(shard_of(x, COLUMNS, rank), COLUMNS).redistribute(ROWS), x)


@pytest.mark.parametrize("counts", [(2, 3, 4, 5), (3, 0, 0, 1), (0, 0, 0, 0), (0, 0, 0, 9), (2, 2, 1, 0)])
@pytest.mark.parametrize("axis", [0, 1])
def test_shards_of_any_lengths_make_one_array(counts, axis):
    x = distinct((sum(counts), 3)).swapaxes(0, axis)
    shards = np.split(x, np.cumsum(counts)[:-1], axis)
    mesh = Mesh((4,), ("x",))

    @on_ranks(4)
    def _(rank):
        a = ShardedArray.from_local(shards[rank], Sharding(mesh, [Shard(axis)]))
        check(a, x)
        check(a.redistribute(Sharding(mesh, [Shard(1 - axis)])).redistribute(a.sharding), x)
        assert (a.local is shards[rank]) == (counts in [(0, 0, 0, 0), (2, 2, 1, 0)])


def test_uneven_shards_on_a_grid():
    x = distinct((7, 8))

    @on_ranks(6)
    def _(rank):
        i, j = GRID.coordinates(rank)
        block = np.split(np.split(x, [1])[i], [0, 6], axis=1)[j]
        check(ShardedArray.from_local(block, Sharding.from_spec(GRID, ("x", "y"))), x)
        term = np.split(x, [0, 6], axis=1)[j] * (i + 1)
        check(ShardedArray.from_local(term, Sharding(GRID, [Partial(), Shard(1)])), 3 * x)


def test_sub_meshes_work_side_by_side():
    @on_ranks(6)
    def _(rank):
        line = GRID["y"]
        x = distinct((4, 5), seed=line.ranks[0])
        a = ShardedArray.distribute(x, Sharding(line, [Shard(0)]), src=line.ranks[1])
        check(a.redistribute(Sharding(line, [Shard(-1)])), x)


def test_one_ranks_bad_input_raises_on_all_and_spoils_nothing():
    x = distinct((3, 2))

    class Unreadable:
        def __array__(self, dtype=None, copy=None):
            raise RuntimeError("requires grad")

    @on_ranks(3)
    def _(rank):
        for odd, sharding, error, message in [
            (x.astype(np.int32), ROWS, ValueError, "dtype: rank 0 has int64, rank 1 has int32"),
            (x[:, :1], ROWS, ValueError, r"ranks 0 and 1 .* axis 1.* \(3, 2\) and \(3, 1\)"),
            (x[0], ROWS, ValueError, "number of axes"),
            (x, COLUMNS, ValueError, "differ in the sharding"),
            (x.astype(object), ROWS, TypeError, "Python objects"),
            (np.ma.array(x), ROWS, TypeError, "mask"),
            (Unreadable(), ROWS, RuntimeError, "requires grad"),
            (None, ROWS, TypeError, "not None"),
        ]:
            with pytest.raises(error, match=message):
                ShardedArray.from_local(*((odd, sharding) if rank == 1 else (x, ROWS)))
        with pytest.raises(TypeError, match="source rank must be an array"):
            ShardedArray.distribute(x if rank == 0 else None, ROWS, src=2)
        with pytest.raises(ValueError, match="differ in src"):
            ShardedArray.distribute(x, ROWS, src=rank)
        with pytest.raises(ValueError, match="1-dimensional"):
            ShardedArray.distribute(x[0] if rank == 0 else None, COLUMNS)
        check(ShardedArray.distribute(x, ROWS), x)


def test_bad_arguments():
    @on_ranks(3)
    def _(rank):
        a = ShardedArray.distribute(distinct((4, 4)), ROWS)
        elsewhere = Sharding(Mesh((1,), ("x",), [(rank + 1) % 3]), [Replicate()])
        stray = pickle.loads(collrt.all_gather_object(pickle.dumps(a))[rank - 1])
        for call, error, message in [
            (lambda: a.redistribute([Shard(1)]), TypeError, "expected a Sharding"),
            (
                lambda: a + ShardedArray.distribute(1, Sharding(Mesh(1, "x", [rank]), [Replicate()]), None),
                ValueError,
                "same ranks",
            ),
            (lambda: a.redistribute(Sharding(LINE, [Shard(2)])), ValueError, "2-dimensional"),
            (lambda: a.redistribute(Sharding(LINE, [Partial("avg")])), TypeError, "int64"),
            (lambda: ShardedArray.from_local(a.local, elsewhere), ValueError, f"rank {rank} is not in"),
            (
                lambda: ShardedArray.from_local(a.local, Sharding(Mesh(4), [Shard(0)])),
                ValueError,
                "size is 3",
            ),
            (lambda: ShardedArray.distribute(a.local, COPIES, src=3), ValueError, "src is world rank 3"),
            (lambda: ShardedArray(a.local, ROWS), TypeError, "from_local"),
            (stray.full, ValueError, "holds the shard of rank"),
        ]:
            with pytest.raises(error, match=message):
                call()


def rows_to_columns_in_a_process():
    x = distinct((1001, 700), np.float64)
    a = ShardedArray.distribute(x if collrt.get_rank() == 0 else None, ROWS)
    tracemalloc.start()
    b = a.redistribute(COLUMNS)
    _, peak = tracemalloc.get_traced_memory()
    check(b, x)
    check(b.T @ b, x.T @ x)
    return peak / b.local.nbytes


def test_real_processes_allocate_only_the_result():
    # The result is one shard; the strided pieces are packed as they are sent.
    assert max(collrt.spawn(rows_to_columns_in_a_process, 3)) < 1.1


@pytest.mark.parametrize("rank", [0, 3, 511])
def test_the_fake_back_end_gives_the_right_shapes(rank, tmp_path):
    mesh = Mesh((8, 64), ("dp", "tp"))
    rows, columns = Sharding.from_spec(mesh, ("dp",)), Sharding.from_spec(mesh, (None, ("tp", "dp")))
    x = distinct((21, 1000))
    collrt.init("fake", rank=rank, world_size=512)
    try:
        a = ShardedArray.distribute(x, rows)
        same(a.local, shard_of(x, rows, rank))
        b = a.redistribute(columns)
        assert b.local.shape == shard_of(x, columns, rank).shape
        assert a.full().shape == b.full().shape == (a + b).shape == x.shape
        assert (b @ b.T).redistribute(rows).local.shape == (len(a.local), 21)
        assert b.max(axis=1).shape == (21,) and b.sum().shape == ()
        assert ShardedArray.from_local(x, rows).shape == (8 * 21, 1000)
        a.save(tmp_path / "a.npy")
        assert ShardedArray.load(tmp_path / "a.npy", columns).local.shape == b.local.shape
    finally:
        collrt.shutdown()

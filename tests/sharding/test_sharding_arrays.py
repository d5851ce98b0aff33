"""What comparing values cannot show: traffic, memory, sharing, and arrays on some of the ranks."""

import pickle
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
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
    on_ranks,
    quick,
    same,
    shapes,
    sharding_pairs,
)

import collrt
from collrt import sharding
from collrt.sharding import Mesh, Partial, Replicate, Shard, ShardedArray, Sharding, _comm
from collrt.sharding._numpy import splitters


@quick(10)
@given(st.data(), shapes(), st.sampled_from(["f4", "f8"]))
def test_new_arrays_do_not_depend_on_the_sharding(data, shape, dtype):
    layout, line = data.draw(sharding_pairs(len(shape), 1, ("sum", "max")))

    @on_ranks(len(layout.ranks))
    def _(rank):
        check(sharding.zeros(shape, layout, dtype), np.zeros(shape, dtype))
        check(sharding.ones(shape, layout), np.ones(shape))
        check(sharding.full(shape, distinct(shape[1:]), layout), np.full(shape, distinct(shape[1:])))
        check(sharding.random(shape, layout, 7, dtype), np.random.default_rng(7).random(shape, dtype))
        for bounds in [(0,), (11,), (3, 4), (9, -4, -3), (0.1, 2, 0.17)]:
            check(sharding.arange(*bounds, line), np.arange(*bounds))
        check(sharding.arange(0.1, 2, 0.17, sharding=line, dtype=dtype), np.arange(0.1, 2, 0.17, dtype=dtype))


def test_random_values_in_many_short_runs_and_without_a_seed():
    @on_ranks(3)
    def _(rank):
        check(sharding.random((999, 5), COLUMNS, 1, "f4"), np.random.default_rng(1).random((999, 5), "f4"))
        first, second = (sharding.random(4, COPIES).local.tolist() for _ in range(2))
        assert collrt.all_gather_object(first) == [first] * 3 and first != second


def test_a_stencil_moves_only_the_edges(calls):
    x = distinct((302, 200))

    @on_ranks(3)
    def _(rank):
        u, expected = ShardedArray.distribute(x, ROWS, src=None), x.copy()
        for each in u, expected:
            each[1:-1] = each[2:] + each[:-2]
        assert 0 < sum(count for *_, count in calls[rank]) <= 4 * 200
        check(u, expected)


N = 1 << 17
LARGE = {
    "flat": """a[::-1] + 1; a[order]; a[order * 0]; a[a > 0.5]; a.cumsum(); a.std(); a.argmax(); np.sort(a)
        np.argsort(a); np.median(a); np.unique(a); np.roll(a, N // 3); a.reshape(2, -1); np.nonzero(a)
        np.histogram(a); np.pad(a, 3, 'wrap'); a @ a; a.__setitem__(order, a); np.fft.fft(c)""",
    "wide": "wide.ravel(); np.sort(wide); wide.argmax(0); wide.cumsum(0); np.median(wide, 1); wide.T.ravel()",
    "square": "m @ m; m @ m.T; m.argmin(0); np.sort(m, 0); np.trace(m); m.T.reshape(-1); np.fft.fft2(m)",
}


def peaks_in_shards():
    rows, columns = (Sharding(Mesh(8), [Shard(dim)]) for dim in (0, 1))
    a, wide = sharding.random(8 * N, rows, 0), sharding.random((2, 4 * N), columns, 1)
    names = {"a": a, "wide": wide, "m": sharding.random((1024, 1024), rows, 2), "order": np.argsort(a)}
    names |= {"np": np, "N": N, "c": a.astype("c8")}
    peaks = {}
    for line in ";".join(LARGE.values()).replace("\n", ";").split(";"):
        tracemalloc.start()
        eval(line.strip(), names)
        peaks[line.strip()] = round(tracemalloc.get_traced_memory()[1] / a.local.nbytes, 1)
        tracemalloc.stop()
    return peaks


@pytest.mark.slow
def test_no_rank_holds_the_whole_array():
    for peaks in collrt.spawn(peaks_in_shards, 8):
        assert max(peaks.values()) < 8, str(peaks)


@pytest.mark.parametrize("misleading", [False, True])
@pytest.mark.parametrize("ranks", [2, 3, 5])
def test_a_sort_by_partitioning_is_exact_for_any_keys(monkeypatch, misleading, ranks):
    monkeypatch.setattr(splitters, "PARTITIONED", 1)
    monkeypatch.setattr(splitters, "_SAMPLES", 1000)
    monkeypatch.setattr(_comm, "TRADED_BYTES", 1000)
    monkeypatch.setattr(splitters, "_MARGIN", 1 if misleading else 40)
    x, line = np.random.default_rng(0).random(10_001), Sharding(Mesh(ranks), [Shard(0)])
    cases = [x, np.sort(x), np.sort(x)[::-1], (x * 3).astype("i1"), x * 0, np.where(x > 0.5, np.nan, x)]
    cases += [np.where(x > 0.95, np.nan, x), np.select([x < 0.1, x > 0.9], [-np.inf, np.inf], x)]
    cases += [(x * 250).astype(int).astype(code) for code in [*"bBhHiIlLqQefg", ">f8", ">i4"]]
    cases += [(x * 2.0**64).astype("u8"), (x * 2.0**64).astype("u8").view("i8")]

    @on_ranks(ranks)
    def _(rank):
        for keys in cases:
            check(np.sort(ShardedArray.distribute(keys, line, src=None)), np.sort(keys))


@quick(20)
@given(st.lists(st.integers(0, 30), max_size=60), st.integers(2, 5), st.sampled_from([1, 20, 1000]))
def test_a_sort_keeps_every_key_however_few_move_in_a_round(keys, ranks, traded_bytes):
    keys, line = np.array(keys, int), Sharding(Mesh(ranks), [Shard(0)])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_comm, "TRADED_BYTES", traded_bytes)

        @on_ranks(ranks)
        def _(rank):
            check(np.sort(ShardedArray.distribute(keys, line, src=None)), np.sort(keys))


def test_variance_survives_a_large_offset():
    @on_ranks(3)
    def _(rank):
        assert ShardedArray.distribute(1e12 + np.arange(5.0), ROWS).var() == 2


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_products_accumulate_in_float32(dtype):
    left, right = np.array([[256, 1, 256, -256, -256, 0]], dtype), np.full((6, 1), 200, dtype)

    @on_ranks(3)
    def _(rank):
        a = ShardedArray.distribute(left, COLUMNS)
        for product in (
            a @ right,
            np.dot(a, right),
            np.einsum("ij,jk", a, right) if dtype is np.float16 else a @ right,
        ):
            assert product.full().tolist() == [[200]]
        assert (a @ right).dtype == (left @ right).dtype


def test_views_of_a_partial_array_stay_views_and_the_terms_are_left_alone():
    @on_ranks(3)
    def _(rank):
        term = distinct((4, 6))
        a, x = ShardedArray.from_local(term, TERMS), 3 * term
        for each in a, x:
            row, flat = each.T[1], each.reshape(-1)
            row += 1
            flat[::5] = 0
            each *= 2
            assert row[2] == each[2, 1] == flat[13]
        check(a, x)
        same(term, distinct((4, 6)))


def test_the_shard_can_be_updated_or_replaced():
    @on_ranks(3)
    def _(rank):
        a = sharding.zeros(7, ROWS)
        a.local += 1
        a.local = a.local * 2
        with pytest.raises(ValueError, match="use from_local"):
            a.local = np.ones(9)
        with pytest.raises(ValueError, match="read-only"):
            a[1:].local += 1
        check(a, np.full(7, 2.0))
        check(pickle.loads(pickle.dumps(a[1:])), np.full(6, 2.0))


def test_map_shards():
    x = distinct((7, 3))

    @on_ranks(3)
    def _(rank):
        for each in ROWS, COPIES, TERMS:
            a = ShardedArray.distribute(x, each)
            check(a.map_shards(np.cos), np.cos(x))
            check(
                a[::-1].map_shards(lambda shard: shard[shard[:, 0] > 9, :, None]),
                x[::-1][x[::-1, 0] > 9, :, None],
            )
        with pytest.raises(ValueError, match="read-only"):
            a.map_shards(lambda shard: np.negative(shard, out=shard))
        with pytest.raises((ZeroDivisionError, RuntimeError), match="zero"):
            a.map_shards(lambda shard: shard + 1 // rank)
        check(a, x)


def test_from_local_checks_a_given_shape():
    x = distinct((7, 2))

    @on_ranks(3)
    def _(rank):
        for shard in np.split(x, [3, 6])[rank], np.split(x, [0, 6])[rank]:
            check(ShardedArray.from_local(shard, ROWS, shape=(7, 2)), x)
            with pytest.raises(ValueError, match=r"shape \(7, 2\), not \(8, 2\)"):
                ShardedArray.from_local(shard, ROWS, shape=(8, 2))


@quick(12)
@given(st.data(), shapes())
def test_redistribution_to_fewer_or_other_ranks(data, shape):
    def on_some_ranks(each):
        ranks = data.draw(st.permutations(range(8)))[: len(each.ranks)]
        return Sharding(Mesh(each.mesh.shape, each.mesh.axis_names, ranks), each.placements, each.cut_order)

    source, target = (
        on_some_ranks(data.draw(sharding_pairs(len(shape), 0, ("sum", None)))[0]) for _ in range(2)
    )
    x = distinct(shape)

    @on_ranks(8)
    def _(rank):
        b = ShardedArray.distribute(x, source, src=None).redistribute(target)
        back = b.redistribute(source)
        for array in b, back:
            assert (array.shape, array.dtype) == (x.shape, x.dtype)
            if rank in array.sharding.ranks:
                check(array, x)
            else:
                assert array.local.size == 0
                with pytest.raises(ValueError, match=f"rank {rank} is not in"):
                    array + 1


def test_specs_meshes_of_ranks_and_equivalence_for_one_shape():
    mesh = Mesh(np.array([[3, 1], [0, 2]]), ("a", "b"))
    assert mesh == Mesh((2, 2), ("a", "b"), [3, 1, 0, 2]) == Mesh.from_ranks([[3, 1], [0, 2]], ("a", "b"))
    assert Mesh(np.arange(3), "x") == Mesh([0, 1, 2], ("x",)) == LINE
    assert Mesh(np.array([2, 3])).shape == Mesh([2, 3], ("a", "b")).shape == (2, 3)
    for spec in (), ("b",), (None, ("b", "a")), ("b", None, "a"):
        assert Sharding.from_spec(mesh, spec).spec == spec
    for placements in [Partial(), Replicate()], [Shard(-1), Shard(0)]:
        with pytest.raises(ValueError, match="cannot express"):
            _ = Sharding(mesh, placements).spec
    nested, line = Sharding(mesh, [Shard(0), Shard(0)]), Sharding(Mesh(4, "x", mesh.ranks), [Shard(0)])
    assert nested.is_equivalent_to(line, (8, 3))
    assert not nested.is_equivalent_to(line, (5, 3)) and not nested.is_equivalent_to(line, 2)


@pytest.mark.parametrize(
    "call",
    [
        lambda a, rank: a.redistribute(Sharding(Mesh(3, "x", np.roll(range(3), rank)), [Shard(1)])),
        lambda a, rank: a.max() if rank else a.T.max(),
        lambda a, rank: a.var(ddof=rank),
        lambda a, rank: a[[rank, 0, 1]],
        lambda a, rank: a.map_shards((lambda x: x + 1) if rank else (lambda x: x - 1)),
        lambda a, rank: np.roll(a, 1 + 3 * rank, 0),
    ],
)
def test_ranks_that_disagree_get_an_error_that_names_the_call(call):
    @on_ranks(3)
    def _(rank):
        with pytest.raises(
            collrt.MismatchError, match=r"(redistribute|max|var|getitem|roll|map_shards)\(.*Shard\(0\)"
        ):
            call(sharding.ones((3, 3), ROWS), rank)


@pytest.mark.parametrize("step", [0, 1])
def test_a_failure_on_one_rank_ends_the_call_on_all(monkeypatch, step):
    counts, real = dict.fromkeys(range(4), -1), _comm.all_reduce

    def failing(*args):
        counts[rank := collrt.get_rank()] += 1
        if (rank, counts[rank]) == (3, step):
            raise MemoryError
        real(*args)

    monkeypatch.setattr(_comm, "all_reduce", failing)

    @on_ranks(4)
    def _(rank):
        a = sharding.ones((4, 4), Sharding(Mesh((2, 2)), [Shard(0), Shard(1)]))
        with pytest.raises(MemoryError if rank == 3 else collrt.CollectiveError) as caught:
            a.std(axis=0).full()
        assert not isinstance(caught.value, TimeoutError)


def test_errors_that_all_ranks_see_spoil_nothing():
    x = np.array([1.0, np.nan, -2.0, 0.0])

    @on_ranks(3)
    def _(rank):
        a, counts = ShardedArray.distribute(x, TERMS), sharding.arange(-1, 3, ROWS)
        for call in [
            lambda: a[counts * 9],
            lambda: a.__setitem__(a > 0, [1, 2]),
            lambda: a & 1,
            lambda: np.histogram(a),
            lambda: np.bincount(counts),
            lambda: np.repeat(a, counts),
            lambda: np.nanargmax(a[1:2]),
            lambda: np.average(a, weights=counts * 0),
        ]:
            with pytest.raises((IndexError, TypeError, ValueError, ZeroDivisionError)):
                call()
        with np.errstate(all="raise"), pytest.raises(FloatingPointError):
            np.divide(1, sharding.zeros(6, ROWS), dtype=float)
        check(a, x)


def test_repeated_calls_take_their_shortcuts_with_the_same_results():
    @on_ranks(3)
    def _(rank):
        for dtype in "f4", "i1", "?", ">i4", "f2", "f4":
            for shape in (4, 5), (7, 2):
                x = distinct(shape, dtype, seed=len(dtype))
                a = ShardedArray.distribute(x, ROWS, src=None)
                for name in ["max", "min", "sum"] * 2:
                    result = getattr(a, name)() if rank else getattr(np, name)(a)
                    same(np.asarray(result), getattr(x, name)())
                check(a.redistribute(COLUMNS if rank else Sharding(LINE, [Shard(1)])), x)

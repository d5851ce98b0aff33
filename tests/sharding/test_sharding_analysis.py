"""What an analyst does with a table: look-ups, groups, selections and factorizations."""

import pickle

import ml_dtypes
import numpy as np
import pytest
from sharding.sharding_cases import COLUMNS, COPIES, ROWS, TERMS, check, distinct, on_ranks, same

import collrt
from collrt.sharding import Mesh, Shard, ShardedArray, Sharding
from collrt.sharding._numpy import linalg, sorting, splitters


def cut(x, sharding=None):
    rows = Sharding(Mesh(collrt.get_world_size()), [Shard(0)])
    return ShardedArray.distribute(x, sharding or rows, src=None)


def test_any_function_runs_on_replicas(tmp_path):
    x = distinct((7, 3), float)
    gram = x.T @ x

    @on_ranks(3)
    def _(rank):
        a = cut(x)
        for g in a.T @ a, cut(gram, COPIES), cut(gram, TERMS):
            check(np.linalg.eigh(g).eigenvalues, np.linalg.eigh(gram).eigenvalues)
            check(np.linalg.solve(g, a[0]), np.linalg.solve(gram, x[0]))
            check(np.gradient(g, edge_order=2)[1], np.gradient(gram, edge_order=2)[1])
            check(np.add.reduceat(g, [0, 2]), np.add.reduceat(gram, [0, 2]))
            assert np.linalg.det(g) == np.linalg.det(gram) and g.tolist() == gram.tolist()
            weights = np.ones((3, 3))
            weights -= g
            same(weights, 1 - gram)
            with pytest.raises(np.linalg.LinAlgError):
                np.linalg.cholesky(-g)
        np.place(g := cut(gram, COPIES), gram > 0, [1, 2])
        check(g, np.resize([1.0, 2.0], (3, 3)))
        with pytest.raises(ValueError, match="read-only"):
            np.place(a.T @ a, gram > 0, 0)
        with pytest.raises(TypeError, match=r"\.save\(path\)"):
            np.save(tmp_path / "g.npy", g)
        with pytest.raises(TypeError, match=r"\.full\(\)") as refusal:
            np.convolve(a[:, 0], g[0])
        assert "map_shards" not in str(refusal.value)


def test_tables_take_sharded_keys():
    keys, table = distinct((7, 2)) % 4, distinct((4, 3), float)

    @on_ranks(3)
    def _(rank):
        k = cut(keys, ROWS)
        same(table[k], table[keys])
        same(np.take(table, k, 0), table[keys])
        same(keys[k > 1], keys[keys > 1])
        assert cut(table, COPIES)[k].sharding == k.sharding
        with pytest.raises(TypeError, match="by itself"):
            np.asarray(k)
        np.add.at(sums := np.ones(4), k, k / 2)
        same(sums, 1 + np.bincount(keys.ravel(), keys.ravel() / 2))


def test_map_shards_of_several_arrays():
    x, y = distinct((7, 3)), distinct((7,))

    @on_ranks(3)
    def _(rank):
        a = cut(x, ROWS)
        scaled, kept = a.map_shards(lambda x, y, z: (x * y[:, None], z[y > 2]), y, cut(-x, COLUMNS))
        check(scaled, x * y[:, None])
        check(kept, -x[y > 2])
        with pytest.raises(TypeError, match="differ along an axis that is cut"):
            a.map_shards(np.add, x[1:])


def key_cases(count):
    rng = np.random.default_rng(count)
    few = rng.integers(0, 7, count)
    return [
        few,
        few * 0,
        rng.random(count),
        np.array([-0.0, 0.0, np.nan, -np.nan, 1, -np.inf, 2])[few],
        np.array(["pear", "fig", "", "figs", "é", "Fig", "z"])[few],
        few.astype("M8[D]"),
        np.rec.fromarrays([few % 2, few.astype("S1")]).view(np.ndarray),
    ]


@pytest.mark.parametrize(("ranks", "count"), [(1, 9), (3, 200), (4, 2), (2, 0)])
def test_partition_by_keeps_each_key_on_one_rank(ranks, count):
    x = distinct((count, 2))

    @on_ranks(ranks)
    def _(rank):
        for keys in key_cases(count):
            rows, own = cut(x).partition_by(cut(keys), return_keys=True)
            order = np.argsort(keys, kind="stable")
            same(pickle.loads(pickle.dumps(rows)).full(), x[order])
            assert own.full().tobytes() == keys[order].tobytes()
            names, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
            assert len(own.local) <= count / ranks * 1.1 + counts.max(initial=1)

            def totals(values, keys):
                names, starts = np.unique(keys, return_index=True)
                return names, np.add.reduceat(values, starts)

            found, sums = (2 * rows[:, 1]).map_shards(totals, own)
            np.testing.assert_array_equal(found.full(), names)
            check(sums, np.bincount(inverse, 2 * x[:, 1]).astype(int))
            for pair in zip(np.unique(cut(keys), False, True, True), (names, inverse, counts), strict=True):
                np.testing.assert_array_equal(pair[0].full(), pair[1])
        with pytest.raises(TypeError, match="one key for each row"):
            cut(x).partition_by(x)


def hard_keys():
    x = np.random.default_rng(0).standard_normal(6001)
    bits = np.random.default_rng(1).integers(0, 2**64, len(x), "u8")
    holes = np.select([x > 1, x < -2, abs(x) < 0.1], [np.nan, -np.inf, x * 0], x)
    close = np.append(1 + np.round(x * 50) * 2.0**-52, -1e300)
    return [x, x.round(1), x.astype("f4"), holes, -holes, close, bits, bits.view("i8"), bits.astype("i4") % 9]


def test_the_packed_order_is_the_stable_one():
    for keys in [*hard_keys(), *(each[::-2] for each in hard_keys())]:
        same(sorting.stable_order(keys), np.argsort(keys, kind="stable"))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("ranks", [2, pytest.param(5, marks=pytest.mark.slow)])
def test_selections(monkeypatch, ranks):
    monkeypatch.setattr(sorting, "GATHERED", 100)
    monkeypatch.setattr(splitters, "_SAMPLES", 1000)
    monkeypatch.setattr(splitters, "_MARGIN", 40)

    @on_ranks(ranks)
    def _(rank):
        for keys in hard_keys():
            a, ordered = cut(keys), np.sort(keys)
            check(np.argsort(a), np.argsort(keys, kind="stable"))
            for kth in [0], [-1], [3000, 3001, 5500]:
                order = np.argpartition(a, kth).full()
                same(np.sort(order), np.arange(len(keys)))
                for result in keys[order], np.partition(a, kth).full():
                    same(result[kth], ordered[kth])
                    same(np.concatenate([np.sort(part) for part in np.split(result, kth)]), ordered)
            np.testing.assert_equal(np.nanmedian(a), np.nanmedian(keys))
            q = [0, 0.01, 0.5, 1]
            same(np.quantile(a, q, method="lower"), np.quantile(keys, q, method="lower"))


def matrices(length):
    rng = np.random.default_rng(length)
    x = rng.standard_normal((length, 4))
    u, _, vt = np.linalg.svd(x, full_matrices=False)
    graded = u * np.logspace(0, -12, len(vt)) @ vt
    return {"plain": x, "complex": x + 1j * x[::-1], "single": x.astype("f4"), "graded": graded} | {
        "deficient": x[:, [0, 1, 0, 2]] * [1, 1, 2, 0]
    }


@pytest.mark.parametrize(
    ("ranks", "length"), [(1, 90), (3, 701), (5, 6), (2, 3), pytest.param(11, 400, marks=pytest.mark.slow)]
)
def test_factorizations_are_as_accurate_as_lapack(monkeypatch, ranks, length):
    monkeypatch.setattr(linalg, "BLOCK", 1)

    @on_ranks(ranks)
    def _(rank):
        for kind, x in matrices(length).items():
            a, eps = cut(x), 30 * np.finfo(x.dtype).eps

            def close(actual, expected, scale=np.linalg.norm(x, 2), eps=eps):  # noqa: B008
                actual = actual.full() if isinstance(actual, ShardedArray) else actual
                assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
                np.testing.assert_allclose(actual, expected, rtol=0, atol=eps * scale)

            (q, r), (u, s, vt) = np.linalg.qr(a), np.linalg.svd(a, full_matrices=False)
            close(q @ r, x)
            close(u * s @ vt, x)
            close(s, np.linalg.svd(x, compute_uv=False))
            for basis in q, u:
                close(basis.T.conj() @ basis, np.eye(len(s), dtype=x.dtype), 1)
            b = x @ np.arange(4, dtype=x.dtype) + (kind != "graded") * np.cos(np.arange(length), dtype="f4")
            (solution, residual, found, _), expected = np.linalg.lstsq(a, cut(b)), np.linalg.lstsq(x, b, None)
            assert found == expected[2]
            close(solution, expected[0], 1e12 if kind == "graded" else 100)
            close(residual, expected[1], length)
            if kind in ("plain", "complex"):  # the signs too
                close(np.linalg.qr(a, "r"), np.linalg.qr(x, "r"))
                close(vt, np.linalg.svd(x, full_matrices=False)[2], 1e3)


def test_means_of_small_integers_do_not_wrap():
    x = np.full((7, 2), 200, np.uint8)

    @on_ranks(3)
    def _(rank):
        a = cut(x)
        assert a.mean() == np.average(a, weights=a) == np.median(a) == np.nanmean(a) == 200
        check(np.cov(a, rowvar=False), np.zeros((2, 2)))
        check(np.unique(cut(x.astype(ml_dtypes.bfloat16))), np.array([200], ml_dtypes.bfloat16))


def test_arrays_that_arrive_have_numpys_own_dtype(tmp_path):
    @on_ranks(3)
    def _(rank):
        (a := ShardedArray.distribute(np.ones(5, "f4"), ROWS)).save(tmp_path / "a.npy")
        for each in a, ShardedArray.load(tmp_path / "a.npy", ROWS), pickle.loads(pickle.dumps(a)):
            assert each.local.dtype is np.dtype("f4")

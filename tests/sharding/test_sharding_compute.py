"""Ufuncs, reductions, transposes and products of sharded arrays."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sharding.sharding_cases import (
    COLUMNS,
    COPIES,
    ROWS,
    TERMS,
    check,
    distinct,
    from_terms,
    lengths,
    on_ranks,
    quick,
    same,
    shapes,
    sharding_pairs,
)

from collrt.sharding import ShardedArray


def sharded(shape, sharding, salt=0):
    return from_terms(shape, sharding, lambda shape, seed: distinct(shape, seed=seed + salt), np.add)


@st.composite
def broadcastable(draw, shape):
    return tuple(draw(st.sampled_from([n, n, 1])) for n in shape[draw(st.integers(0, len(shape))) :])


@quick(35)
@given(st.data(), shapes())
def test_ufuncs_broadcast_between_any_shardings(data, shape):
    first, second = data.draw(broadcastable(shape)), data.draw(broadcastable(shape))
    pair = data.draw(sharding_pairs(len(first), len(second), ("sum", "sum")))

    @on_ranks(len(pair[0].ranks))
    def _(rank):
        (a, x), (b, y) = sharded(first, pair[0]), sharded(second, pair[1], salt=9)
        check(a * 3 - b, x * 3 - y)
        check(y < a, y < x)
        for actual, expected in zip(divmod(a, b), divmod(x, y), strict=True):
            check(actual, expected)
        if np.broadcast_shapes(first, second) == first:
            c = a.redistribute(a.sharding)
            c -= b
            check(c, x - y)


@quick(35)
@given(st.data(), shapes(), st.booleans())
def test_reductions_and_transposes(data, shape, keepdims):
    sharding, _ = data.draw(sharding_pairs(len(shape), 0, ("sum", None)))
    order = data.draw(st.permutations(range(len(shape))))
    axis = data.draw(st.sampled_from([*range(-len(shape), 0), None, tuple(order[:2])]))

    @on_ranks(len(sharding.ranks))
    def _(rank):
        a, x = sharded(shape, sharding)
        check(a.T, x.T)
        check(np.transpose(a, order), x.transpose(order))
        for function in (np.sum,) if not x.size else (np.sum, np.mean, np.min, np.max):
            actual = function(a, axis=axis, keepdims=keepdims)
            expected = function(x, axis=axis, keepdims=keepdims)
            if axis is None and not keepdims:
                assert type(actual) is type(expected) and actual == expected
            else:
                check(actual, expected)


@quick(35)
@given(st.data(), st.tuples(lengths, lengths, lengths), st.sampled_from([(), (), (3,), (2, 3)]))
def test_matrix_products(data, sizes, batch):
    m, k, n = sizes
    left = data.draw(st.sampled_from([(*data.draw(broadcastable(batch)), m, k), (*batch, m, k), (k,)]))
    right = data.draw(st.sampled_from([(*data.draw(broadcastable(batch)), k, n), (*batch, k, n), (k,)]))
    pair = data.draw(sharding_pairs(len(left), len(right), ("sum", "sum")))

    @on_ranks(len(pair[0].ranks))
    def _(rank):
        (a, x), (b, y) = sharded(left, pair[0]), sharded(right, pair[1], salt=9)
        for product in (a @ b, x @ b, a @ y):
            if len(left) == len(right) == 1:
                assert type(product) is np.int64 and product == x @ y
            else:
                check(product, x @ y)


def test_the_sharding_of_results():
    x = distinct((4, 4))

    @on_ranks(3)
    def _(rank):
        rows, columns, copies = (ShardedArray.distribute(x, each) for each in (ROWS, COLUMNS, COPIES))
        assert (copies + columns).sharding == (copies @ columns).sharding == rows.T.sharding == COLUMNS
        assert (rows + columns).sharding == (rows @ columns).sharding == rows.sum(axis=1).sharding == ROWS
        assert rows.sum(axis=0).sharding == COPIES
        product = columns @ rows
        assert product.sharding == TERMS
        product += 1
        assert product.sharding == COPIES
        check(product, x @ x + 1)
        check((x.astype(np.longdouble) @ rows), x.astype(np.longdouble) @ x)


def test_ufunc_options_and_promotion():
    x = distinct((5, 5), np.float32)

    @on_ranks(3)
    def _(rank):
        a, out = ShardedArray.distribute(x, ROWS), ShardedArray.distribute(-x, COLUMNS)
        check(2.5 * np.sqrt(a) + [1, 2, 3, 4, 5], 2.5 * np.sqrt(x) + [1, 2, 3, 4, 5])
        check(np.add(a, 1, dtype=np.float64), np.add(x, 1, dtype=np.float64))
        check(a.astype(np.int8), x.astype(np.int8))
        assert np.multiply(a, 2, out=out, where=a > 9) is out
        check(out, np.where(x > 9, 2 * x, -x))
        a += a.T
        check(a, x + x.T)
        assert (len(a), np.shape(a), np.ndim(a), np.size(a)) == (5, (5, 5), 2, 25)


@pytest.mark.parametrize(
    "dtype", ["?", "i1", "u8", "f2", ">f4", "c8", "g", "m8[s]", "M8[s]", ml_dtypes.bfloat16]
)
@pytest.mark.parametrize("sign", [1, -1])
def test_an_empty_shard_changes_no_reduction(dtype, sign):
    x = (sign * distinct((2, 4))).astype(dtype)

    @on_ranks(3)
    def _(rank):
        a = ShardedArray.distribute(x, ROWS)
        for name in ("min", "max") if dtype == "M8[s]" else ("min", "max", "sum", "mean"):
            check(getattr(a, name)(axis=0), getattr(x, name)(axis=0))
            same(np.asarray(getattr(a, name)()), getattr(x, name)())


def test_reductions_at_the_edges():
    @on_ranks(3)
    def _(rank):
        halves = ShardedArray.distribute(np.full(7, 60000, np.float16), ROWS)
        assert halves.mean() == 60000 and halves.sum(dtype=np.float64) == 420000
        for place in range(4):
            a = ShardedArray.distribute(np.where(np.arange(4) == place, np.nan, 1.0), ROWS)
            assert np.isnan(a.min()) and np.isnan(a.max())
        empty = ShardedArray.distribute(np.empty((0, 2)), ROWS)
        check(empty.max(axis=1), np.empty(0))
        with pytest.raises(ValueError, match="max of no elements"):
            empty.max(axis=0)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (np.asarray, TypeError, r"\.full\(\)"),
        (np.linalg.svd, TypeError, "svd with full_matrices.*full_matrices=False"),
        (lambda a: a.tolist(), TypeError, r"\.full\(\)"),
        (lambda a: np.add.reduceat(a, [0]), TypeError, "add.reduceat"),
        (lambda a: np.put(a, [0, 1, 2], [1, 2]), TypeError, "values that repeat"),
        (lambda a: np.histogram(a, "auto"), TypeError, "their number or their edges"),
        (lambda a: np.linalg.norm(a, 2), TypeError, "matrix norm"),
        (np.linalg.det, TypeError, r"det does not support ShardedArray; use \.full\(\)"),
        (lambda a: np.gradient(a, edge_order=2), TypeError, r"edge_order.*\.full\(\)"),
        (lambda a: a[4], IndexError, "index 4 is out of bounds for axis 0"),
        (lambda a: a[a], IndexError, "index 8 is out of bounds for axis 0"),
        (lambda a: a[0.5], IndexError, "not float64"),
        (lambda a: a[np.ones(3, bool)], IndexError, "mask of shape"),
        (lambda a: np.add(a, 1, out=np.empty((4, 2))), TypeError, "plain ndarray"),
        (lambda a: np.sum(a, out=np.empty(())), TypeError, "sum with out"),
        (lambda a: np.matmul(a, a.T, out=a), TypeError, "does not take out"),
        (lambda a: np.add(a, np.ones((3, 4, 2), int), out=a), ValueError, "output has shape"),
        (lambda a: bool(a == a), ValueError, "truth value"),
        (lambda a: a + np.ones(3), ValueError, "broadcast"),
        (lambda a: a @ a, ValueError, "2 columns, 4 rows"),
        (lambda a: a @ 2, ValueError, "an axis on each side"),
        (lambda a: a.sum(axis=2), ValueError, "out of bounds"),
        (lambda a: a.sum(axis=(0, -2)), ValueError, "repeated"),
        (lambda a: a.transpose(0), ValueError, "all the axes"),
        (lambda a: a.astype(object), TypeError, "Python objects"),
        (lambda a: a.astype(("f4", (2,))), TypeError, "add axes"),
        (lambda a: a.astype(str), TypeError, "size or unit"),
    ],
)
def test_what_is_not_supported_raises(call, error, message):
    @on_ranks(3)
    def _(rank):
        with pytest.raises(error, match=message):
            call(ShardedArray.distribute(distinct((4, 2)), ROWS, src=None))

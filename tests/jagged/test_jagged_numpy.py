"""NumPy's functions on a JaggedArray against the same functions on each item, for seeded random batches."""

import operator
import random
import sys

import ml_dtypes
import numpy as np
import pytest
from jagged.item_lists import assert_items, make_items, with_gaps

from collrt import jagged
from collrt.jagged import JaggedArray

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
REDUCTIONS = """sum prod min max amin amax any all mean var std ptp count_nonzero median argmin argmax nansum
nanprod nanmin nanmax nanmean nanvar nanstd nanmedian nanargmin nanargmax""".split()  # noqa: SIM905


@pytest.fixture(params=[range(3), pytest.param(range(3, 30), marks=pytest.mark.slow)], ids=["few", "many"])
def seeds(request):
    return request.param


def draw(seed, shortest=0, row_axes=None):
    rng = random.Random(seed)
    lengths = [rng.choice([shortest, 1, 2, 3, 5, 9]) for _ in range(rng.randint(1, 5))]
    row_shape = [rng.randint(1, 3) for _ in range(rng.randint(0, 2) if row_axes is None else row_axes)]
    axis, dtype = rng.randint(1, len(row_shape) + 1), rng.choice(["f8", "f4", "i2"])
    items = [item // 20 for item in make_items(lengths, row_shape, axis, dtype, seed)]
    if dtype == "f8":
        items = [np.where(item == 4, np.nan, item) for item in items]
    return rng, with_gaps(items, axis) if seed % 2 else jagged.from_list(items, ragged_axis=axis), items


def close(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


def assert_close(result, items):
    """A jagged result, or a dense one with an entry for each item."""
    assert len(result) == len(items)
    for actual, expected in zip(result, items, strict=True):
        close(actual, np.asarray(expected))


def columns(j, items):
    """For each position, the numbers of the items that reach it, and their rows there."""
    for position in range(j.max_length):
        numbers = np.flatnonzero(j.lengths > position)
        yield numbers, np.stack([items[number].take(position, j.ragged_axis - 1) for number in numbers])


@pytest.mark.parametrize("name", [*REDUCTIONS, "quantile", "norm"])
def test_reductions_along_every_axis(seeds, name):
    special = {"quantile": lambda x, **options: np.quantile(x, 0.3, **options), "norm": np.linalg.norm}
    function = special.get(name) or getattr(np, name)
    needs_rows = any(word in name for word in ("min", "max", "ptp", "quantile", "median"))
    for seed in seeds:
        rng, j, items = draw(seed, int(needs_rows))
        if "nanarg" in name:
            j, items = np.nan_to_num(j), [np.nan_to_num(item) for item in items]
        keepdims, ragged = rng.random() < 0.5, j.ragged_axis
        assert_close(function(j), [function(item, axis=ragged - 1) for item in items])
        for axis in range(1, j.ndim):
            result = function(j, axis=axis - j.ndim, keepdims=keepdims)
            assert isinstance(result, JaggedArray) == (axis != ragged)
            assert_close(result, [function(item, axis=axis - 1, keepdims=keepdims) for item in items])
        expected = [
            n[function(x, axis=0)] if "arg" in name else function(x, axis=0) for n, x in columns(j, items)
        ]
        if expected:
            close(function(j, axis=0), np.stack(expected, ragged - 1))
        if "arg" not in name and name != "norm":
            assert_close(
                function(j, axis=tuple(range(1, j.ndim))),
                [function(item, axis=None) + np.zeros((), function(item, axis=0).dtype) for item in items],
            )
            whole = np.concatenate(items, ragged - 1)
            close(
                function(j, axis=(0, ragged), keepdims=True),
                function(whole, axis=ragged - 1, keepdims=True)[None],
            )


@pytest.mark.parametrize(
    "function",
    [
        np.cumsum,
        np.cumprod,
        np.nancumsum,
        np.nancumprod,
        np.maximum.accumulate,
        np.sort,
        np.argsort,
        np.flip,
        np.diff,
    ],
)
def test_scans_and_sorts_along_every_axis(seeds, function):
    options = {"kind": "stable"} if function is np.argsort else {}
    for seed in seeds:
        _, j, items = draw(seed)
        for axis in range(1, j.ndim):
            assert_close(function(j, axis=axis), [function(item, axis=axis - 1, **options) for item in items])
        if function not in (np.flip, np.diff):
            result = list(function(j, axis=0))
            for (numbers, given), (_, got) in zip(columns(j, items), columns(j, result), strict=True):
                expected = function(given, axis=0, **options)
                close(got, numbers[expected] if options else expected)


def test_a_large_item_costs_its_neighbours_no_precision():
    j = jagged.from_list([[1e30, np.inf], [1.0, 2.0], [1e9, 1e9 + 1, 1e9 + 2]])
    assert j.cumsum()[1].tolist() == [1, 3] and j.var()[2] == 2 / 3
    assert j.prod(initial=2)[1] == 4 and np.add.reduce(j)[1] == 3


def random_entry(rng, length):
    if length is not None and rng.random() < 0.4:
        return rng.randrange(-length, length) if length else slice(None)
    return slice(
        *(rng.choice([None, rng.randint(-6, 6)]) for _ in range(2)), rng.choice([None, None, 2, -1, -2])
    )


def test_reading_and_assigning_inside_items():
    for seed in range(200):
        rng, j, items = draw(seed, seed % 3)
        lengths = [j.min_length if axis == j.ragged_axis else j.shape[axis] for axis in range(1, j.ndim)]
        inner = [random_entry(rng, length) for length in lengths]
        chosen = rng.choice([slice(None), slice(1, None), slice(None, None, -1), [0], j.lengths > 1])
        axis = rng.randrange(len(inner))
        if rng.random() < 0.3 and lengths[axis] and isinstance(chosen, slice):
            inner = [slice(None) if isinstance(entry, int) else entry for entry in inner]
            inner[axis] = [-1, 0][: lengths[axis]]
        if rng.random() < 0.2:
            inner.insert(axis, None)
        key, numbers = (chosen, *inner), np.arange(len(j))[chosen]
        assert_close(j[key], [items[number][tuple(inner)] for number in numbers])
        before = j.values.copy()
        j[key] += 1
        for number in numbers:
            items[number][tuple(inner)] += 1
        assert_items(j, items)
        assert ((j.values == 111) == (before == 111)).all()


def test_jagged_masks_and_indices(seeds):
    for seed in seeds:
        _, j, items = draw(seed)
        axis, masks = j.ragged_axis - 1, [item > 0 for item in items]
        assert_items(j[j > 0], [item[mask] for item, mask in zip(items, masks, strict=True)])
        keys = j.sum(tuple(each for each in range(1, j.ndim) if each != j.ragged_axis))
        pairs = list(zip(items, keys, strict=True))
        assert_items(j[keys > 0], [item.compress(key > 0, axis) for item, key in pairs])
        assert_items(
            j[keys.argsort()[:, :2]], [x.take(np.argsort(key, kind="stable")[:2], axis) for x, key in pairs]
        )
        for each in range(1, j.ndim):
            assert np.array_equal(
                np.take_along_axis(j, j.argsort(each), each), np.sort(j, each), equal_nan=True
            )
        j[j > 0] *= 2
        j[j < 0] = 0
        j.sort()
        assert_items(j, [np.sort(np.maximum(item, 0) * 2) for item in items])
    j = jagged.from_list([[1, 2, 3], [4, 5]])
    assert j[[0, 1, 0], [2, -1, 0]].tolist() == [3, 5, 1] and j[..., -1].tolist() == [3, 5]
    assert np.take_along_axis(j, j.argmax(keepdims=True), 1).tolist() == [[3], [5]]
    assert np.shares_memory(j[:, 1:].values, j.values)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.where(x > 0, x, 0.5),
        lambda x: x.clip(-1, 2),
        lambda x: np.clip(x, None, -x),
        lambda x: (x / 3).round(1),
        lambda x: x.astype("c8").copy(),
        lambda x: np.imag(x * 1j) + np.real(x) + np.sinc(x) + np.angle(x),
        lambda x: np.isin(x, [1, 2]) | np.isclose(x, 3),
        lambda x: np.zeros_like(x) + np.ones_like(x, "i1") + np.full_like(x, 4),
        lambda x: np.concatenate([x, x[..., 1:] * 0.5], -1),
        lambda x: np.squeeze(np.stack([x, -x], -1)[..., 1:], -1),
    ],
)
def test_functions_of_each_item(seeds, function):
    for seed in seeds:
        _, j, items = draw(seed)
        assert_close(function(j), [function(item) for item in items])


def test_transposing_and_joining(seeds):
    for seed in seeds:
        rng, j, items = draw(seed)
        order = rng.sample(range(j.ndim - 1), j.ndim - 1)
        turned = j.transpose(0, *(axis + 1 for axis in order))
        assert_items(turned, [item.transpose(order) for item in items])
        assert turned.values.base is not None and turned.shape[turned.ragged_axis] == j.shape[j.ragged_axis]
        assert_items(np.moveaxis(j, 1, -1), [np.moveaxis(item, 0, -1) for item in items])
        assert_items(np.concatenate([j, j[::-1]]), items + items[::-1])
        dense, axis = j.sum(dtype=j.dtype, keepdims=True), j.ragged_axis
        expected = [np.concatenate(parts, axis - 1) for parts in zip(dense, items, items[::-1], strict=True)]
        assert_items(np.concatenate([dense, j, j[::-1]], axis), expected)


def test_products(seeds):
    for seed in seeds:
        _, j, items = draw(seed, row_axes=1)
        j, items = (j, items) if j.ragged_axis == 1 else (j.mT, [item.T for item in items])
        own = np.random.default_rng(seed).integers(-3, 3, (len(j), j.shape[2], 4))
        for dense in own[0], own[0, :, 0]:
            assert_close(j @ dense, [item @ dense for item in items])
            assert_close(j.dot(dense), [item @ dense for item in items])
            assert_close(dense.T @ j.mT, [dense.T @ item.T for item in items])
        assert_close(j @ own, list(map(np.matmul, items, own)))
        assert_close(own.swapaxes(1, 2) @ j.mT, [(item @ m).T for item, m in zip(items, own, strict=True)])
        assert_close(j.mT @ j, [item.T @ item for item in items])


def test_no_operation_loops_over_the_items():
    def calls(count):
        lengths = np.arange(count) % 500 + 1
        j = JaggedArray(np.ones((lengths.sum(), 2)), np.cumsum([0, *lengths]))
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            for axis in range(3):
                j.cumsum(axis), j.argmax(axis), j.std(axis), np.sort(j, axis), np.concatenate([j, j], axis)
            j[:, ::2], j[j > 0], j[:, -1], j @ np.ones((count, 2, 2)), j.mT @ j
        finally:
            sys.setprofile(None)
        return len(events)

    assert calls(600) < 2 * calls(60)


def test_the_order_of_symbolic_sizes():
    size, other = (jagged.from_list(make_items(lengths)).shape[1] for lengths in ([2, 2], [1, 3]))
    assert size <= size < 2 * size and 3 * size >= size * 2 > size and not size > size
    assert size >= 2 and size > 1 and 0 < size and not size < np.int64(2) and not size <= 1  # noqa: SIM300
    for compare, right in [(operator.gt, 2), (operator.le, 2), (operator.lt, 3), (operator.ge, other)]:
        with pytest.raises(ValueError, match="indeterminate"):
            compare(size, right)


def test_masked_arrays_are_refused():
    masked, j = np.ma.array([[1, 2]], mask=[[False, True]]), jagged.from_list([[1, 2]])
    for call in [
        lambda: JaggedArray(masked[0], [0, 2]),
        lambda: JaggedArray(j.values, masked[0]),
        lambda: jagged.from_list(list(masked)),
        lambda: jagged.from_padded(masked, [2]),
        lambda: jagged.narrow(masked, 0, 2),
        lambda: j + masked[:, 1:],
        lambda: operator.setitem(j, 0, masked[0]),
        lambda: operator.setitem(j, 0, list(masked[0, None])),
    ]:
        with pytest.raises(TypeError, match="mask"):
            call()


@pytest.mark.slow
def test_torch_nested():
    import torch

    for seed in range(20):
        _, j, items = draw(seed)
        nested = j.to_torch()
        assert_items(j, [item.numpy() for item in nested.unbind()])
        back = JaggedArray.from_torch(nested)
        assert_items(back, items)
        assert back.ragged_axis == j.ragged_axis and np.shares_memory(back.values, j.values) == bool(
            j.values.size
        )
    j = JaggedArray(np.arange(6.0), [1, 3, 5])
    assert_items(JaggedArray.from_torch(j.to_torch() + (2 * j).to_torch()), list(3 * j))
    tensors = [torch.ones(2, dtype=torch.bfloat16), torch.zeros(1, dtype=torch.bfloat16)]
    for j in jagged.from_list(tensors), JaggedArray.from_torch(torch.nested.nested_tensor(tensors)):
        assert j.dtype == ml_dtypes.bfloat16 and j.to_torch().values().tolist() == [1, 1, 0]

    def outcome(compare, left, right):
        try:
            return compare(left, right)
        except ValueError:
            return None

    ours, theirs = (
        [x.shape[1], 2 * x.shape[1], y.shape[1], 0, 1, 2, 3]
        for x, y in [(j, j[:1]), (j.to_torch(), j[:1].to_torch())]
    )
    for compare in operator.lt, operator.le, operator.gt, operator.ge, operator.eq:
        assert [outcome(compare, x, y) for x in ours for y in ours] == [
            outcome(compare, x, y) for x in theirs for y in theirs
        ]


@pytest.mark.slow
def test_arrow():
    import pyarrow as pa

    for seed in range(20):
        _, j, items = draw(seed)
        j, items = np.moveaxis(j, j.ragged_axis, 1), [np.moveaxis(x, j.ragged_axis - 1, 0) for x in items]
        lists = j.to_arrow()
        lists.validate(full=True)
        np.testing.assert_equal(lists.to_pylist(), [item.tolist() for item in items])
        assert_items(JaggedArray.from_arrow(lists[1:]), items[1:])
    j = JaggedArray(np.arange(12.0).reshape(6, 2), [1, 3, 5])
    assert np.shares_memory(JaggedArray.from_arrow(pa.chunked_array([j.to_arrow()])).values, j.values)
    rows = [[1, 2], [], [3]]
    for kind in pa.list_, pa.large_list, pa.list_view:
        chunked = pa.chunked_array([rows[:1], rows[1:]], kind(pa.int8()))
        assert_items(JaggedArray.from_arrow(chunked), [np.array(row, np.int8) for row in rows])
    assert JaggedArray.from_arrow(pa.array([[], []])).lengths.tolist() == [0, 0]
    for bad, error, message in [
        ([[1], None], ValueError, "nulls"),
        ([[1, None]], ValueError, "nulls"),
        ([[[1], [2, 3]]], TypeError, "one NumPy buffer"),
        ([1, 2], TypeError, "array of lists"),
    ]:
        with pytest.raises(error, match=message):
            JaggedArray.from_arrow(pa.array(bad))

"""JaggedArray against plain lists of arrays."""

import base64
import pickle
import pickletools

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jagged.item_lists import assert_items, make_items, with_gaps

from collrt import jagged
from collrt.jagged import JaggedArray

quick = settings(max_examples=60, derandomize=True, deadline=None)


@st.composite
def batches(draw):
    """A JaggedArray, with or without gaps, and the list that it should equal."""
    lengths = draw(st.lists(st.integers(0, 4), min_size=1, max_size=5))
    row_shape = draw(st.lists(st.integers(0, 3), max_size=2))
    axis = draw(st.integers(1, len(row_shape) + 1))
    items = make_items(lengths, row_shape, axis, draw(st.sampled_from(["f4", "i1", ">i4"])))
    j = with_gaps(items, axis) if draw(st.booleans()) else JaggedArray.from_list(items, ragged_axis=axis)
    return j, items


@quick
@given(batches())
def test_attributes_padding_and_pickling(batch):
    j, items = batch
    axis = j.ragged_axis
    lengths = [item.shape[axis - 1] for item in items]
    assert_items(j, items)
    assert (j.lengths.tolist(), j.min_length, j.max_length) == (lengths, min(lengths), max(lengths))
    assert j.shape[:axis] + j.shape[axis + 1 :] == (len(items), *np.delete(items[0].shape, axis - 1))
    packed = j.contiguous()
    assert packed.contiguous() is packed
    assert packed.offsets.tolist() == [0, *np.cumsum(lengths)]
    np.testing.assert_array_equal(packed.values, np.concatenate(items, axis - 1))
    padded = j.to_padded(-7)
    for row, item, length in zip(padded, items, lengths, strict=True):
        widths = [(0, (max(lengths) - length) * (k == axis - 1)) for k in range(item.ndim)]
        np.testing.assert_array_equal(row, np.pad(item, widths, constant_values=-7), strict=True)
    assert_items(JaggedArray.from_padded(padded, lengths, ragged_axis=axis), items)
    for protocol in (2, 5):
        loaded = pickle.loads(pickle.dumps(j, protocol))
        assert_items(loaded, [item.astype(loaded.dtype) for item in items])  # NumPy may swap the bytes.
        assert loaded.shape == j.shape


@quick
@given(batches(), st.data())
def test_selecting_and_assigning_items(batch, data):
    j, items = batch
    count = len(items)
    positions = st.lists(st.integers(-count, count - 1), max_size=4)
    key = data.draw(st.slices(count) | positions | st.lists(st.booleans(), min_size=count, max_size=count))
    chosen = np.arange(count)[key].tolist()
    assert_items(j[key], [items[index] for index in chosen])
    np.testing.assert_array_equal(j[-1, ..., ::2], items[-1][..., ::2])
    j[key] += 1
    j[0] *= 2
    assert_items(j, [((x + (k in chosen)) * (1 + (k == 0))).astype(x.dtype) for k, x in enumerate(items)])


def test_items_can_be_shifted_within_their_batch():
    j = JaggedArray(np.arange(6), [0, 2, 4, 6])
    j[1:] = j[:-1]
    j[::-1] = j
    assert j.values.tolist() == [2, 3, 0, 1, 0, 1]


@quick
@given(batches())
def test_elementwise_operations(batch):
    j, items = batch
    assert_items(2 * j - j.contiguous(), [2 * item - item for item in items])
    assert_items(j > 3, [item > 3 for item in items])
    assert_items(divmod(j, 3)[1], [item % 3 for item in items])
    assert (-j).shape == j.shape
    shape = [1 if axis == j.ragged_axis else size for axis, size in enumerate(j.shape)]
    dense = np.arange(np.prod(shape)).reshape(shape)
    assert_items(dense + j, [row + item for row, item in zip(dense, items, strict=True)])
    assert_items(j * dense[0], [item * dense[0] for item in items])


@quick
@given(batches())
def test_reductions(batch):
    j, items = batch
    axis = j.ragged_axis - 1
    np.testing.assert_array_equal(j.sum(), np.stack([item.sum(axis) for item in items]), strict=True)
    maxima = np.stack([item.max(axis, initial=-5) for item in items])
    np.testing.assert_array_equal(j.max(j.ragged_axis, initial=-5), maxima, strict=True)
    for mean, item in zip(j.mean(), items, strict=True):
        if item.shape[axis]:
            np.testing.assert_array_equal(mean, item.mean(axis), strict=True)
        else:
            assert np.isnan(mean).all()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_half_precision_is_summed_in_float32(dtype):
    j = JaggedArray(np.ones((4096, 2), dtype), [0, 4096, 4096])
    assert j.sum().dtype == j.mean().dtype == dtype
    assert j.sum().astype(float).tolist() == [[4096, 4096], [0, 0]]
    assert j.mean()[0].astype(float).tolist() == [1, 1]


def test_max_keeps_negative_values_and_nan_and_names_an_empty_item():
    np.testing.assert_array_equal(jagged.from_list([[-3.0, -2.0], [np.nan, 1.0]]).max(), [-2, np.nan])
    with pytest.raises(ValueError, match="item 1 is empty"):
        jagged.from_list([[1], [], [2]]).max()


def test_a_batch_without_items():
    j = JaggedArray(np.empty((0, 3), np.int16), [0])
    assert (len(j), list(j), j.min_length, j.max_length) == (0, [], 0, 0)
    assert j.to_padded().shape == (0, 0, 3)
    assert j.sum().shape == j.mean().shape == j.max().shape == (0, 3)
    assert len(j + 1) == len(j[::2]) == len(jagged.from_list([])) == 0
    assert len({j.shape, j[:0].shape}) == 1
    assert jagged.narrow(np.ones((0, 4, 3)), [], []).shape == j.shape


def test_narrow_views_the_dense_array_and_writes_leave_the_gaps_alone():
    dense = np.arange(12.0).reshape(3, 4)
    j = jagged.narrow(dense, [1, 4, 0], [2, 0, 3])
    assert np.shares_memory(j.values, dense) and np.shares_memory(j[1:].values, dense)
    j *= -1
    assert dense.tolist() == [[0, -1, -2, 3], [4, 5, 6, 7], [-8, -9, -10, 11]]
    assert_items(jagged.narrow(dense, 1, 2), list(dense[:, 1:3]))
    with np.errstate(all="raise"):  # The gap at dense[0, 0] is zero.
        assert (1 / j)[0].tolist() == [-1, -0.5]


def test_from_list_finds_the_ragged_axis_and_the_dtype():
    assert jagged.from_list([np.ones((2, 3)), np.ones((2, 3)), np.ones((2, 5))]).ragged_axis == 2
    assert jagged.from_list([[1, 2], [], [3]]).dtype == np.array([1]).dtype
    assert jagged.from_list([[1], [2.5]]).values.tolist() == [1, 2.5]
    assert jagged.from_list([[], np.ones((1, 3), "i2")])[0].shape == (0, 3)
    assert jagged.from_list([np.ones(1, "i2"), np.ones(2)], dtype="f4").dtype == np.float32
    assert jagged.from_list(map(np.array, [["a"], ["bc", "d"]])).to_padded().tolist() == [
        ["a", ""],
        ["bc", "d"],
    ]


def test_the_structure_cannot_change_under_the_caches():
    offsets = np.array([0, 1, 3])
    j = JaggedArray(np.arange(3), offsets)
    offsets[1] = 2
    assert j.lengths.tolist() == [1, 2]
    assert not j.offsets.flags.writeable and not j.lengths.flags.writeable


def test_the_symbolic_size():
    a, b, c = (jagged.from_list(make_items(lengths)) for lengths in ([2, 2], [2, 2], [1, 3]))
    size = a.shape[1]
    assert size == b.shape[1] == pickle.loads(pickle.dumps(size)) != c.shape[1]
    assert hash(size) == hash(b.shape[1])
    assert all(size != number and number != size for number in (0, 1, 2, 4, np.int64(2)))
    assert 6 * size == np.int64(2) * b.shape[1] * 3 != size == size * 1
    assert repr(size)[0] == "j" and repr(size) == repr(b.shape[1]) != repr(c.shape[1])
    assert repr(2 * size) == f"2*{size}"
    assert repr(a) == f"JaggedArray(shape=(2, {size}), dtype=float32, lengths=[2, 2])"
    for misuse in (int, lambda size: size * size, lambda size: size * 0.5, np.zeros):
        with pytest.raises(TypeError):
            misuse(size)


V = np.arange(6)
J = JaggedArray(V, [0, 2, 6])


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "item 1 runs from 4 to 2", lambda: JaggedArray(V, [0, 4, 2, 6])),
        (ValueError, "item 1 runs from 4 to 2", lambda: JaggedArray(V, np.array([0, 4, 2], np.uint8))),
        (ValueError, "item 1 ends at offset 7", lambda: JaggedArray(V, [0, 2, 7, 9])),
        (ValueError, "item 0 starts", lambda: JaggedArray(V, [-1, 6])),
        (ValueError, "at least one", lambda: JaggedArray(V, [])),
        (ValueError, "one-dimensional", lambda: JaggedArray(V, [[0, 6]])),
        (TypeError, "offsets must be integers", lambda: JaggedArray(V, [0.0, 6.0])),
        (TypeError, "Python objects", lambda: JaggedArray(V.astype(object), [0, 6])),
        (ValueError, "item 1 has the negative", lambda: JaggedArray(V, [0, 2, 6], [1, -1])),
        (ValueError, "item 0 has length 3", lambda: JaggedArray(V, [0, 2, 6], [3, 1])),
        (ValueError, "1 entries for 2 items", lambda: JaggedArray(V, [0, 2, 6], [1])),
        (ValueError, "ragged_axis=0", lambda: JaggedArray(V, [0, 6], ragged_axis=0)),
        (ValueError, "ragged_axis=2", lambda: JaggedArray(V, [0, 6], ragged_axis=2)),
        (TypeError, "item 2 has dtype float64", lambda: jagged.from_list([V, V, V / 2])),
        (
            ValueError,
            r"item 2 has shape \(1, 3\)",
            lambda: jagged.from_list(map(np.ones, [(1, 2), (2, 2), (1, 3)])),
        ),
        (ValueError, r"item 1 has shape \(1, 6\)", lambda: jagged.from_list([V, V[None]])),
        (ValueError, "item 1 is a scalar", lambda: jagged.from_list([V, 3])),
        (ValueError, "item 1 is not an array", lambda: jagged.from_list([V, [[1], [2, 3]]])),
        (TypeError, "item 1 holds Python objects", lambda: jagged.from_list([V, [None]])),
        (TypeError, "item 1 has dtype <U1", lambda: jagged.from_list([[1], ["a"]])),
        (ValueError, "item 1 has length 4", lambda: jagged.from_padded(V.reshape(2, 3), [3, 4])),
        (ValueError, "item 1 has length 2", lambda: jagged.narrow(V.reshape(2, 3), [0, 2], 2)),
        (ValueError, "item 0 starts at -1", lambda: jagged.narrow(V.reshape(2, 3), [-1, 2], 1)),
        (ValueError, "no copy", lambda: jagged.narrow(V.reshape(2, 3).T, 0, 1)),
        (ValueError, "item 0 has lengths 2 and 4", lambda: J + JaggedArray(V, [0, 4, 6])),
        (ValueError, "cannot combine", lambda: J + J[:1]),
        (ValueError, "cannot broadcast", lambda: J + V),
        (ValueError, "out of bounds", lambda: J.sum(2)),
        (ValueError, "counts the items", lambda: J.transpose()),
        (ValueError, "do not multiply", lambda: J @ V),
        (ValueError, "batches of 2 and 1", lambda: np.concatenate([J, J[:1]], 1)),
        (ValueError, "not a value of dtype", lambda: J.to_padded(np.nan)),
        (ValueError, "ambiguous", lambda: bool(J == J)),
        (TypeError, "to_padded", lambda: np.asarray(J)),
        (TypeError, "numpy.unique", lambda: np.unique(J)),
        (IndexError, "item 2 is out of range", lambda: J[2]),
        (IndexError, "row 2 is out of range for an item of length 2", lambda: J[:, 2]),
        (IndexError, "too many", lambda: J[:, 0, 0]),
        (IndexError, "mask of item 0", lambda: J[J[::-1] > 0]),
    ],
)
def test_bad_input_is_named(error, message, call):
    with pytest.raises(error, match=message):
        call()


# Written by release 0.1.0. Never regenerate it: users have such files.
STORED_PICKLE = base64.b64decode(
    "gASVTAEAAAAAAACMDWNvbGxydC5qYWdnZWSUjAtKYWdnZWRBcnJheZSTlCiMFm51bXB5Ll9jb3JlLm11bHRpYXJyYXmUjAxfcmVj"
    "b25zdHJ1Y3SUk5SMBW51bXB5lIwHbmRhcnJheZSTlEsAhZRDAWKUh5RSlChLAUsCSwWGlGgGjAVkdHlwZZSTlIwCaTKUiYiHlFKU"
    "KEsDjAE8lE5OTkr/////Sv////9LAHSUYolDFAAAAQACAAMABAAFAAYABwAIAAkAlHSUYmgFaAhLAIWUaAqHlFKUKEsBSwOFlGgP"
    "jAJpOJSJiIeUUpQoSwNoE05OTkr/////Sv////9LAHSUYolDGAAAAAAAAAAAAgAAAAAAAAAFAAAAAAAAAJR0lGJoBWgISwCFlGgK"
    "h5RSlChLAUsChZRoHYlDEAEAAAAAAAAAAgAAAAAAAACUdJRiSwJ0lFKULg=="
)
STORED_SIZE = base64.b64decode(
    "gASVwgAAAAAAAACME2NvbGxydC5qYWdnZWQuX3NpemWUjAhfcmVzdG9yZZSTlIwWbnVtcHkuX2NvcmUubXVsdGlhcnJheZSMDF9y"
    "ZWNvbnN0cnVjdJSTlIwFbnVtcHmUjAduZGFycmF5lJOUSwCFlEMBYpSHlFKUKEsBSwKFlGgGjAVkdHlwZZSTlIwCaTiUiYiHlFKU"
    "KEsDjAE8lE5OTkr/////Sv////9LAHSUYolDEAIAAAAAAAAAAQAAAAAAAACUdJRiSwKGlFKULg=="
)


def test_a_stored_pickle_loads():
    j = pickle.loads(STORED_PICKLE)
    assert j.ragged_axis == 2
    assert_items(j, [np.array([[0], [5]], "<i2"), np.array([[2, 3], [7, 8]], "<i2")])


def test_a_stored_size_loads():
    assert pickle.loads(STORED_SIZE) == 2 * jagged.from_list([[1, 2], [3]]).shape[1]


def test_a_pickle_names_nothing_private():
    names = [text for _, text, _ in pickletools.genops(pickle.dumps(J, 4)) if "collrt" in str(text)]
    assert names == ["collrt.jagged"]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_construction_and_padding_agree_with_torch_nested(seed):
    import torch

    def assert_same(j, nested):
        assert j.offsets.tolist() == nested.offsets().tolist()
        np.testing.assert_array_equal(j.values, nested.values().numpy(), strict=True)
        assert_items(j, [item.numpy() for item in nested.unbind()])
        assert [isinstance(size, int) and size for size in j.shape] == [
            isinstance(size, int) and size for size in nested.shape
        ]

    rng = np.random.default_rng(seed)
    lengths, axis = np.array([6, *rng.integers(0, 6, 4)]), 1 + seed % 2
    items = make_items(lengths, (3,), axis)
    j = jagged.from_list(items)
    nested = torch.nested.nested_tensor([torch.from_numpy(item) for item in items], layout=torch.jagged)
    assert_same(j, nested)
    np.testing.assert_array_equal(j.to_padded(-1), nested.to_padded_tensor(-1).numpy(), strict=True)
    np.testing.assert_array_equal(j.sum(), nested.sum(axis).numpy(), strict=True)

    parts = j.values, j.offsets.copy(), lengths // 2
    gapped = torch.nested.nested_tensor_from_jagged(*map(torch.from_numpy, parts), jagged_dim=axis)
    assert_same(JaggedArray(*parts, ragged_axis=axis), gapped)

    parts = rng.standard_normal((5, 9, 2)), rng.integers(0, 4, 5), lengths
    dense, starts, sizes = map(torch.from_numpy, parts)
    assert_same(jagged.narrow(*parts), torch.nested.narrow(dense, 1, starts, sizes, layout=torch.jagged))

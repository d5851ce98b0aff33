"""The jagged collectives against plain lists of arrays."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from jagged.item_lists import assert_items, make_items, with_gaps

import collrt
from collrt import jagged
from collrt.jagged import JaggedArray


def check_every_call(lengths, row_shape=(2,), axis=1, dtype="i2", group=None):
    """`lengths` has one list for each rank of the group."""
    group = group or collrt.init()
    me, size = group.rank, group.size
    everyone = [make_items(mine, row_shape, axis, dtype, seed) for seed, mine in enumerate(lengths)]
    flat = [item for items in everyone for item in items]
    model = make_items([0], row_shape, axis, dtype)[0]

    def build(items):
        if not items:
            return JaggedArray(model, [0], ragged_axis=axis)
        return with_gaps(items, axis) if me % 2 else jagged.from_list(items, ragged_axis=axis)

    def assert_new(result, items):
        assert_items(result, items)
        assert (result.dtype, result.ragged_axis) == (model.dtype, axis)
        assert result.shape[1:axis] + result.shape[axis + 1 :] == tuple(row_shape)
        assert result.contiguous() is result and result.values.flags.writeable
        assert not np.may_share_memory(result.values, j.values)

    j = build(everyone[me])
    assert_new(jagged.all_gather(j, group), flat)
    for position, root in enumerate(group.ranks):
        assert_new(jagged.broadcast(j if me == position else None, root, group), everyone[position])

    rng = np.random.default_rng(1)
    targets = [np.sort(rng.integers(0, size, len(items))) for items in everyone]
    arriving = [item for item, target in zip(flat, np.concatenate(targets), strict=True) if target == me]
    assert_new(jagged.all_to_all(j, np.bincount(targets[me], minlength=size), group), arriving)

    balanced = jagged.rebalance(j, group)
    counts = collrt.all_gather_object(len(balanced), group)
    assert sum(counts) == len(flat)
    assert_new(balanced, flat[sum(counts[:me]) : sum(counts[: me + 1])])
    sizes = [length for mine in lengths for length in mine]
    assert abs(balanced.lengths.sum() - sum(sizes) / size) <= max(sizes, default=0)

    alike = [make_items(lengths[-1], row_shape, axis, dtype, seed) for seed in range(size)]
    maxima = [functools.reduce(np.maximum, items).astype(dtype) for items in zip(*alike, strict=True)]
    assert_new(jagged.all_reduce(build(alike[me]), "max", group), maxima)
    assert_items(j, everyone[me])


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    lengths=st.lists(st.lists(st.integers(0, 6), max_size=6), min_size=1, max_size=5),
    layout=st.sampled_from([((), 1), ((3,), 1), ((3,), 2), ((2, 3), 2), ((0,), 1)]),
    dtype=st.sampled_from(["f4", "i1", ">i4"]),
)
def test_random_batches(lengths, layout, dtype):
    collrt.simulate(check_every_call, len(lengths), (lengths, *layout, dtype))


def test_no_items_on_one_rank_and_only_empty_items_on_another_between_processes():
    """recsys-examples#349"""
    collrt.spawn(check_every_call, 3, ([[], [0, 0], [3, 0, 20_000, 1]],))


def test_a_subgroup_in_its_own_order():
    def program():
        if collrt.get_rank() != 1:
            check_every_call([[1, 2], [], [4, 0, 1]], group=collrt.new_group([3, 0, 2], sort_ranks=False))

    collrt.simulate(program, 4)


def test_a_rank_that_built_its_batch_from_nothing_takes_the_others_dtype_and_shape():
    """recsys-examples#349"""
    items = make_items([2, 1, 3], (4,), dtype="i2")

    def program():
        me = collrt.get_rank()
        j = jagged.from_list([[], [[], []], items][me])
        assert_items(jagged.all_gather(j), [items[0][:0]] * 2 + items)
        exchanged = jagged.all_to_all(j, [0, 0, len(j)])
        assert (len(exchanged), exchanged.dtype, exchanged.shape[2:]) == (5 * (me == 2), np.int16, (4,))
        assert jagged.rebalance(j).values.shape == ([2, 1, 3][me], 4)
        nothing = JaggedArray(items[0][:0], [0]) if me else j
        assert jagged.all_reduce(nothing, "bor").dtype == np.int16

    collrt.simulate(program, 3)


@pytest.mark.parametrize(
    ("lengths", "expected"),
    [
        ([[2] * 6, [], []], [[2, 2], [2, 2], [2, 2]]),
        ([[1], [1, 1, 1, 4], [2, 2]], [[1, 1, 1, 1], [4], [2, 2]]),
        ([[3], [1, 2], [3]], [[3], [1, 2], [3]]),
        ([[], [], [0] * 6], [[0, 0], [0, 0], [0, 0]]),
    ],
)
def test_rebalance_finds_an_even_cut(lengths, expected):
    def program():
        j = jagged.from_list(make_items(lengths[collrt.get_rank()]))
        return jagged.rebalance(j).lengths.tolist()

    assert collrt.simulate(program, 3) == expected


def test_ranks_may_differ_in_byte_order():
    def program():
        j = jagged.from_list([[collrt.get_rank(), 7]], dtype=">i4" if collrt.get_rank() == 1 else "<i4")
        assert jagged.all_gather(j).values.tolist() == [0, 7, 1, 7, 2, 7]

    collrt.simulate(program, 3)


def batch(lengths=(1, 2, 3), *arguments, **options):
    return jagged.from_list(make_items(lengths, *arguments, **options))


@pytest.mark.parametrize(
    ("message", "call"),
    [
        (
            "rank 0 has float32.*rank 2 has int32",
            lambda odd: jagged.all_gather(batch(dtype="i4" if odd else "f4")),
        ),
        (r"\(\*, 2\).*\(\*, 3\)", lambda odd: jagged.all_to_all(batch((0, 0, 0), (2 + odd,)), None)),
        (r"\(\*, 2\).*\(2, \*\)", lambda odd: jagged.rebalance(batch((1, 2), (2,), 1 + odd))),
        ("item 1 has length 2 on rank 0, but 3", lambda odd: jagged.all_reduce(batch((1, 2 + odd, 3 - odd)))),
        ("rank 2 has 3", lambda odd: jagged.all_reduce(batch((1, 2, 0)[: 2 + odd]))),
        (
            "rank 2 called jagged.rebalance",
            lambda odd: (jagged.rebalance if odd else jagged.all_gather)(batch()),
        ),
        (r"rank 2 called jagged.broadcast\(src=1\)", lambda odd: jagged.broadcast(batch(), int(odd))),
    ],
)
def test_ranks_that_disagree_all_get_a_mismatch(message, call):
    def program():
        with pytest.raises(collrt.MismatchError, match=message):
            call(collrt.get_rank() == 2)
        with pytest.raises(collrt.CollectiveError):
            collrt.barrier()

    collrt.simulate(program, 3)


def test_bad_arguments_raise_before_anything_is_sent():
    bad_calls = [
        (TypeError, "expected a JaggedArray", lambda: jagged.all_gather([np.ones(2)])),
        (TypeError, "expected a JaggedArray", lambda: jagged.broadcast(None, 0)),
        (ValueError, "src=7", lambda: jagged.broadcast(batch(), 7)),
        (ValueError, "add up to 6, but there are 3 items", lambda: jagged.all_to_all(batch(), [1, 2, 3])),
        (ValueError, "negative", lambda: jagged.all_to_all(batch(), [2, 2, -1])),
        (ValueError, "median", lambda: jagged.all_reduce(batch(), "median")),
        ((TypeError, ValueError), "avg", lambda: jagged.all_reduce(batch(dtype="i4"), "avg")),
    ]

    def program():
        for error, message, call in bad_calls if collrt.get_rank() == 0 else []:
            with pytest.raises(error, match=message):
                call()
        assert_items(jagged.all_reduce(batch(), "avg"), list(batch()))

    collrt.simulate(program, 3)


def test_the_fake_back_end_gives_valid_batches():
    collrt.init("fake", rank=2, world_size=4)
    try:
        items = make_items([0, 2, 5, 1, 0], (3,))
        j = with_gaps(items)
        assert_items(jagged.all_gather(j), items * 4)
        assert_items(jagged.all_to_all(j, [2, 0, 1, 2]), items)
        assert_items(jagged.rebalance(j), items)
        assert_items(jagged.all_reduce(j), items)
        assert_items(jagged.broadcast(j, 0), items)
        with pytest.raises(ValueError, match="fake"):
            jagged.broadcast(None, 0)
    finally:
        collrt.shutdown()

"""The program's own reductions, scans that run ahead, and splits."""

import functools
import itertools

import numpy as np
from conformance.layouts import NUMPY_LAYOUTS
from conformance.trial import case, check, raises

import collrt

LOCATED = np.dtype([("value", "f8"), ("rank", "i4")])


def _in_order(a, b):
    """Neither associative nor commutative."""
    return 3 * a - b


def _in_place(a, b):
    a *= 3
    a -= b
    return a


def _every_call(t, op, dtype, shape):
    def reduced(values):
        return (
            functools.reduce(op, [array.reshape(-1).copy() for array in values])
            .astype(dtype)
            .reshape(values[0].shape)
        )

    values, root = t.draw_each(dtype, shape), t.rng.randrange(t.size)
    own, total = values[t.rank], reduced(values)
    t.issue(collrt.all_reduce, t.inout(own, total), op)
    t.issue(collrt.reduce, t.inout(own, total) if t.rank == root else t.input(own), t.ranks[root], op)
    t.issue(collrt.scan, t.inout(own, reduced(values[: t.rank + 1])), op)
    columns = [t.draw_each(dtype, (member % 3 * 2,)) for member in range(t.size)]
    inputs = [t.input(column[t.rank]) for column in columns]
    t.issue(collrt.reduce_scatter, t.output(reduced(columns[t.rank])), inputs, op)
    t.issue(
        collrt.all_reduce_coalesced,
        [t.inout(each[t.rank], reduced(each)) for each in (values, columns[-1])],
        op,
    )
    t.issue(collrt.barrier)
    t.settle()


@check(fake=True)
def user_reductions_apply_in_the_members_order(t):
    t.layouts = [*NUMPY_LAYOUTS, "shared"]
    ops = [(_in_order, "i8"), (_in_place, "f4"), (np.subtract, "f8"), (np.logical_xor, "u1")]
    for (op, dtype), shape in zip(
        itertools.cycle(ops), [(), (0,), (7, 3), (2,), (t.ring_bytes // 8 + 1,), (5,)]
    ):
        with case(op.__name__, shape), t.subgroup(t.ranks[::-1], sort_ranks=False) as part:
            part.layouts = t.layouts
            _every_call(part, op, np.dtype(dtype), shape)


@check
def user_reductions_take_structured_arrays_and_give_their_outputs(t):
    table = np.array([[(t.rng.random(), rank) for _ in range(9)] for rank in range(t.size)], LOCATED)
    own = table[t.rank].copy()
    work = collrt.all_reduce(own, lambda a, b: np.where(b["value"] > a["value"], b, a), t.group, True)
    assert [id(output) for output in work.result()] == [id(own)]
    assert own["rank"].tolist() == table["value"].argmax(0).tolist()


@check(fake=True)
def user_reductions_run_in_the_order_of_issue(t):
    """A strided array is staged, which must wait until the earlier call has written it."""
    array = np.full(60_000, t.rank + 1, np.int64)[::2]
    for async_op in (False, True):
        collrt.all_reduce(array, "max", t.group, True)
        collrt.all_reduce(array, np.add, t.group, async_op)
    collrt.wait_all()
    assert (array == (t.rank + 1 if t.fake else t.size**3)).all()


@check
def user_reductions_work_in_the_functional_calls(t):
    values = t.draw_each("i8", (2 * t.size,))
    x, total = values[t.rank].copy(), functools.reduce(_in_order, values)
    whole = collrt.functional.all_reduce(x, _in_order, t.group)
    piece = collrt.functional.reduce_scatter(x, _in_order, group=t.group)
    x[:] = 0
    assert piece.wait().tolist() == total[2 * t.rank : 2 * t.rank + 2].tolist()
    assert whole.wait().tolist() == total.tolist()


@check
def user_reductions_scan_exclusively_from_the_identity(t):
    for op, dtype, identity in [
        (np.multiply, "f8", 1),
        (np.bitwise_and, "u2", 65535),
        (np.maximum, "i1", -128),
    ]:
        values = t.draw_each(dtype, (5,))
        expected = functools.reduce(op, values[: t.rank], np.full(5, identity, dtype))
        t.issue(functools.partial(collrt.scan, exclusive=True), t.inout(values[t.rank], expected), op)
    t.settle()
    for op in (_in_order, np.subtract, "avg"):
        with raises(ValueError, "no identity"):
            collrt.scan(np.ones(2), op, t.group, exclusive=True)
    with raises(TypeError, "two arrays"):
        collrt.all_reduce(np.ones(2), np.negative, t.group)
    t.assert_usable()


@check(ranks=2)
def user_reductions_that_fail_raise_on_every_rank_and_change_nothing(t):
    def refuse_the_last(a, b):
        if b[-1] == t.size:
            raise ZeroDivisionError("a bad element")
        return a + b

    failures = [
        (refuse_the_last, f"refuse_the_last.*rank {t.ranks[-1]} with ZeroDivisionError: a bad element"),
        (lambda a, b: 0, r"returned shape \(\)"),
        (np.divide, "float64.*int64"),
    ]
    for (op, pattern), call, async_op in itertools.product(
        failures, (collrt.all_reduce, collrt.scan), (False, True)
    ):
        array = np.arange(1, t.size + 1)
        with raises(collrt.CollectiveError, pattern):
            work = call(array, op, t.group, async_op)
            assert async_op
            work.wait()
        assert array.tolist() == list(range(1, t.size + 1))
        t.assert_usable()


@check(ranks=2)
def user_reductions_that_differ_are_mismatches(t):
    for op, length in [(np.maximum, 4), ("sum", 4), (np.add, 5)]:
        with t.subgroup() as part, raises(collrt.MismatchError, "op=add"):
            collrt.all_reduce(np.ones(length if t.rank else 4), op if t.rank else np.add, part.group)
        t.assert_usable()


@check
def scans_let_the_first_members_run_ahead(t):
    for index in range(30 if t.hosts else 200):
        array = np.full(1 if index < 100 else 40, index + t.rank)
        collrt.scan(array, "sum", t.group)
        assert array[0] == array[-1] == sum(range(index, index + t.rank + 1))


@check
def splits_order_members_by_key_and_keep_their_groups_apart(t):
    for colors in ([0, 1], ["red", None, "blue"], [np.int8(7)]):
        choices = [(t.rng.choice(colors), t.rng.randrange(-1, 2)) for _ in range(t.size)]
        color, key = choices[t.rank]
        group = collrt.split_group(color, key, t.group)
        if color is None:
            assert group is None
            continue
        members = sorted((key, member) for member, (other, key) in enumerate(choices) if other == color)
        assert group.ranks == tuple(t.ranks[member] for _, member in members)
        twin, ranks = collrt.split_group(0, group=group), np.empty((2, group.size), np.int64)
        assert twin.ranks == group.ranks and twin is not group
        calls = [(ranks[0], np.array([t.ranks[t.rank]]), group), (ranks[1], np.array([-1]), twin)]
        for work in [collrt.all_gather(*call, True) for call in calls[:: 1 if group.rank % 2 else -1]]:
            work.wait()
        assert ranks.tolist() == [list(group.ranks), [-1] * group.size]
        twin.close()
        group.close()


@check(fake=True)
def splits_refuse_bad_arguments_and_leave_the_group_usable(t):
    for pattern, args in [("color.*float", (1.5, 0)), ("key.*NoneType", (1, None))]:
        if t.rank == 0:
            with raises(TypeError, pattern):
                collrt.split_group(*args, t.group)
    whole = collrt.split_group(3, group=t.group)
    assert whole.ranks == t.ranks
    whole.close()


@check(ranks=2)
def splits_against_another_call_are_mismatches(t):
    with t.subgroup() as part, raises(collrt.MismatchError, "split_group"):
        collrt.split_group(0, group=part.group) if t.rank else collrt.all_gather_object(0, part.group)
    t.assert_usable()

"""Results, bit for bit: every call, dtype, reduction and size."""

import itertools

import numpy as np
from conformance import calls, oracle
from conformance.layouts import SHARED_LAYOUTS
from conformance.oracle import assert_same, fold
from conformance.trial import case, check

import collrt


@check(fake=True)
def calls_blocking_and_async(t):
    for t.async_share in (0, 1, 0.5):
        for call in calls.EVERY:
            t.run(call, "f4", (7, 3))


@check(fake=True)
def calls_on_tiny_and_empty_shapes(t):
    for shape, call in itertools.product([(), (0,), (1, 0, 2), (0, 3), (1,), (2,)], calls.EVERY):
        t.run(call, "f8", shape)


@check(fake=True)
def sizes_up_to_many_rings(t):
    lengths = [11, 29, t.ring_bytes // 70, t.ring_bytes // 16 + 1, t.ring_bytes * 5 // (2 * t.size) + 3]
    for length, call in itertools.product(lengths, calls.EVERY):
        t.run(call, "f4", (length,))
    for call in (calls.all_reduce, calls.reduce, calls.broadcast, calls.shift):
        t.run(call, "f4", (t.ring_bytes + 5,))


@check(fake=True)
def sizes_in_shared_and_mixed_memory(t):
    for t.layouts in (["shared"], ["plain", "shared"], SHARED_LAYOUTS):
        for length, call in itertools.product([5, min(t.ring_bytes, 20_000) + 3], calls.EVERY):
            t.run(call, "f4", (length,))


@check
def sizes_around_every_power_of_two(t):
    for power in range(3, min(t.ring_bytes.bit_length() + 1, 18)):
        for step, call in itertools.product((-1, 0, 1), (calls.all_reduce, None, None)):
            t.run(call or t.rng.choice(calls.EVERY), "u1", ((1 << power) + step,))


@check(fake=True)
def reductions_of_every_dtype(t):
    others = itertools.cycle(calls.REDUCING[1:])
    for dtype in oracle.REDUCIBLE:
        for op in oracle.reductions_of(dtype):
            t.run(calls.all_reduce, dtype, (t.rng.choice([3, 131, 1037]),), op)
            t.run(next(others), dtype, (t.rng.choice([3, 131, 531]),), op)


@check(fake=True)
def reductions_average_in_every_call(t):
    for call, dtype in itertools.product(calls.REDUCING, ["f4", oracle.BFLOAT16]):
        t.run(call, dtype, (67,), "avg")


@check
def reductions_by_any_name(t):
    names = {"SUM": "sum", "Max": "max", "product": "prod", "PRODUCT": "prod", "bXor": "bxor"}
    for name, op in [*names.items(), *((op, op.value) for op in collrt.ReduceOp)]:
        values = t.draw_each("f8" if op == "avg" else "i4", (9,))
        t.issue(collrt.all_reduce, t.inout(values[t.rank], fold(values, op)), name)
    t.settle()


@check(fake=True)
def moves_of_every_dtype(t):
    for dtype, call in itertools.product([*oracle.ONLY_MOVABLE, bool, oracle.BFLOAT16, "c16"], calls.MOVING):
        t.run(call, dtype, (t.rng.choice([3, 150]),))


def _reduce_both_ways(t, values, op):
    with case(values[0].dtype, op):
        expected = fold(values, op)
        t.issue(collrt.all_reduce, t.inout(values[t.rank], expected, op), op)
        t.issue(collrt.reduce_scatter, t.output(expected, op), [t.input(values[t.rank])] * t.size, op)
        t.settle()


@check
def reductions_propagate_nan_from_any_rank_and_place(t):
    for dtype, op in itertools.product(oracle.FLOATS, ["min", "max"]):
        values = [array.copy() for array in t.draw_each(dtype, (16 * t.size + 135,))]
        for rank, array in enumerate(values):
            array[[2 * rank, -1 - rank]] = np.nan, -np.nan
        assert np.isnan(fold(values, op)).sum() == 2 * t.size
        _reduce_both_ways(t, values, op)


@check
def reductions_of_extreme_floats(t):
    """Random bits hold subnormals, overflows and NaNs; zeros and infinities are added."""
    for dtype in [] if t.hosts else oracle.FLOATS:
        values = [bits.view(dtype).copy() for bits in t.draw_each(f"u{dtype.itemsize}", (403,))]
        for array in values:
            array[:60] = t.rng.choices([0.0, -0.0, -0.0, np.inf, -np.inf, 1.0], k=60)
            array.view(f"u{dtype.itemsize}")[60:120] = t.rng.choices(range(100), k=60)
        for op in oracle.reductions_of(dtype):
            _reduce_both_ways(t, values, op)


@check
def reductions_of_half_floats_round_once(t):
    if not t.hosts:
        array = np.full(70, 256 if t.rank == 0 else 1, oracle.BFLOAT16)
        collrt.all_reduce(array, "sum", t.group)
        assert_same(array, np.full(70, 255 + t.size, np.float32).astype(oracle.BFLOAT16))
    array = np.full(70, 60000, np.float16)
    collrt.all_reduce(array, "avg", t.group)
    assert array.tolist() == [60000] * 70


@check
def reductions_of_bool_give_zero_or_one(t):
    for length in (5, 2000):
        array = np.arange(length) % 3 > 0
        collrt.all_reduce(array, "sum", t.group)
        assert array.view(np.uint8).tolist() == [int(index % 3 > 0) for index in range(length)]


@check
def reductions_give_every_rank_the_same_bits(t):
    for dtype, length in itertools.product(oracle.FLOATS, (5, 40_001)):
        values = [oracle.draw(t.rng, dtype, (length,)) for _ in range(t.size)]
        array, results = values[t.rank].copy(), np.empty((t.size, length), dtype)
        collrt.all_reduce(array, "sum", t.group)
        collrt.all_gather(results, array, t.group)
        assert results.tobytes() == array.tobytes() * t.size
        terms = np.array(values).astype(np.float64)
        assert (abs(array.astype(np.float64) - terms.sum(0)) <= 0.02 * abs(terms).sum(0) + 1e-6).all()


@check(fake=True)
def calls_where_a_rank_has_only_zero_splits(t):
    for idle in {0, t.size - 1}:
        rows = [0 if idle in (rank, t.rank) else 2 for rank in range(t.size)]
        sent = np.repeat(100 * t.rank + np.arange(t.size), rows)
        expected = np.repeat(100 * np.arange(t.size) + t.rank, rows)
        t.issue(collrt.all_to_all_single, t.output(expected), t.input(sent), rows, rows)
        t.settle()


@check(fake=True)
def calls_coalesce_none_or_hundreds(t):
    t.issue(collrt.all_reduce_coalesced, [], "sum")
    t.issue(collrt.all_gather_coalesced, [], [])
    t.issue(collrt.reduce_scatter_coalesced, [], [], "sum")
    bundle = [t.draw_each(t.rng.choice(oracle.REDUCIBLE), (t.rng.randrange(9),)) for _ in range(200)]
    t.issue(collrt.all_reduce_coalesced, [t.inout(each[t.rank], fold(each)) for each in bundle], "sum")
    outputs = [t.output(np.stack(each)) for each in bundle]
    t.issue(collrt.all_gather_coalesced, outputs, [t.input(each[t.rank]) for each in bundle])
    t.settle()


@check
def calls_let_the_root_run_ahead(t):
    """A root waits for nobody, so only the rings' own flow control keeps it from lapping its readers."""
    for index in range(300):
        array = np.full(1 + index % 40, index if t.rank == 0 else -1)
        collrt.broadcast(array, t.ranks[0], t.group)
        assert array[0] == array[-1] == index
    for index in range(300):
        array = np.full(1 + index % 40, index + t.rank)
        collrt.reduce(array, t.ranks[-1], "min", t.group)
        assert array[0] == array[-1] == (index if t.rank == t.size - 1 else index + t.rank)


@check
def objects_travel(t):
    def object_of(rank):
        return {"rank": rank, "array": np.arange(30_000 * rank)}

    everyone, last = [object_of(rank) for rank in range(t.size)], t.ranks[-1]
    is_last = t.rank == t.size - 1
    np.testing.assert_equal(collrt.all_gather_object(everyone[t.rank], t.group), everyone)
    np.testing.assert_equal(collrt.broadcast_object(everyone[t.rank], last, t.group), everyone[-1])
    np.testing.assert_equal(
        collrt.gather_object(everyone[t.rank], last, t.group), everyone if is_last else None
    )
    np.testing.assert_equal(
        collrt.scatter_object(everyone if is_last else None, last, t.group), everyone[t.rank]
    )
    shared = collrt.share(everyone[-1]["array"] if is_last else None, last, t.group)
    assert_same(shared, everyone[-1]["array"])
    assert not shared.flags.writeable

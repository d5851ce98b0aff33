"""Whatever an array looks like in memory, and whatever it overlaps."""

import array as stdlib_array
import ctypes
import itertools
import mmap

import numpy as np
from conformance import calls, oracle
from conformance.layouts import FOREIGN_LAYOUTS, NUMPY_LAYOUTS
from conformance.oracle import assert_same, fold
from conformance.trial import case, check

import collrt


@check(fake=True)
def layouts_of_every_kind(t):
    for layout, call in itertools.product([*NUMPY_LAYOUTS, *FOREIGN_LAYOUTS], calls.EVERY[:-1]):
        t.layouts = [layout]
        t.run(call, t.rng.choice(["i2", "f4", "c16"]), t.rng.choice([(5,), (4, 3), (37, 2, 5)]))


@check(fake=True)
def layouts_differ_between_ranks_and_arguments(t):
    t.layouts = NUMPY_LAYOUTS
    for call in calls.EVERY:
        t.run(call, t.rng.choice(oracle.REDUCIBLE), (t.ring_bytes // 100 + 20, 3))
        t.run(call, t.rng.choice(oracle.REDUCIBLE), ())
    for call in calls.MOVING:
        t.run(call, t.rng.choice(oracle.ONLY_MOVABLE), (6, 5))


@check
def layouts_of_read_only_inputs(t):
    values = t.draw_each("i8", (4,))
    repeated = [np.broadcast_to(row, (3, 4)) for row in values]
    t.issue(collrt.all_gather, t.output(np.stack(repeated)), repeated[t.rank])
    t.issue(collrt.all_gather, t.output(np.stack(values).view(np.uint8)), values[t.rank].tobytes())
    t.issue(collrt.all_gather, t.output(np.stack(values)[:, 0]), values[t.rank][0])
    t.issue(collrt.broadcast, values[0] if t.rank == 0 else t.output(values[0]), t.ranks[0])
    t.issue(collrt.reduce, values[t.rank] if t.rank else t.inout(values[0], fold(values)), t.ranks[0], "sum")
    t.settle()


@check
def layouts_of_the_standard_library(t):
    buffers = [bytearray(8), stdlib_array.array("d", [0] * 5), (ctypes.c_int32 * 3 * 2)(), mmap.mmap(-1, 9)]
    for buffer in buffers:
        view = np.asarray(memoryview(buffer))
        values = t.draw_each(view.dtype, view.shape)
        view[...] = values[t.rank]
        collrt.all_reduce(buffer if t.rank % 2 == 0 else view, "sum", t.group)
        assert_same(view, fold(values))


def _overlaps(t):
    for allocate, length in itertools.product((np.empty, collrt.empty), (3, min(t.ring_bytes, 20_000) + 1)):
        with case(allocate.__module__, length):
            yield allocate, length


@check
def overlap_in_all_gather(t):
    for allocate, length in _overlaps(t):
        for start in (t.rank * length, 0, (t.size - 1) * length, (t.size - 1) * length // 2 + (t.size > 1)):
            values, output = t.draw_each("f4", (length,)), allocate(t.size * length, "f4")
            own = output[start : start + length]
            own[...] = values[t.rank]
            t.issue(collrt.all_gather, output if start % 2 else np.split(output, t.size), own)
            t.settle()
            assert_same(output, np.concatenate(values))


@check
def overlap_in_reduce_scatter(t):
    for allocate, length in _overlaps(t):
        for start in (t.rank * length, 0, (t.size - 1) * length, (t.size - 1) * length // 2 + (t.size > 1)):
            values, whole = t.draw_each("f4", (t.size * length,)), allocate(t.size * length, "f4")
            whole[...] = values[t.rank]
            expected = whole.copy()
            expected[start : start + length] = np.split(fold(values), t.size)[t.rank]
            t.issue(collrt.reduce_scatter, whole[start : start + length], whole, "sum")
            t.settle()
            assert_same(whole, expected, t.hosts)


@check
def overlap_in_all_to_all(t):
    for (allocate, length), form in itertools.product(_overlaps(t), ["same", "shifted", "reversed", "lists"]):
        values, memory = t.draw_each("i4", (t.size, length)), allocate(t.size * length + 1, "i4")
        source = memory[:-1]
        source[...] = values[t.rank].ravel()
        output = {"shifted": memory[1:], "reversed": source[::-1]}.get(form, source)
        if form == "lists":
            t.issue(collrt.all_to_all, np.split(output, t.size), np.split(source, t.size))
        else:
            t.issue(collrt.all_to_all_single, output, source, None, None)
        t.settle()
        assert_same(output, np.concatenate([each[t.rank] for each in values]))


@check
def overlap_in_gather_and_scatter(t):
    for (allocate, length), slot in itertools.product(_overlaps(t), (0, -1)):
        values, table = t.draw_each("i4", (length,)), allocate((t.size, length), "i4")
        pieces = list(table) if t.rank == 0 else None
        table[slot] = values[t.rank]
        collrt.gather(table[slot], pieces, t.ranks[0], t.group)
        if pieces:
            assert_same(table, np.stack(values))
        else:
            table.fill(0)
        collrt.scatter(table[slot], pieces, t.ranks[0], t.group)
        assert_same(table[slot], values[t.rank])


@check
def overlap_between_the_arrays_of_a_coalesced_call(t):
    for allocate, length in _overlaps(t):
        values, array = t.draw_each("i4", (length,)), allocate(length, "i4")
        array[...] = values[t.rank]
        collrt.all_reduce_coalesced([array, array[1:], array], "sum", t.group)
        assert_same(array, fold(values))

        others, tables = t.draw_each("i4", (length,)), allocate((2, t.size, length), "i4")
        tables[1, t.rank], tables[0, t.rank] = values[t.rank], others[t.rank]
        collrt.all_gather_coalesced(list(tables), [tables[1, t.rank], tables[0, t.rank]], t.group)
        assert_same(tables, np.array([values, others]))

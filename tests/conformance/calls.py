"""Every form of every call. Each draws all ranks' values, issues the call, and says what must come out."""

import functools

import numpy as np
from conformance.oracle import fold, identity, reductions_of

import collrt


def _root(t):
    """The member, and the argument that names it."""
    if t.rng.random() < 0.2:
        return t.ranks.index(0) if 0 in t.ranks else 0, None
    member = t.rng.randrange(t.size)
    return member, t.ranks[member]


def _uneven(t, shape):
    """Like `shape`, with none, few or all of its rows."""
    rows = shape[0] if shape else 1
    return (t.rng.choice([0, min(1, rows), t.rng.randint(0, rows), rows, rows]), *shape[1:])


def _joined(t, pieces):
    return np.concatenate(pieces) if pieces[0].ndim and t.rng.random() < 0.5 else np.stack(pieces)


def _bundle(dtype, shape, op):
    """The dtypes and shapes of a coalesced call. The odd lengths leave what follows them unaligned."""
    narrow, wide = map(np.dtype, ["f2", "f8"] if op in reductions_of(np.dtype("f2")) else ["u1", "i8"])
    return [(narrow, (3,)), (dtype, shape), (wide, (0, 2)), (wide, (5,))]


def all_reduce(t, dtype, shape, op):
    values = t.draw_each(dtype, shape)
    t.issue(collrt.all_reduce, t.inout(values[t.rank], fold(values, op), op), op)


def reduce(t, dtype, shape, op):
    values, (root, dst) = t.draw_each(dtype, shape), _root(t)
    mine = values[t.rank]
    t.issue(collrt.reduce, t.inout(mine, fold(values, op), op) if t.rank == root else t.input(mine), dst, op)


def scan(t, dtype, shape, op):
    values = t.draw_each(dtype, shape)
    t.issue(collrt.scan, t.inout(values[t.rank], fold(values[: t.rank + 1], op), op), op)


def exclusive_scan(t, dtype, shape, op):
    values, op = t.draw_each(dtype, shape), "sum" if op == "avg" else op
    expected = fold(values[: t.rank], op) if t.rank else np.full(shape, identity(dtype, op), dtype)
    t.issue(functools.partial(collrt.scan, exclusive=True), t.inout(values[t.rank], expected, op), op)


def _scatter_sides(t, dtype, shape, op):
    table = [t.draw_each(dtype, shape) for _ in range(t.size)]
    return t.output(fold([row[t.rank] for row in table], op), op), t.input(_joined(t, table[t.rank]))


def reduce_scatter(t, dtype, shape, op):
    t.issue(collrt.reduce_scatter, *_scatter_sides(t, dtype, shape, op), op)


def reduce_scatter_list(t, dtype, shape, op):
    columns = [t.draw_each(dtype, _uneven(t, shape)) for _ in range(t.size)]
    inputs = [t.input(column[t.rank]) for column in columns]
    t.issue(collrt.reduce_scatter, t.output(fold(columns[t.rank], op), op), inputs, op)


def all_reduce_coalesced(t, dtype, shape, op):
    bundle = [t.draw_each(*item) for item in _bundle(dtype, shape, op)]
    t.issue(collrt.all_reduce_coalesced, [t.inout(each[t.rank], fold(each, op), op) for each in bundle], op)


def reduce_scatter_coalesced(t, dtype, shape, op):
    outputs, inputs = zip(*[_scatter_sides(t, *item, op) for item in _bundle(dtype, shape, op)], strict=True)
    t.issue(collrt.reduce_scatter_coalesced, outputs, inputs, op)


def _gather_sides(t, dtype, shape):
    values = t.draw_each(dtype, shape)
    return t.output(_joined(t, values)), t.input(values[t.rank])


def all_gather(t, dtype, shape, op):
    t.issue(collrt.all_gather, *_gather_sides(t, dtype, shape))


def all_gather_list(t, dtype, shape, op):
    values = [t.draw(dtype, _uneven(t, shape)) for _ in range(t.size)]
    t.issue(collrt.all_gather, [t.output(piece) for piece in values], t.input(values[t.rank]))


def all_gather_coalesced(t, dtype, shape, op):
    outputs, inputs = zip(*[_gather_sides(t, *item) for item in _bundle(dtype, shape, "sum")], strict=True)
    t.issue(collrt.all_gather_coalesced, outputs, inputs)


def _exchange(t, dtype, shape_of_piece):
    table = [[t.draw(dtype, shape_of_piece()) for _ in range(t.size)] for _ in range(t.size)]
    return [row[t.rank] for row in table], table[t.rank]


def all_to_all_single(t, dtype, shape, op):
    received, sent = _exchange(t, dtype, lambda: shape or (1,))
    t.issue(
        collrt.all_to_all_single,
        t.output(np.concatenate(received)),
        t.input(np.concatenate(sent)),
        None,
        None,
    )


def all_to_all_splits(t, dtype, shape, op):
    received, sent = _exchange(t, dtype, lambda: _uneven(t, shape))
    kind = t.own_rng.choice([list, tuple, np.array, lambda rows: np.array(rows, np.uint32)])
    splits = [kind([len(piece) for piece in side]) for side in (received, sent)]
    t.issue(
        collrt.all_to_all_single, t.output(np.concatenate(received)), t.input(np.concatenate(sent)), *splits
    )


def all_to_all(t, dtype, shape, op):
    received, sent = _exchange(t, dtype, lambda: _uneven(t, shape) if shape else ())
    t.issue(collrt.all_to_all, [t.output(piece) for piece in received], [t.input(piece) for piece in sent])


def broadcast(t, dtype, shape, op):
    values, (root, src) = t.draw(dtype, shape), _root(t)
    t.issue(collrt.broadcast, t.input(values) if t.rank == root else t.output(values), src)


def _pieces(t, dtype, shape):
    uneven = shape and t.rng.random() < 0.5
    return [t.draw(dtype, _uneven(t, shape) if uneven else shape) for _ in range(t.size)]


def gather(t, dtype, shape, op):
    values, (root, dst) = _pieces(t, dtype, shape), _root(t)
    outputs = [t.output(piece) for piece in values] if t.rank == root else None
    t.issue(collrt.gather, t.input(values[t.rank]), outputs, dst)


def scatter(t, dtype, shape, op):
    values, (root, src) = _pieces(t, dtype, shape), _root(t)
    inputs = [t.input(piece) for piece in values] if t.rank == root else None
    t.issue(collrt.scatter, t.output(values[t.rank]), inputs, src)


def shift(t, dtype, shape, op):
    """Each rank sends to the one some steps on, which may be itself."""
    values, steps, tag = t.draw_each(dtype, shape), t.rng.randrange(t.size), t.rng.randrange(3)
    before, after = (t.rank - steps) % t.size, (t.rank + steps) % t.size
    outgoing = t.input(values[t.rank]), t.ranks[after], t.group, tag
    incoming = t.output(values[before]), t.ranks[before], t.group, tag
    style = t.own_rng.randrange(3)
    if style == 0:
        t.track(collrt.isend(*outgoing))
        assert collrt.recv(*incoming) == t.ranks[before]
    elif style == 1:
        t.track(collrt.irecv(*incoming))
        collrt.send(*outgoing)
    else:
        t.track(collrt.isend(*outgoing))
        t.track(collrt.irecv(*incoming))


def barrier(t, dtype, shape, op):
    t.issue(collrt.barrier)


REDUCING = [
    all_reduce,
    reduce,
    reduce_scatter,
    reduce_scatter_list,
    all_reduce_coalesced,
    reduce_scatter_coalesced,
    scan,
    exclusive_scan,
]
MOVING = [
    all_gather,
    all_gather_list,
    all_gather_coalesced,
    all_to_all_single,
    all_to_all_splits,
    all_to_all,
    broadcast,
    gather,
    scatter,
    shift,
]
EVERY = [*REDUCING, *MOVING, barrier]

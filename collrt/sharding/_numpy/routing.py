"""Reading and writing elements by integer arrays: each index goes to the rank that holds its element.

The arrays index the first axes. They broadcast to the leading axes of the selection, of which each rank
handles a shard.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._ndarray.arguments import Array, Shape
from .. import _comm
from .._array import ShardedArray, wrap
from .._geometry import Geometry, standard
from .._layout import Layout
from .._placements import is_reducible
from .operands import aligned, along, empty, replaced, shard, spread, stretched
from .reductions import ASSOCIATIVE
from .tiles import assign

ROUND = 1 << 14  # elements that a rank may always ask for in one round
_MOST_SHARDS = 2  # an array of up to this many shards of the selection is made whole, to spare the routing


class _Route(NamedTuple):
    order: Array  # sorts a rank's indices by their owners
    sent: Array
    received: Array
    requests: tuple[Array, ...]  # what the others want of this rank's shard, for each indexed axis


def _route(geometry: Geometry, indices: list[Array]) -> _Route:
    layout, count = geometry.layout, len(indices)
    members = geometry.peers(range(count))
    edges = [np.array(layout.edges(axis, geometry.shape[axis])) for axis in range(count)]
    owner_of = np.empty([len(starts) - 1 for starts in edges], np.min_scalar_type(len(members)))
    for position, member in enumerate(members):
        owner_of[layout.pieces(member)[:count]] = position
    requests = np.empty((len(indices[0]), count), np.intp)
    pieces = []
    for axis, (index, starts) in enumerate(zip(indices, edges, strict=True)):
        index = index.astype(np.intp, copy=False)
        index = index % starts[-1] if index.min(initial=0) < 0 else index
        is_regular = (starts == np.minimum(np.arange(len(starts)) * starts[1], starts[-1])).all()
        pieces.append(index // starts[1] if is_regular else np.searchsorted(starts[1:], index, "right"))
        np.subtract(index, starts.take(pieces[-1]), out=requests[:, axis])
    owners = owner_of.take(pieces[0]) if count == 1 else owner_of[tuple(pieces)]
    if len(members) <= _MOST_SHARDS:  # a pass for each is faster than a sort
        order = np.concatenate([np.flatnonzero(owners == owner) for owner in range(len(members))])
    else:
        order = np.argsort(owners, kind="stable")
    sent = np.diff(owners.searchsorted(np.arange(len(members) + 1, dtype=owners.dtype), sorter=order))
    received = _comm.exchange_counts(sent, members)
    requests = _comm.exchange_rows(requests.take(order, 0), sent, received, members)
    return _Route(order, sent, received, tuple(requests.T))


def _own_indices(indices: Sequence[Any], geometry: Geometry) -> list[Array]:
    return [np.broadcast_to(aligned(index, geometry), geometry.local_shape) for index in indices]


def _index_geometry(source: Geometry, count: int, shape: Shape, guides: Sequence[Any] = ()) -> Geometry:
    """Cut by the mesh axes of the indexed axes, and like the best of `guides` where the others allow."""
    crossed = source.layout.mesh_axes(range(count))
    taken = set(source.layout.cutting) - set(crossed)
    arrays = [x._own for x in guides if isinstance(x, ShardedArray)]
    near = [x for x in arrays if x.layout.mesh == source.layout.mesh]
    guide = min((stretched(x, shape) for x in near), key=lambda x: x.largest, default=None)
    cuts = guide.layout.cuts if guide else [()] * len(shape)
    layout = source.like(shape, (tuple(axis for axis in cut if axis not in taken) for cut in cuts)).layout
    missing = tuple(axis for axis in crossed if axis not in layout.cutting)
    return source.like(shape, spread(layout, shape, missing, range(len(shape))).cuts)


def _selection(source: Geometry, count: int, places: Geometry) -> Geometry:
    return source.like(places.shape + source.shape[count:], places.layout.cuts + source.layout.cuts[count:])


def gather(a: ShardedArray, indices: Sequence[Any], shape: Shape) -> ShardedArray:
    """`a[indices]`, for indices within bounds that broadcast to `shape`."""
    (local, source), count = shard(a), len(indices)
    places = _index_geometry(source, count, shape, indices)
    own, members = _own_indices(indices, places), source.peers(range(count))
    selection = _selection(source, count, places)
    table = source.like(a.shape, [()] * count + list(source.layout.cuts[count:]))
    if len(members) == 1 or table.largest <= _MOST_SHARDS * selection.largest:
        local = wrap(local, source)._shard_under(table)
        can_take = count == 1 and local.flags.c_contiguous and np.can_cast(own[0].dtype, np.intp)
        return wrap(local.take(own[0], 0) if can_take else local[tuple(own)], selection)
    result = empty(selection, a.dtype)
    if result.size == 0:
        return result
    rows = result._local.reshape(own[0].size, *local.shape[count:])
    # In rounds, since all ranks might ask the same one.
    share = places.largest // max(16, 2 * len(members))
    step = max(1, ROUND * places.largest // result._geometry.largest, share)
    flat = [index.reshape(-1) if index.flags.c_contiguous else index.flat for index in own]
    for start in range(0, places.largest, step):
        route = _route(source, [index[start : start + step] for index in flat])
        answers = _comm.exchange_rows(local[route.requests], route.received, route.sent, members)
        rows[start : start + step][route.order] = answers
    return result


def accumulate(a: ShardedArray, indices: Sequence[Any], shape: Shape, values: Any, ufunc: np.ufunc) -> bool:
    """`ufunc.at` as a Partial array: each rank applies its own indices to its term. False if it cannot."""
    op, source, count = "sum" if ufunc is np.subtract else ASSOCIATIVE.get(ufunc), a._own, len(indices)
    if not op or not is_reducible(a.dtype, op):
        return False
    if ufunc(np.empty(0, a.dtype), np.empty(0, values.dtype)).dtype != a.dtype:  # each step would round
        return False
    by_rows = source.like(a.shape, [source.layout.cutting] + [()] * (a.ndim - 1))
    places = _index_geometry(by_rows, count, shape, indices)
    layout = Layout(source.layout.mesh, ((),) * a.ndim, places.layout.cutting, op)
    terms = standard(a.shape, layout, source.rank)
    selection = places.like(shape + a.shape[count:], places.layout.cuts + terms.layout.cuts[count:])
    if a.size > max(ROUND, _MOST_SHARDS * selection.largest):
        return False
    own, values = _own_indices(indices, places), aligned(values, selection)
    ufunc.at(term := a._shard_under(terms, copy=True), tuple(own), values)
    assign(a, wrap(term, terms))
    return True


def scatter(
    a: ShardedArray, indices: Sequence[Any], shape: Shape, values: Any, write: Callable[..., Any]
) -> None:
    """`write(a, indices, values)`, which is an assignment or a ufunc's `at`, in the order of the indices."""
    with a._writing():
        (local, target), count = shard(a), len(indices)
        if a._geometry.boxes:
            local = local.copy()
        indices, values = [_apart(index, a) for index in indices], _apart(values, a)
        # In rounds of consecutive indices, which keeps their order, since all might name the same rank.
        axis = next((axis for axis, length in enumerate(shape) if length > 1), 0)
        whole = _selection(target, count, _index_geometry(target, count, shape))
        ranks = len(target.peers(range(count)))
        rounds = 1 if 1 < ranks <= _MOST_SHARDS else min(max(8, 2 * ranks), whole.largest // ROUND + 1)
        step = -(-shape[axis] // rounds) or 1
        for start in range(0, shape[axis], step):
            stop = min(shape[axis], start + step)
            some = [_rows(index, axis - len(shape), start, stop) for index in indices]
            rows = _rows(values, axis - len(whole.shape), start, stop)
            _scatter_round(local, target, some, replaced(shape, axis, stop - start), rows, write)
        if a._geometry.boxes:
            assign(a, wrap(local, target))


def _apart(value: Any, a: ShardedArray) -> Any:
    """An operand that writing to `a` leaves alone."""
    is_sharded = isinstance(value, ShardedArray)
    return copy.copy(value) if np.may_share_memory(value._local if is_sharded else value, a._local) else value


def _rows(value: Any, axis: int, start: int, stop: int) -> Any:
    """Part of an operand along an axis that counts from the end, unless broadcasting stretches it."""
    if value.ndim < -axis or value.shape[axis] in (1, stop - start):
        return value
    return value[along(value.ndim + axis, slice(start, stop))]


def _scatter_round(
    local: Array, target: Geometry, indices: list[Any], shape: Shape, values: Any, write: Any
) -> None:
    count = len(indices)
    places = _index_geometry(target, count, shape)
    selection = _selection(target, count, places)
    own, members = _own_indices(indices, places), target.peers(range(count))
    values = aligned(values, selection)
    if len(members) > 1:
        route = _route(target, [index.reshape(-1) for index in own])

        def delivered(rows: Array) -> Array:
            return _comm.exchange_rows(rows.take(route.order, 0), route.sent, route.received, members)

        in_order: Any = slice(None)
        if places.ordered_peers(0) != members:  # the indices do not arrive in their order
            serials = np.ravel_multi_index(places.coordinates(), shape)
            in_order = np.argsort(delivered(np.ravel(serials)), kind="stable")
        own = [requests[in_order] for requests in route.requests]
        if np.ndim(values):
            rows = np.broadcast_to(values, selection.local_shape)
            values = delivered(rows.reshape(len(route.order), *local.shape[count:]))[in_order]
    write(local, tuple(own), values)

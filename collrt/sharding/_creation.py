"""Making a sharded array from a whole one, or from the shards that the ranks already have."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._api.operation import raise_shared
from .._ndarray.arguments import Array, Shape, as_array, as_integer, as_shape, builtin
from . import _comm
from ._boxes import index_of, whole
from ._comm import Ranks, on_every_rank, require_same
from ._exchange import plan_exchange
from ._geometry import Geometry, standard
from ._layout import Layout
from ._mesh import everyone, member_rank, world_rank
from ._partials import check_reducible, holds_neutral, neutral
from ._redistribute import move
from ._sharding import Sharding, layout_of


class _Arguments(NamedTuple):
    """What a rank tells the others of its call."""

    rank: int
    sharding: str
    shape: Shape
    dtype: np.dtype[Any]
    option: Any = None  # src, or the global shape
    fits: bool = False  # the shard is the standard one of that shape


def geometry_of(shape: Any, sharding: Sharding) -> Geometry:
    shape = as_shape(shape)
    return standard(shape, layout_of(sharding, len(shape)), world_rank(sharding.mesh))


def generate(geometry: Geometry, dtype: Any, make: Callable[[Geometry], Array]) -> Array:
    """The shard of a new array, of which `make` gives the values in a geometry's box."""
    layout, dtype = geometry.layout, as_array(np.empty(0, dtype), "the array").dtype
    check_reducible(dtype, layout)
    if not geometry.is_member:
        return np.empty(geometry.local_shape, dtype)
    if holds_neutral(layout, layout.partial, geometry.rank):
        return neutral(geometry.local_shape, dtype, layout.op)
    return make(geometry)


def distribute(array: Any, sharding: Sharding, src: int | None) -> tuple[Array, Geometry]:
    mesh = sharding.mesh
    if src is not None and as_integer(src, "src") not in mesh.ranks:
        raise ValueError(f"src is world rank {src}, which is not in {mesh!r}")
    rank = world_rank(mesh)
    if src is None or rank not in mesh.ranks:
        x = as_array(array, "the array" if src is None else f"on rank {rank}, which is not in the mesh, x")
        target = geometry_of(x.shape, sharding)
        return generate(target, x.dtype, lambda target: x[index_of(target.span)].copy()), target
    members = everyone(mesh)
    x = np.empty(0)

    def describe() -> _Arguments:
        nonlocal x
        if rank == src:
            x = as_array(array, "the array on the source rank")
        return _Arguments(rank, repr(sharding), x.shape, x.dtype, src)

    calls = on_every_rank(members, describe)
    require_same("the sharding", members, [each.sharding for each in calls])
    require_same("src", members, [each.option for each in calls])
    source = calls[members.index(src)]
    if source.rank != src:  # the fake back end echoes this rank's own arguments
        if array is None:
            raise_shared(ValueError("on the fake back end no rank can tell the shape: pass the array"))
        return distribute(array, sharding, None)
    with _comm.checked_alike():
        target = geometry_of(source.shape, sharding)
    check_reducible(source.dtype, target.layout)
    return _send_out(x if rank == src else np.empty(0, builtin(source.dtype)), target, src), target


def _send_out(x: Array, target: Geometry, src: int) -> Array:
    layout, rank = target.layout, target.rank
    members = everyone(layout.mesh)
    if not layout.cutting and not layout.partial:
        local = x.copy() if rank == src else np.empty(target.shape, x.dtype)
        _comm.broadcast(local, src, members)
        return local
    held = [whole(target.shape) if member == src else None for member in members]
    idle = {member for member in members if holds_neutral(layout, layout.partial, member)}
    wanted = [None if member in idle else target.box_of(member) for member in members]
    local = plan_exchange(members, rank, held, wanted).run(x, copy=True)
    return neutral(target.local_shape, x.dtype, layout.op) if rank in idle else local


def from_local(get_shard: Callable[[], Any], sharding: Sharding, shape: Any) -> tuple[Array, Geometry]:
    if shape is not None and world_rank(sharding.mesh) not in sharding.ranks:
        target = geometry_of(shape, sharding)
        return np.empty(target.local_shape, as_array(get_shard(), "the local shard").dtype), target
    rank = member_rank(sharding.mesh)
    members = everyone(sharding.mesh)
    local: Array = np.empty(0)

    def describe() -> _Arguments:
        nonlocal local
        local = as_array(get_shard(), "the local shard")
        claimed = None if shape is None else as_shape(shape)
        fits = claimed is not None and geometry_of(claimed, sharding).local_shape == local.shape
        return _Arguments(rank, repr(sharding), local.shape, local.dtype, claimed, fits)

    calls = on_every_rank(members, describe)
    require_same("the sharding", members, [each.sharding for each in calls])
    require_same("dtype", members, [each.dtype for each in calls])
    require_same("the number of axes", members, [len(each.shape) for each in calls])
    require_same("shape", members, [each.option for each in calls])
    with _comm.checked_alike():
        layout = layout_of(sharding, local.ndim)
        check_reducible(local.dtype, layout)
        if all(each.fits for each in calls):
            return local, geometry_of(shape, sharding)
        edges = _found_edges(layout, members, [each.shape for each in calls])
        found = tuple(along[-1] for along in edges)
        if calls[0].option not in (None, found):
            raise ValueError(f"the shards make an array of shape {found}, not {calls[0].option}")
    target = standard(found, layout, rank)
    if edges == list(map(layout.edges, itertools.count(), found)):
        return local, target
    uneven = tuple((cut, along) for cut, along in zip(layout.cuts, edges, strict=True) if cut)
    return move(local, standard(found, layout._replace(uneven=uneven), rank), target, copy=True), target


def join(local: Array, like: Geometry, axis: int) -> tuple[Array, Geometry]:
    """The array of shards that are those of `like`, but for their lengths along `axis`."""
    found = like.with_pieces(axis, _comm.stacked(np.array(local.shape[axis]), like.ordered_peers(axis)))
    if like.layout.uneven_cut(axis, like.shape[axis]):  # rows that were brought together stay so
        return local, found
    target = like.like(found.shape, like.layout.cuts)
    return move(local, found, target), target


def _found_edges(layout: Layout, members: Ranks, shapes: list[Shape]) -> list[tuple[int, ...]]:
    """Where the given shards start along each axis. They must form a grid."""
    pieces = [layout.pieces(member) for member in members]
    edges = []
    for axis in range(len(layout.cuts)):
        first: dict[int, tuple[int, Shape]] = {}
        for member, held, shape in zip(members, pieces, shapes, strict=True):
            other, other_shape = first.setdefault(held[axis], (member, shape))
            if shape[axis] != other_shape[axis]:
                raise ValueError(
                    f"ranks {other} and {member} hold the same span of axis {axis}, "
                    f"but their shards have shapes {other_shape} and {shape}"
                )
        edges.append((0, *itertools.accumulate(first[piece][1][axis] for piece in sorted(first))))
    return edges

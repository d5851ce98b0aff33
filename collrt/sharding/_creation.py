"""Making a sharded array from a whole one, or from the shards that the ranks already have."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np

from .. import _native
from ._arguments import Array, Shape, as_array, as_integer
from ._boxes import Box, box_shape, whole
from ._exchange import plan_exchange
from ._layout import Layout, Part, box_at, replicated
from ._mesh import everyone, member_rank, peers
from ._partials import check_reducible, holds_neutral, neutral
from ._ranks import Ranks, group_of, on_every_rank, require_same
from ._redistribute import redistribute
from ._sharding import Sharding, layout_of


class _Offer(NamedTuple):
    """What a rank tells the others of its arguments."""

    rank: int
    sharding: str
    shape: Shape
    dtype: np.dtype[Any]
    src: int | None = None


def distribute(array: Any, sharding: Sharding, src: int | None) -> Part:
    mesh = sharding.mesh
    rank = member_rank(mesh)
    if src is None:
        x = as_array(array, "the array")
        everywhere = Part(x, x.shape, replicated(mesh, x.ndim), rank)
        return redistribute(everywhere, layout_of(sharding, x.ndim), copy=True)
    if as_integer(src, "src") not in mesh.ranks:
        raise ValueError(f"src is world rank {src}, which is not in {mesh!r}")
    members = everyone(mesh)
    x = np.empty(0)

    def offer() -> _Offer:
        nonlocal x
        if rank == src:
            x = as_array(array, "the array on the source rank")
        return _Offer(rank, repr(sharding), x.shape, x.dtype, src)

    offers = on_every_rank(members, offer)
    require_same("the sharding", members, [each.sharding for each in offers])
    require_same("src", members, [each.src for each in offers])
    source = offers[members.index(src)]
    if source.rank != src:  # the fake back end echoes this rank's own offer
        if array is None:
            raise ValueError("on the fake back end no rank can tell the array's shape: pass the array")
        return distribute(array, sharding, None)
    layout = layout_of(sharding, len(source.shape))
    check_reducible(source.dtype, layout)
    local = _send_out(x if rank == src else np.empty(0, source.dtype), source.shape, layout, rank, src)
    return Part(local, source.shape, layout, rank)


def _send_out(x: Array, shape: Shape, layout: Layout, rank: int, src: int) -> Array:
    members = everyone(layout.mesh)
    if not layout.cutting and not layout.partial:
        local = x.copy() if rank == src else np.empty(shape, x.dtype)
        _native.broadcast(local, src, group=group_of(members))
        return local
    held = [whole(shape) if member == src else None for member in members]
    idle = {member for member in members if holds_neutral(layout, layout.partial, member)}
    wanted = [None if member in idle else layout.box(shape, member) for member in members]
    local = plan_exchange(members, rank, held, wanted).run(x, copy=True)
    return neutral(box_shape(layout.box(shape, rank)), x.dtype, layout.op) if rank in idle else local


def from_local(shard: Any, sharding: Sharding) -> Part:
    rank = member_rank(sharding.mesh)
    members = everyone(sharding.mesh)
    local: Array = np.empty(0)

    def offer() -> _Offer:
        nonlocal local
        local = as_array(shard, "the local shard")
        return _Offer(rank, repr(sharding), local.shape, local.dtype)

    offers = on_every_rank(members, offer)
    require_same("the sharding", members, [each.sharding for each in offers])
    require_same("dtype", members, [each.dtype for each in offers])
    require_same("the number of axes", members, [len(each.shape) for each in offers])
    layout = layout_of(sharding, local.ndim)
    check_reducible(local.dtype, layout)
    edges = _found_edges(layout, members, [each.shape for each in offers])
    shape = tuple(along[-1] for along in edges)
    if any(along != layout.edges(axis, shape[axis]) for axis, along in enumerate(edges)):
        group = peers(layout.mesh, rank, layout.cutting)
        held: list[Box] = [box_at(edges, layout.pieces(member)) for member in group]
        wanted = [layout.box(shape, member) for member in group]
        local = plan_exchange(group, rank, held, wanted).run(local, copy=True)
    return Part(local, shape, layout, rank)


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

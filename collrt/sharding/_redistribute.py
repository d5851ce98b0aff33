"""From any layout to any other: at most one reduction, then at most one exchange."""

from __future__ import annotations

import functools
from typing import NamedTuple

from ._arguments import Shape
from ._boxes import box_shape
from ._exchange import Exchange, plan_exchange
from ._layout import Layout, MeshAxes, Part
from ._mesh import Mesh, peers
from ._partials import Reduction, check_reducible, holds_neutral, neutral, plan_reduction


class Plan(NamedTuple):
    reduction: Reduction | None
    exchange: Exchange
    neutral_shape: Shape | None  # set on a rank that adds nothing to a new Partial


def redistribute(part: Part, target: Layout, copy: bool = False) -> Part:
    """Without `copy`, the result may share memory with `part`."""
    if target == part.layout and not copy:
        return part
    check_reducible(part.local.dtype, target)
    plan = make_plan(part.shape, part.layout, target, part.rank)
    local = part.local
    if plan.reduction:
        local = plan.reduction.run(local)
        # The reduction's result is new already; a smaller view of it would keep the rest alive.
        copy = local.shape != plan.exchange.shape
    local = plan.exchange.run(local, copy)
    if plan.neutral_shape is not None:
        local = neutral(plan.neutral_shape, local.dtype, target.op)
    return Part(local, part.shape, target, part.rank)


def resolve(part: Part) -> Part:
    return redistribute(part, part.layout.resolved())


@functools.lru_cache(maxsize=512)
def make_plan(shape: Shape, source: Layout, target: Layout, rank: int) -> Plan:
    require_same_ranks(source.mesh, target.mesh)
    comparable = source.mesh == target.mesh and source.op == target.op
    still_partial = set(source.partial) & set(target.partial) if comparable else set()
    finished = tuple(axis for axis in source.partial if axis not in still_partial)
    begun = tuple(axis for axis in target.partial if axis not in still_partial)
    reduction, source = plan_reduction(shape, source, target, finished, rank)

    # These ranks hold one copy of all that they want, so replicas share the sending evenly.
    members = peers(source.mesh, rank, _crossed_axes(source, target))
    held = [source.box(shape, member) for member in members]
    wanted = [None if holds_neutral(target, begun, peer) else target.box(shape, peer) for peer in members]
    neutral_shape = box_shape(target.box(shape, rank)) if holds_neutral(target, begun, rank) else None
    return Plan(reduction, plan_exchange(members, rank, held, wanted), neutral_shape)


def _crossed_axes(source: Layout, target: Layout) -> MeshAxes:
    """The mesh axes that data may travel along: no data crosses the outer cuts that both layouts share."""
    if source.mesh != target.mesh:
        return source.cutting
    crossed: MeshAxes = ()
    for old, new in zip(source.cuts, target.cuts, strict=True):
        shared = max(count for count in range(len(old) + 1) if old[:count] == new[:count])
        crossed += old[shared:]
    return crossed


def require_same_ranks(first: Mesh, second: Mesh) -> None:
    if first != second and (odd := set(first.ranks) ^ set(second.ranks)):
        raise ValueError(
            f"{first!r} and {second!r} must have the same ranks, but only one has rank {min(odd)}"
        )

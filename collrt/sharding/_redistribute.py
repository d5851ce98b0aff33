"""From any geometry to any other: at most one reduction, then at most one exchange."""

import functools
from typing import NamedTuple

from .._ndarray.arguments import Array
from ._boxes import Box
from ._exchange import Exchange, plan_exchange
from ._geometry import Geometry, standard
from ._layout import Layout, MeshAxes
from ._mesh import Mesh, peers
from ._partials import Reduction, check_reducible, holds_neutral, neutral, plan_reduction


class Plan(NamedTuple):
    reduction: Reduction | None
    exchange: Exchange
    is_neutral: bool  # the rank adds nothing to a new Partial


def move(local: Array, source: Geometry, target: Geometry, copy: bool = False) -> Array:
    """The rank's shard under `target`. Without `copy`, it may share memory with `local`."""
    if target is source and not copy:
        return local
    check_reducible(local.dtype, target.layout)
    if source.boxes and source.layout.partial and source.layout != target.layout:
        local, source = move(local, source, source.standard()), source.standard()
    plan = make_plan(source, target)
    if plan.reduction:
        local = plan.reduction.run(local)
        # The reduction's result is new already; a smaller view of it would keep the rest alive.
        copy = local.shape != plan.exchange.shape
    local = plan.exchange.run(local, copy)
    if plan.is_neutral:
        return neutral(target.local_shape, local.dtype, target.layout.op)
    return target.fitted(local)


@functools.lru_cache(maxsize=1024)
def make_plan(source: Geometry, target: Geometry) -> Plan:
    old, new, rank = source.layout, target.layout, source.rank
    comparable = old.mesh == new.mesh and old.op == new.op
    still_partial = set(old.partial) & set(new.partial) if comparable else set()
    finished = tuple(axis for axis in old.partial if axis not in still_partial)
    begun = tuple(axis for axis in new.partial if axis not in still_partial)
    reduction = None
    if finished:
        reduction, after = plan_reduction(source.shape, old, new, finished, rank)
        source = standard(source.shape, after, rank)

    def wanted(peer: int) -> Box | None:
        return None if peer not in new.mesh.ranks or holds_neutral(new, begun, peer) else target.box_of(peer)

    if set(old.mesh.ranks) == set(new.mesh.ranks):
        # These ranks hold one copy of all that they want, so replicas share the sending evenly.
        axes = source.spread if source.boxes or target.boxes else _crossed_axes(source.layout, new)
        members = senders = peers(old.mesh, rank, axes)
    else:
        members = tuple(sorted({*old.mesh.ranks, *new.mesh.ranks}))
        senders = peers(old.mesh, old.mesh.ranks[0], source.spread)
    held = {sender: source.box_of(sender) for sender in senders}
    exchange = plan_exchange(members, rank, list(map(held.get, members)), list(map(wanted, members)))
    return Plan(reduction, exchange, target.is_member and holds_neutral(new, begun, rank))


def _crossed_axes(source: Layout, target: Layout) -> MeshAxes:
    """The mesh axes that data may travel along: no data crosses the outer cuts that both layouts share."""
    if source.mesh != target.mesh or source.uneven != target.uneven:
        return source.cutting
    crossed: MeshAxes = ()
    for old, new in zip(source.cuts, target.cuts, strict=True):
        shared = max(count for count in range(len(old) + 1) if old[:count] == new[:count])
        crossed += old[shared:]
    return crossed


def require_same_ranks(first: Mesh, second: Mesh) -> None:
    if first != second and (odd := set(first.ranks) ^ set(second.ranks)):
        raise ValueError(
            f"{first!r} and {second!r} must have the same ranks, but only one has rank {min(odd)}; "
            "redistribute one of the arrays first"
        )

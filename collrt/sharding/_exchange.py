"""One exchange that takes each rank from the box it holds to the box it wants.

The boxes held within a group are disjoint, so a pair of ranks has one overlap and an element travels once.
Pieces are views of the old and new arrays; only the collective packs them, and only if they are strided.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .. import _native
from ._arguments import Array, Shape
from ._boxes import Box, Index, box_shape, index_within, overlap
from ._ranks import Ranks, group_of


class Exchange(NamedTuple):
    shape: Shape  # of the result
    kept: tuple[Index, Index] | None  # where the rank's own overlap is, and where it goes
    members: Ranks = ()  # empty if no rank of the group lacks anything
    is_gather: bool = False
    outgoing: tuple[tuple[Index, tuple[int, ...]], ...] = ()  # a piece, and the members that want it
    incoming: tuple[Index | None, ...] = ()

    def run(self, local: Array, copy: bool) -> Array:
        """Without `copy`, the result may be a view of `local`."""
        if self.kept and not self.members and not copy:
            return local[self.kept[0]]
        result = np.empty(self.shape, local.dtype)
        if self.kept and not self.is_gather:
            result[self.kept[1]] = local[self.kept[0]]
        if not self.members:
            return result
        nothing = np.empty(0, local.dtype)
        outputs = [nothing if index is None else result[index] for index in self.incoming]
        if self.is_gather:
            _native.all_gather(outputs, local, group=group_of(self.members))
            return result
        inputs = [nothing] * len(self.members)
        for index, receivers in self.outgoing:
            # Packed here once, or the collective would hold a packed copy for each receiver.
            piece = np.asarray(local[index], order="C") if len(receivers) > 1 else local[index]
            for receiver in receivers:
                inputs[receiver] = piece
        _native.all_to_all(outputs, inputs, group=group_of(self.members))
        return result


def plan_exchange(
    members: Ranks, rank: int, held: Sequence[Box | None], wanted: Sequence[Box | None]
) -> Exchange:
    """`held` and `wanted` have an entry for each member, and are the same on all of them."""
    me = members.index(rank)
    old, new = held[me], wanted[me]
    shape = (0,) if new is None else box_shape(new)
    own = overlap(old, new)
    kept = None
    if own is not None and old is not None and new is not None:
        kept = index_within(own, old), index_within(own, new)
    if all(overlap(has, wants) == overlap(wants, wants) for has, wants in zip(held, wanted, strict=True)):
        return Exchange(shape, kept)

    if new is not None and wanted.count(new) == len(members):
        inside = [box for box in held if box is not None and _contains(new, box)]
        if len(inside) == len(members):
            return Exchange(shape, kept, members, True, (), tuple(index_within(box, new) for box in inside))

    receivers: dict[Box, list[int]] = {}
    incoming: list[Index | None] = [None] * len(members)
    for peer in range(len(members)):
        if peer != me and (piece := overlap(old, wanted[peer])) is not None:
            receivers.setdefault(piece, []).append(peer)
        if peer != me and new is not None and (piece := overlap(held[peer], new)) is not None:
            incoming[peer] = index_within(piece, new)
    outgoing = tuple((index_within(box, old), tuple(to)) for box, to in receivers.items() if old is not None)
    return Exchange(shape, kept, members, False, outgoing, tuple(incoming))


def _contains(outer: Box, inner: Box) -> bool:
    return all(a[0] <= b[0] and b[1] <= a[1] for a, b in zip(outer, inner, strict=True))

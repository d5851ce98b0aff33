"""One exchange that takes each rank from the box it holds to the box it wants.

The boxes held within a group are disjoint, so a pair of ranks has one overlap and an element travels once.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._ndarray.arguments import Array, Shape
from . import _comm
from ._boxes import Box, Index, box_shape, index_of, overlap, relative_to
from ._comm import Ranks

Tile = tuple[Index, Array]  # where a piece belongs, and its values


class Exchange(NamedTuple):
    shape: Shape | None  # of the result; None if the rank wants nothing
    kept: tuple[Index, Index] | None  # where the rank's own overlap is, and where it goes
    members: Ranks = ()  # empty if no rank of the group lacks anything
    outgoing: tuple[Box | None, ...] = ()  # for each other member, a box of the old shard
    incoming: tuple[Box | None, ...] = ()  # and one of the new
    move: Any = None  # all that as one native call

    def run(self, local: Array, copy: bool) -> Array:
        """The wanted box as one array. Without `copy`, it may be a view of `local`."""
        if self.members:
            result = self.move(local, _comm.group_of(self.members))
        elif self.kept and not copy:
            result = local[self.kept[0]]
        else:
            result = _comm.new_array(self.shape or (), local.dtype)
            if self.kept:
                result[...] = local[self.kept[0]]
        return np.empty(0, local.dtype) if self.shape is None else result

    def tiles(self, local: Array, into: Array | None = None) -> list[Tile]:
        """The wanted box in pieces, of which the rank's own is a view. A shift so copies only its edges.

        The other pieces arrive in their places in `into`, if that is given.
        """
        tiles = [(self.kept[1], local[self.kept[0]])] if self.kept else []

        def room(box: Box) -> Array:
            return _comm.new_array(box_shape(box), local.dtype) if into is None else into[index_of(box)]

        if self.members:
            none = np.empty(0, local.dtype)
            inputs = [local[index_of(box)] if box else none for box in self.outgoing]
            outputs = [room(box) if box else none for box in self.incoming]
            _comm.all_to_all(outputs, inputs, self.members)
            tiles += [(index_of(box), out) for box, out in zip(self.incoming, outputs, strict=True) if box]
        return tiles


def plan_exchange(
    members: Ranks, rank: int, held: Sequence[Box | None], wanted: Sequence[Box | None]
) -> Exchange:
    """`held` and `wanted` have an entry for each member, and are the same on all of them."""
    me = members.index(rank)
    old, new = held[me], wanted[me]
    shape = None if new is None else box_shape(new)
    sends = [_within(overlap(old, box), old) for box in wanted]
    receives = [_within(overlap(box, new), new) for box in held]
    source, target = sends[me], receives[me]
    kept = None if source is None or target is None else (index_of(source), index_of(target))
    if all(overlap(has, wants) == overlap(wants, wants) for has, wants in zip(held, wanted, strict=True)):
        return Exchange(shape, kept)

    if wanted.count(new) == len(members) and all(_contains(new, box) for box in held):
        places = [_within(box, new) for box in held]
        move = _comm.plan_move(shape, [_within(old, old)] * len(members), places, True)
    else:
        ndim = len(next(box for box in wanted if box is not None))
        move = _comm.plan_move((0,) * ndim if shape is None else shape, sends, receives, False)
    sends[me] = receives[me] = None
    return Exchange(shape, kept, members, tuple(sends), tuple(receives), move)


def _within(inner: Box | None, outer: Box | None) -> Box | None:
    return None if inner is None or outer is None else relative_to(inner, outer)


def _contains(outer: Box | None, inner: Box | None) -> bool:
    if outer is None or inner is None:
        return False
    return all(a[0] <= b[0] and b[1] <= a[1] for a, b in zip(outer, inner, strict=True))

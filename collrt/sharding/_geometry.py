"""Which elements of an array each rank holds, and how views change that.

A new array has the standard cut of its layout. A view keeps its elements where they are, so `a[1:]`,
`a[::-1]` and `a[3]` have a box of their own for each rank. Geometries are cached and hashed by identity,
which makes them cheap keys for plans.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .._ndarray.arguments import Array, Shape
from ._boxes import Box, Index, box_shape, is_empty, run_axis
from ._comm import Ranks
from ._layout import Layout, MeshAxes, replicated
from ._mesh import peers, ranks_along

BasicKey = tuple[int | range | None, ...]  # an entry for each axis, and None for each new one

# Beyond this many runs, each below this size, an exchange is cheaper than handling them one by one.
_MANY_RUNS = 256
_SHORT_RUN_BYTES = 4096


class Geometry:
    """A global shape on a layout, as seen by one rank. A box of None holds nothing."""

    def __init__(
        self,
        shape: Shape,
        layout: Layout,
        rank: int,
        boxes: dict[int, Box | None] | None = None,
        spread: MeshAxes = (),
    ) -> None:
        self.shape, self.layout, self.rank, self.boxes = tuple(map(int, shape)), layout, rank, boxes
        # The ranks along these mesh axes hold one copy of the array between them.
        self.spread = layout.cutting if boxes is None else spread
        self.is_member = rank in layout.mesh.ranks
        self.is_plain = self.is_member and boxes is None and not layout.partial
        self.box = self.box_of(rank) if self.is_member else None
        self.local_shape = (0,) * max(1, len(shape)) if self.box is None else box_shape(self.box)
        self.largest = layout.largest(shape)

    def box_of(self, rank: int) -> Box | None:
        return self.layout.box(self.shape, rank) if self.boxes is None else self.boxes[rank]

    @property
    def span(self) -> Box:
        """The box of a rank that is known to have one."""
        assert self.box is not None
        return self.box

    def coordinates(self) -> tuple[Array, ...]:
        """The global index of the rank's elements along each axis, shaped to broadcast."""
        return np.ix_(*(np.arange(start, stop) for start, stop in self.span))

    def peers(self, axes: Iterable[int] | None = None) -> Ranks:
        """The ranks that hold the other pieces of these array axes, by default of all, in world order."""
        mesh_axes = self.layout.cutting if axes is None else self.layout.mesh_axes(axes)
        return peers(self.layout.mesh, self.rank, mesh_axes)

    def ordered_peers(self, axis: int) -> Ranks:
        """The ranks that hold the pieces of one array axis, in the order of the pieces."""
        return ranks_along(self.layout.mesh, self.rank, self.layout.cuts[axis])

    def standard(self) -> Geometry:
        return self if self.boxes is None else standard(self.shape, self.layout, self.rank)

    def resolved(self) -> Geometry:
        """The standard cut, with copies in place of pending reductions."""
        return self if self.is_plain else standard(self.shape, self.layout.resolved(), self.rank)

    def like(self, shape: Iterable[int], cuts: Any) -> Geometry:
        """The standard geometry of another array on the same mesh."""
        layout = Layout(self.layout.mesh, tuple(cuts), uneven=self.layout.uneven)
        return standard(tuple(shape), layout, self.rank)

    def with_pieces(self, axis: int, lengths: Iterable[int]) -> Geometry:
        """The geometry in which the pieces of `axis` have these lengths, in place of the standard ones."""
        edges, cut = (0, *itertools.accumulate(map(int, lengths))), self.layout.cuts[axis]
        shape = (*self.shape[:axis], edges[-1], *self.shape[axis + 1 :])
        uneven = ((cut, edges),) * bool(cut) + self.layout.uneven
        return standard(shape, self.layout._replace(uneven=uneven), self.rank)

    def mapped(self, shape: Shape, layout: Layout, change: Callable[[Box], Box | None]) -> Geometry:
        """The geometry in which each rank's box is changed so. It is the standard one if possible."""
        usual = standard(shape, layout, self.rank)
        old = {rank: self.box_of(rank) for rank in layout.mesh.ranks}
        boxes = {rank: None if box is None else change(box) for rank, box in old.items()}
        pairs = ((box, usual.box_of(rank)) for rank, box in boxes.items())
        if all(box == other or (is_empty(box) and is_empty(other)) for box, other in pairs):
            return usual
        return Geometry(shape, usual.layout, self.rank, boxes, self.spread)

    def fitted(self, local: Array) -> Array:
        """`local`, or an array of the right shape in place of an empty one."""
        return local if local.size else np.empty(self.local_shape, local.dtype)

    def __repr__(self) -> str:
        """The same text on all ranks whose geometries agree."""
        return repr((self.shape, tuple(self.layout), self.boxes))


@functools.lru_cache(maxsize=2048)
def standard(shape: Shape, layout: Layout, rank: int) -> Geometry:
    used = tuple(filter(None, map(layout.uneven_cut, itertools.count(), shape)))
    if used != layout.uneven:
        return standard(shape, layout._replace(uneven=used), rank)
    return Geometry(shape, layout, rank)


def is_cut(geometry: Geometry, axes: Iterable[int]) -> bool:
    return any(geometry.layout.mesh.shape[axis] > 1 for axis in geometry.layout.mesh_axes(axes))


@functools.lru_cache(maxsize=1024)
def transposed(source: Geometry, order: tuple[int, ...]) -> Geometry:
    def permuted(values: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(values[axis] for axis in order)

    shape, layout = permuted(source.shape), source.layout.with_cuts(permuted(source.layout.cuts))
    return source.mapped(shape, layout, permuted) if source.boxes else standard(shape, layout, source.rank)


@functools.lru_cache(maxsize=1024)
def selected(source: Geometry, key: BasicKey) -> tuple[Geometry, Index | None]:
    """The geometry of a view by integers and slices, and its index into the rank's shard."""
    old_cuts = iter(source.layout.cuts)
    entries = [(range(1), ()) if entry is None else (entry, next(old_cuts)) for entry in key]
    shape = tuple(len(entry) for entry, _ in entries if isinstance(entry, range))
    layout = source.layout.with_cuts(cut for entry, cut in entries if isinstance(entry, range))
    view = source.mapped(shape, layout, lambda box: _select(box, key)[0])
    return view, None if source.box is None else _select(source.box, key)[1]


def _select(box: Box, key: BasicKey) -> tuple[Box, Index] | tuple[None, None]:
    spans = iter(box)
    new_box: list[tuple[int, int]] = []
    index: list[Any] = []
    for entry in key:
        if entry is None:
            new_box.append((0, 1))
            index.append(None)
            continue
        low, high = next(spans)
        if isinstance(entry, int):
            if not low <= entry < high:
                return None, None
            index.append(entry - low)
            continue
        ends = (low, high) if entry.step > 0 else (high - 1, low - 1)
        first, last = (min(len(entry), len(range(entry.start, end, entry.step))) for end in ends)
        new_box.append((first, last))
        held = entry[first:last]
        stop = held.stop - low
        index.append(slice(held.start - low, stop if stop >= 0 else None, held.step) if held else slice(0))
    return tuple(new_box), (*index, ...)


@functools.lru_cache(maxsize=1024)
def operand_of(result: Geometry, shape: Shape) -> Geometry:
    """What each rank needs of an operand that broadcasts to `result`: all of an axis that is stretched."""
    if shape == result.shape:
        return result
    added = len(result.shape) - len(shape)

    def trailing(values: tuple[Any, ...], stretched: Any) -> tuple[Any, ...]:
        triples = zip(values[added:], shape, result.shape[added:], strict=True)
        return tuple(value if own == full else stretched for value, own, full in triples)

    layout = result.layout.resolved().with_cuts(trailing(result.layout.cuts, ()))
    if result.boxes is None:
        return standard(shape, layout, result.rank)
    return result.mapped(shape, layout, lambda box: trailing(box, (0, 1)))


def slabs(geometry: Geometry, itemsize: int) -> Geometry:
    """`geometry`, unless its shards are many short runs of the C-ordered array: then one with few runs."""
    shape, mesh = geometry.shape, geometry.layout.mesh
    box = geometry.layout.box(shape, mesh.ranks[0])  # the largest
    lengths, axis = box_shape(box), run_axis(shape, box)
    if math.prod(lengths[:axis]) <= _MANY_RUNS or math.prod(lengths[axis:]) * itemsize >= _SHORT_RUN_BYTES:
        return geometry
    outermost = shape.index(next((n for n in shape if n >= len(mesh.ranks)), max(shape)))
    layout = replicated(mesh, len(shape)).cut_further(outermost, tuple(range(len(mesh.shape))))
    return standard(shape, layout, geometry.rank)

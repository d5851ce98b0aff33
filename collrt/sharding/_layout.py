"""A sharding applied to a known number of array axes: the form that the algorithms work on."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterable
from typing import NamedTuple

from .._ndarray.arguments import Shape, cut
from ._boxes import Box
from ._mesh import Mesh, flat_index

MeshAxes = tuple[int, ...]
# Edges in place of the standard ones, for any array axis of their length that these mesh axes cut first.
UnevenCut = tuple[MeshAxes, tuple[int, ...]]


class Layout(NamedTuple):
    mesh: Mesh
    cuts: tuple[MeshAxes, ...]  # for each array axis, the mesh axes that cut it, outermost first
    partial: MeshAxes = ()
    op: str = "sum"
    uneven: tuple[UnevenCut, ...] = ()

    @property
    def cutting(self) -> MeshAxes:
        return tuple(itertools.chain.from_iterable(self.cuts))

    def edges(self, axis: int, length: int) -> tuple[int, ...]:
        """Where the pieces of an array axis start, and where the last one ends."""
        given, edges = self.uneven_cut(axis, length) or ((), (0, length))
        return _edges(edges, tuple(self.mesh.shape[each] for each in self.cuts[axis][len(given) :]))

    def uneven_cut(self, axis: int, length: int) -> UnevenCut | None:
        for given, edges in self.uneven:
            if edges[-1] == length and self.cuts[axis][: len(given)] == given:
                return given, edges
        return None

    def pieces(self, rank: int) -> tuple[int, ...]:
        """Which piece of each array axis a rank holds."""
        coordinates = self.mesh.coordinates(rank)
        return tuple(flat_index(self.mesh, coordinates, mesh_axes) for mesh_axes in self.cuts)

    def box(self, shape: Shape, rank: int) -> Box:
        pairs = zip(map(self.edges, itertools.count(), shape), self.pieces(rank), strict=True)
        return tuple((edges[piece], edges[piece + 1]) for edges, piece in pairs)

    def largest(self, shape: Shape) -> int:
        """The number of elements in the largest shard."""
        edges = map(self.edges, itertools.count(), shape)
        return math.prod(max(map(operator.sub, along[1:], along)) for along in edges)

    def mesh_axes(self, axes: Iterable[int]) -> MeshAxes:
        """The mesh axes that cut these array axes."""
        return tuple(mesh_axis for axis in axes for mesh_axis in self.cuts[axis])

    def with_cuts(self, cuts: Iterable[MeshAxes]) -> Layout:
        return Layout(self.mesh, tuple(cuts), self.partial, self.op, self.uneven)

    def resolved(self) -> Layout:
        """With copies in place of pending reductions."""
        return Layout(self.mesh, self.cuts, uneven=self.uneven)

    def cut_further(self, axis: int, mesh_axes: MeshAxes) -> Layout:
        return self._replace(cuts=(*self.cuts[:axis], self.cuts[axis] + mesh_axes, *self.cuts[axis + 1 :]))


def replicated(mesh: Mesh, ndim: int) -> Layout:
    return Layout(mesh, ((),) * ndim)


@functools.lru_cache(maxsize=1024)
def _edges(edges: tuple[int, ...], counts: tuple[int, ...]) -> tuple[int, ...]:
    lengths = list(map(operator.sub, edges[1:], edges))
    for count in counts:
        lengths = [piece for outer in lengths for piece in cut(outer, count)]
    return (0, *itertools.accumulate(lengths))

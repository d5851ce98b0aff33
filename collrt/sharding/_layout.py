"""A sharding applied to a known number of array axes: the form that the algorithms work on."""

from __future__ import annotations

import functools
import itertools
from typing import NamedTuple

from .._api.cuts import cut
from ._arguments import Array, Shape
from ._boxes import Box
from ._mesh import Mesh, flat_index

MeshAxes = tuple[int, ...]


class Layout(NamedTuple):
    mesh: Mesh
    cuts: tuple[MeshAxes, ...]  # for each array axis, the mesh axes that cut it, outermost first
    partial: MeshAxes = ()
    op: str = "sum"

    @property
    def cutting(self) -> MeshAxes:
        return tuple(itertools.chain.from_iterable(self.cuts))

    def edges(self, axis: int, length: int) -> tuple[int, ...]:
        """Where the pieces of an array axis start, and where the last one ends."""
        return _edges(length, tuple(self.mesh.shape[mesh_axis] for mesh_axis in self.cuts[axis]))

    def pieces(self, rank: int) -> tuple[int, ...]:
        """Which piece of each array axis a rank holds."""
        coordinates = self.mesh.coordinates(rank)
        return tuple(flat_index(self.mesh, coordinates, mesh_axes) for mesh_axes in self.cuts)

    def box(self, shape: Shape, rank: int) -> Box:
        return box_at([self.edges(axis, length) for axis, length in enumerate(shape)], self.pieces(rank))

    def resolved(self) -> Layout:
        """With copies in place of pending reductions."""
        return Layout(self.mesh, self.cuts)

    def cut_further(self, axis: int, mesh_axes: MeshAxes) -> Layout:
        return self._replace(cuts=(*self.cuts[:axis], self.cuts[axis] + mesh_axes, *self.cuts[axis + 1 :]))


class Part(NamedTuple):
    """One rank's part of a sharded array."""

    local: Array
    shape: Shape
    layout: Layout
    rank: int

    def transposed(self, axes: tuple[int, ...]) -> Part:
        layout = self.layout._replace(cuts=tuple(self.layout.cuts[axis] for axis in axes))
        return Part(self.local.transpose(axes), tuple(self.shape[axis] for axis in axes), layout, self.rank)


def replicated(mesh: Mesh, ndim: int) -> Layout:
    return Layout(mesh, ((),) * ndim)


def box_at(edges: list[tuple[int, ...]], pieces: tuple[int, ...]) -> Box:
    return tuple((along[piece], along[piece + 1]) for along, piece in zip(edges, pieces, strict=True))


@functools.lru_cache(maxsize=1024)
def _edges(length: int, counts: tuple[int, ...]) -> tuple[int, ...]:
    lengths = [length]
    for count in counts:
        lengths = [piece for outer in lengths for piece in cut(outer, count)]
    return (0, *itertools.accumulate(lengths))

"""Finishing a pending reduction, and writing a finished array as one."""

from typing import Any, NamedTuple

import numpy as np

from .._ndarray.arguments import Array, Shape, kind_of
from . import _comm
from ._boxes import Index, box_shape, index_of, relative_to
from ._comm import Ranks
from ._layout import Layout, MeshAxes
from ._mesh import peers
from ._placements import is_reducible

# Under the other reductions, equal copies reduce to themselves.
_NEUTRAL = {"sum": 0, "bxor": 0, "prod": 1}


class Reduction(NamedTuple):
    members: Ranks
    op: str
    shape: Shape  # of the result
    pieces: tuple[Index, ...] | None  # what each member gets from a reduce-scatter; None for an all-reduce

    def run(self, local: Array) -> Array:
        if self.pieces is None:
            result = local.copy()
            _comm.all_reduce(result, self.op, self.members)
        else:
            result = _comm.new_array(self.shape, local.dtype)
            _comm.reduce_scatter(result, [local[index] for index in self.pieces], self.op, self.members)
        return result


def plan_reduction(
    shape: Shape, source: Layout, target: Layout, mesh_axes: MeshAxes, rank: int
) -> tuple[Reduction | None, Layout]:
    """Reduce over `mesh_axes` on the way to `target`; also returns the layout after that.

    It is one collective over all those axes, so the result is bitwise the same for every target.
    """
    if all(source.mesh.shape[axis] == 1 for axis in mesh_axes):
        return None, source.resolved()
    after = _scattered(source, target, mesh_axes)
    if rank not in source.mesh.ranks:
        return None, after
    members = peers(source.mesh, rank, mesh_axes)
    held = source.box(shape, rank)
    pieces = None
    if after.cuts != source.cuts:
        pieces = tuple(index_of(relative_to(after.box(shape, member), held)) for member in members)
    return Reduction(members, source.op, box_shape(after.box(shape, rank)), pieces), after


def _scattered(source: Layout, target: Layout, mesh_axes: MeshAxes) -> Layout:
    """Cut as the target does. If it cuts by none of the reduced axes, every rank needs the whole result."""
    if target.mesh == source.mesh:
        wanted = [tuple(axis for axis in axes if axis in mesh_axes) for axes in target.cuts]
    else:
        first = next((dim for dim, axes in enumerate(target.cuts) if axes), None)
        wanted = [mesh_axes if dim == first else () for dim in range(len(target.cuts))]
    after = source.resolved()
    dims = [dim for dim, axes in enumerate(wanted) if axes]
    for dim in dims:
        after = after.cut_further(dim, wanted[dim])
    rest = tuple(axis for axis in mesh_axes if axis not in after.cutting)
    return after.cut_further(dims[0], rest) if dims else after


def check_reducible(dtype: np.dtype[Any], layout: Layout) -> None:
    if layout.partial and not is_reducible(dtype, layout.op):
        raise TypeError(f"Partial({layout.op!r}) cannot reduce dtype {dtype}")


def holds_neutral(layout: Layout, mesh_axes: MeshAxes, rank: int) -> bool:
    """When finished data becomes partial over `mesh_axes`, the first rank has it and these add nothing."""
    coordinates = layout.mesh.coordinates(rank)
    return layout.op in _NEUTRAL and any(coordinates[axis] for axis in mesh_axes)


def neutral(shape: Shape, dtype: np.dtype[Any], op: str) -> Array:
    if op == "sum" and kind_of(dtype) in "fc":
        # Adding +0.0 would turn a -0.0 into +0.0.
        return np.full(shape, complex(-0.0, -0.0) if dtype.kind == "c" else -0.0, dtype)
    return np.full(shape, _NEUTRAL[op], dtype)

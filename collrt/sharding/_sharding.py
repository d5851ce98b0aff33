"""How an array lies on a mesh, in DTensor's notation or in JAX's."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._ndarray.arguments import Shape, as_integer, as_shape
from ._boxes import box_shape, slices
from ._comm import Ranks, calling_rank
from ._layout import Layout, MeshAxes
from ._mesh import Mesh, as_names, axis_index, everyone, peers, set_fields
from ._placements import Partial, Placement, Replicate, Shard
from ._visualize import draw


@dataclass(frozen=True, init=False, slots=True)
class Sharding:
    """A mesh with one placement for each of its axes: a hashable, picklable value that needs no `init`.

    An array axis of length L over k ranks is cut into pieces of ceil(L / k), so the last ones are short or
    empty. Under several mesh axes it is cut by the first, then each piece by the next. `cut_order` names
    all the mesh axes in the order in which they cut, if that is not the mesh's own.
    """

    mesh: Mesh
    placements: tuple[Placement, ...]  # one for each mesh axis
    cut_order: tuple[str, ...]  # of two mesh axes that cut one array axis, the outer comes first

    def __init__(
        self, mesh: Mesh, placements: Iterable[Placement], cut_order: Sequence[str] | None = None
    ) -> None:
        placements = _checked_placements(_checked_mesh(mesh), placements)
        order = tuple(mesh.axis_names[axis] for axis in _canonical_order(mesh, placements, cut_order))
        set_fields(self, mesh=mesh, placements=placements, cut_order=order)

    @classmethod
    def from_spec(cls, mesh: Mesh, spec: Iterable[str | Sequence[str] | None]) -> Sharding:
        """Build from one entry for each array axis, as in JAX's `PartitionSpec`.

        An entry is None, a mesh axis's name, or a tuple of names with the outermost first. Array axes
        beyond the spec are not cut, and mesh axes that it does not name hold copies.
        """
        _checked_mesh(mesh)
        if isinstance(spec, str) or not np.iterable(spec):
            raise TypeError(f"a spec is a tuple with one entry for each array axis, not {spec!r}")
        cuts = []
        for entry in spec:
            names = () if entry is None else as_names(entry)
            cuts.append(tuple(axis_index(mesh, name) for name in names))
        layout = Layout(mesh, tuple(cuts))
        for axis, name in enumerate(mesh.axis_names):
            if layout.cutting.count(axis) > 1:
                raise ValueError(f"mesh axis {name!r} is used more than once in the spec")
        return sharding_of(layout)

    @property
    def spec(self) -> tuple[str | tuple[str, ...] | None, ...]:
        """The argument of `from_spec` that gives this sharding, up to the last array axis that is cut."""
        dims = [placement.dim for placement in self.placements if isinstance(placement, Shard)]
        if min(dims, default=0) < 0 or any(isinstance(each, Partial) for each in self.placements):
            raise ValueError(f"a spec cannot express Partial or a negative axis, as in {self!r}")
        cuts = layout_of(self, max(dims, default=-1) + 1).cuts
        entries = [tuple(self.mesh.axis_names[axis] for axis in axes) for axes in cuts]
        return tuple(names[0] if len(names) == 1 else names or None for names in entries)

    @property
    def ranks(self) -> Ranks:
        """The mesh's ranks."""
        return self.mesh.ranks

    @property
    def is_fully_replicated(self) -> bool:
        """Whether every rank holds the whole, finished array."""
        pairs = zip(self.placements, self.mesh.shape, strict=True)
        return all(isinstance(placement, Replicate) or size == 1 for placement, size in pairs)

    @property
    def is_fully_addressable(self) -> bool:
        """Whether the calling rank is the mesh's only one."""
        return self.ranks == (calling_rank(),)

    def indices_map(self, shape: Sequence[int]) -> dict[int, tuple[slice, ...]]:
        """For each rank, the slices of an array of this shape that it holds."""
        shape = as_shape(shape)
        return {rank: slices(layout_of(self, len(shape)).box(shape, rank)) for rank in self.ranks}

    def addressable_indices_map(self, shape: Sequence[int]) -> dict[int, tuple[slice, ...]]:
        """The calling rank's entry of `indices_map`; empty if it is not in the mesh."""
        return {rank: index for rank, index in self.indices_map(shape).items() if rank == calling_rank()}

    def shard_shape(self, shape: Sequence[int], rank: int | None = None) -> Shape:
        """The shape of a rank's shard. Without a rank, the shape that all share: an uneven cut raises."""
        shape = as_shape(shape)
        layout = layout_of(self, len(shape))
        if rank is None:
            for axis, length in enumerate(shape):
                count = len(layout.edges(axis, length)) - 1
                if length % count:
                    raise ValueError(
                        f"axis {axis} of shape {shape} is cut unevenly, {length} into {count} pieces, "
                        "so the shards differ in shape; pass a rank"
                    )
        return box_shape(layout.box(shape, self.ranks[0] if rank is None else rank))

    def is_equivalent_to(self, other: Sharding, ndim: int | Sequence[int]) -> bool:
        """Whether both give each rank the same data: for every shape with `ndim` axes, or for one shape.

        The meshes may differ. A 2 x 2 mesh cuts 8 rows as a line of 4 does, but not 5 rows.
        """
        if np.iterable(ndim):
            shape = as_shape(ndim)
            first, second = (layout_of(each, len(shape)) for each in (self, checked_sharding(other)))
            return _effect(first, shape) == _effect(second, shape)
        if as_integer(ndim, "ndim") < 0:
            raise ValueError(f"ndim is negative: {ndim}")
        return _effect(layout_of(self, ndim)) == _effect(layout_of(checked_sharding(other), ndim))

    def visualize(self, shape: Sequence[int]) -> str:
        """A text grid of the pieces of an array of this shape, with the ranks that hold each."""
        shape = as_shape(shape)
        return draw(layout_of(self, len(shape)), shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return Sharding, (self.mesh, self.placements, self.cut_order)

    def __repr__(self) -> str:
        order = "" if self.cut_order == self.mesh.axis_names else f", cut_order={self.cut_order}"
        return f"Sharding({self.mesh!r}, {list(self.placements)}{order})"


def _checked_mesh(mesh: object) -> Mesh:
    if not isinstance(mesh, Mesh):
        raise TypeError(f"expected a Mesh, not {type(mesh).__name__}")
    return mesh


def checked_sharding(sharding: object) -> Sharding:
    if not isinstance(sharding, Sharding):
        raise TypeError(f"expected a Sharding, such as Sharding(mesh, [Shard(0)]), not {sharding!r}")
    return sharding


def _checked_placements(mesh: Mesh, given: Iterable[Placement]) -> tuple[Placement, ...]:
    if not np.iterable(given):
        raise TypeError(f"placements must be a list with one entry for each mesh axis, not {given!r}")
    placements = tuple(given)
    for placement in placements:
        if not isinstance(placement, (Shard, Replicate, Partial)):
            raise TypeError(
                f"a placement is Shard(dim), Replicate() or Partial(op), not {placement!r}; "
                "Sharding.from_spec takes axis names"
            )
    if len(placements) != len(mesh.shape):
        raise ValueError(f"the mesh axes {mesh.axis_names} need one placement each, not {list(placements)}")
    if len({placement for placement in placements if isinstance(placement, Partial)}) > 1:
        raise ValueError(f"{list(placements)} mixes reductions, whose result would depend on their order")
    return placements


def _canonical_order(mesh: Mesh, placements: tuple[Placement, ...], names: Sequence[str] | None) -> MeshAxes:
    """Only the order among mesh axes that cut one array axis matters, so the others keep their places."""
    axes = range(len(placements))
    order = list(axes) if names is None else [axis_index(mesh, name) for name in as_names(names)]
    if sorted(order) != list(axes):
        raise ValueError(f"cut_order must name each of {mesh.axis_names} once, not {names!r}")
    dims = {axis: placement.dim for axis, placement in enumerate(placements) if isinstance(placement, Shard)}
    if len({dim < 0 for dim in dims.values()}) > 1:
        dims = dict.fromkeys(dims, 0)  # Shard(1) and Shard(-1) may turn out to be one axis
    rivals = {dim: iter([axis for axis in order if dims.get(axis) == dim]) for dim in dims.values()}
    return tuple(next(rivals[dims[axis]]) if axis in dims else axis for axis in axes)


def _effect(layout: Layout, shape: Shape | None = None) -> list[Any]:
    """What a layout means for each rank, free of axis names and of mesh axes with one rank."""
    mesh = layout.mesh
    counts = [[mesh.shape[axis] for axis in axes if mesh.shape[axis] > 1] for axes in layout.cuts]
    pending = any(mesh.shape[axis] > 1 for axis in layout.partial)
    terms = [(rank, peers(mesh, rank, layout.partial)[0]) for rank in everyone(mesh)]
    if shape is None:
        held: list[Any] = [counts, *map(layout.pieces, everyone(mesh))]
    else:
        held = [layout.box(shape, rank) for rank in everyone(mesh)]
    return [held, layout.op if pending else None, terms]


@functools.lru_cache(maxsize=1024)
def layout_of(sharding: Sharding, ndim: int) -> Layout:
    cuts: list[MeshAxes] = [()] * ndim
    partial, op = [], "sum"
    for axis in map(sharding.mesh.axis_names.index, sharding.cut_order):
        placement = sharding.placements[axis]
        if isinstance(placement, Shard):
            if not -ndim <= placement.dim < ndim:
                raise ValueError(
                    f"mesh axis {sharding.mesh.axis_names[axis]!r} cuts array axis {placement.dim}, "
                    f"but the array is {ndim}-dimensional"
                )
            cuts[placement.dim] += (axis,)
        elif isinstance(placement, Partial):
            partial.append(axis)
            op = placement.reduce_op
    return Layout(sharding.mesh, tuple(cuts), tuple(partial), op)


@functools.lru_cache(maxsize=1024)
def sharding_of(layout: Layout) -> Sharding:
    placed: dict[int, Placement] = {axis: Shard(dim) for dim, axes in enumerate(layout.cuts) for axis in axes}
    placed.update(dict.fromkeys(layout.partial, Partial(layout.op)))
    axes = range(len(layout.mesh.shape))
    order = [layout.mesh.axis_names[axis] for axis in dict.fromkeys(itertools.chain(placed, axes))]
    return Sharding(layout.mesh, [placed.get(axis, Replicate()) for axis in axes], order)

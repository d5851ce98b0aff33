"""Ranks arranged in a grid with named axes."""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._api.group import ProcessGroup
from .._api.init import get_rank, get_world_size
from .._ndarray.arguments import Array, Shape, as_integer, as_shape
from ._comm import Ranks, calling_rank, group_of


@dataclass(frozen=True, init=False, slots=True)
class Mesh:
    """A grid of world ranks with a name for each axis: a hashable, picklable value that needs no `init`.

    `ranks` fills the grid in row-major order and defaults to 0, 1, 2 and so on. It is flat or has the
    mesh's shape. The names default to "axis0", "axis1" and so on. As in JAX, an array of ranks may
    stand in place of the shape; see `from_ranks`.
    """

    shape: Shape  # the number of ranks along each axis
    axis_names: tuple[str, ...]
    ranks: Ranks  # world ranks, in row-major order
    _coordinates: dict[int, tuple[int, ...]] = field(compare=False)
    _hash: int = field(compare=False)

    def __init__(
        self,
        shape: int | Sequence[Any] | Array,
        axis_names: str | Sequence[str] | None = None,
        ranks: Iterable[Any] | None = None,
    ) -> None:
        axis_names = None if axis_names is None else as_names(axis_names)
        if ranks is None and _is_grid_of_ranks(shape, axis_names):
            shape, ranks = np.shape(shape), np.array(shape, dtype=object)
        shape = as_shape(shape, "the mesh's shape")
        if not shape or 0 in shape:
            raise ValueError(f"a mesh needs an axis and a rank at least, but its shape is {shape}")
        axis_names, ranks = _checked_names(axis_names, shape), _checked_ranks(ranks, shape)
        set_fields(self, shape=shape, axis_names=axis_names, ranks=ranks)
        coordinates = dict(zip(self.ranks, itertools.product(*map(range, shape)), strict=True))
        set_fields(self, _coordinates=coordinates, _hash=hash(self.__reduce__()))

    @classmethod
    def from_ranks(cls, ranks: ArrayLike, axis_names: str | Sequence[str] | None = None) -> Mesh:
        """The mesh that has the shape of an array of world ranks."""
        grid = np.array(ranks, dtype=object)
        return cls(grid.shape, axis_names, grid.flat)

    def coordinates(self, rank: int) -> tuple[int, ...]:
        """The position of a world rank along each axis."""
        found = self._coordinates.get(as_integer(rank, "rank"))
        if found is None:
            raise ValueError(f"rank {rank} is not in {self!r}")
        return found

    def group(self, axis_name: str) -> ProcessGroup:
        """The calling rank's group along one axis, in mesh order. It is made once and shared."""
        axis = axis_index(self, axis_name)
        return group_of(ranks_along(self, member_rank(self), [axis]))

    def __getitem__(self, axis_names: str | Sequence[str]) -> Mesh:
        """The calling rank's sub-mesh along the named axis or axes."""
        names = as_names(axis_names)
        axes = [axis_index(self, name) for name in names]
        shape = tuple(self.shape[axis] for axis in axes)
        return Mesh(shape, _checked_names(names, shape), ranks_along(self, calling_rank(), axes))

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Mesh, (self.shape, self.axis_names, self.ranks)

    def __repr__(self) -> str:
        usual = self.ranks == tuple(range(len(self.ranks)))
        return f"Mesh({self.shape}, {self.axis_names}{'' if usual else f', ranks={self.ranks}'})"


def set_fields(frozen: object, **values: Any) -> None:
    for name, value in values.items():
        object.__setattr__(frozen, name, value)


def _is_grid_of_ranks(given: Any, names: Any) -> bool:
    """Whether a mesh's first argument makes sense as ranks and not as a shape."""
    if np.ndim(given) != 1:
        return bool(np.ndim(given))
    if isinstance(given, tuple):
        return False
    return 0 in given if names is None else len(names) == 1 and (len(given) > 1 or 0 in given)


def _checked_names(given: str | Sequence[str] | None, shape: Shape) -> tuple[str, ...]:
    if given is None:
        return tuple(f"axis{axis}" for axis in range(len(shape)))
    names = as_names(given)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"axis names must be strings, not {given!r}")
    if len(names) != len(shape):
        raise ValueError(f"a mesh of shape {shape} needs {len(shape)} axis names, not {names}")
    if len(set(names)) < len(names):
        raise ValueError(f"an axis name is repeated in {names}")
    return tuple(map(str, names))


def _checked_ranks(given: Iterable[Any] | None, shape: Shape) -> Ranks:
    size = math.prod(shape)
    if given is None:
        return tuple(range(size))
    grid = np.array(list(given), dtype=object)
    if grid.shape not in ((size,), shape):
        raise ValueError(f"a mesh of shape {shape} needs {size} ranks, but ranks has shape {grid.shape}")
    ranks = tuple(as_integer(rank, "each rank") for rank in grid.flat)
    if min(ranks) < 0:
        raise ValueError(f"rank {min(ranks)} is negative")
    commonest, count = Counter(ranks).most_common(1)[0]
    if count > 1:
        raise ValueError(f"rank {commonest} is in the mesh {count} times")
    return ranks


def as_names(given: Any) -> tuple[Any, ...]:
    """One axis name or several, as a tuple."""
    if isinstance(given, (set, frozenset)):
        raise TypeError(f"axis names need an order, and that of the set {given} differs from rank to rank")
    return (given,) if isinstance(given, str) or not np.iterable(given) else tuple(given)


def axis_index(mesh: Mesh, name: object) -> int:
    if not isinstance(name, str):
        raise TypeError(f"a mesh axis is given by name, one of {mesh.axis_names}, not by {name!r}")
    if name not in mesh.axis_names:
        raise ValueError(f"the mesh has no axis {name!r}; its axes are {mesh.axis_names}")
    return mesh.axis_names.index(name)


def flat_index(mesh: Mesh, coordinates: Sequence[int], axes: Iterable[int]) -> int:
    """The row-major position among the given axes alone."""
    index = 0
    for axis in axes:
        index = index * mesh.shape[axis] + coordinates[axis]
    return index


def ranks_along(mesh: Mesh, rank: int, axes: Sequence[int]) -> Ranks:
    """The ranks that differ from `rank` on the given axes only, row-major over those axes."""
    coordinates = mesh.coordinates(rank)
    positions = [flat_index(mesh, coordinates, range(len(mesh.shape)))]
    for axis in axes:
        stride = math.prod(mesh.shape[axis + 1 :])
        steps = [(index - coordinates[axis]) * stride for index in range(mesh.shape[axis])]
        positions = [position + step for position in positions for step in steps]
    return tuple(mesh.ranks[position] for position in positions)


@functools.lru_cache(maxsize=1024)
def peers(mesh: Mesh, rank: int, axes: tuple[int, ...]) -> Ranks:
    """The same ranks in world order, so that meshes share groups and reductions run in rank order."""
    return tuple(sorted(ranks_along(mesh, rank, axes)))


def everyone(mesh: Mesh) -> Ranks:
    return tuple(sorted(mesh.ranks))


def world_rank(mesh: Mesh) -> int:
    """The calling rank, in a world that has all the mesh's ranks."""
    rank, size = get_rank(), get_world_size()
    if max(mesh.ranks) >= size:
        raise ValueError(f"{mesh!r} includes rank {max(mesh.ranks)}, but the world's size is {size}")
    return rank


def member_rank(mesh: Mesh) -> int:
    """The calling rank, which is about to work on the mesh."""
    if (rank := world_rank(mesh)) not in mesh.ranks:
        raise ValueError(f"rank {rank} is not in {mesh!r}; only a mesh's own ranks work on it")
    return rank

"""Bringing operands to the geometry that a computation needs.

An operand is a ShardedArray, a whole ndarray that every rank has, or a Python scalar.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..._ndarray.arguments import Array, Shape, as_array, as_axes
from .. import _comm
from .._array import ShardedArray, wrap
from .._boxes import slices
from .._geometry import Geometry, operand_of
from .._layout import Layout, MeshAxes
from .._redistribute import require_same_ranks

SMALL = 1024  # elements that a rank may always hold, however small its shard


def operand(value: Any) -> Any:
    if isinstance(value, ShardedArray):
        value._own  # noqa: B018 (it checks the rank, and waits for the values)
        return value
    # Python scalars stay as they are, because NumPy promotes them more weakly than arrays.
    return value if isinstance(value, int | float | complex | None) else as_array(value, "an operand")


def shape_of(value: Any) -> Shape:
    return getattr(value, "shape", ())


def axes_of(axis: Any, ndim: int) -> tuple[int, ...]:
    return tuple(range(ndim)) if axis is None else as_axes(axis, ndim)


def replaced(values: Sequence[Any], axis: int, value: Any) -> tuple[Any, ...]:
    return (*values[:axis], value, *values[axis + 1 :])


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """A key that applies `index` to one axis."""
    return (*[slice(None)] * axis, index, ...)


def whole_array(value: Any) -> Any:
    """A small argument that every rank needs in full, such as the edges of bins."""
    return value.full() if isinstance(value, ShardedArray) else value


def lead_among(operands: Iterable[Any]) -> Geometry:
    """The geometry that a result follows: that of the largest operand that is cut."""
    return _lead([each._own for each in operands if isinstance(each, ShardedArray)])


def _lead(geometries: list[Geometry]) -> Geometry:
    for other in geometries[1:]:
        require_same_ranks(geometries[0].layout.mesh, other.layout.mesh)
    return max(geometries, key=lambda x: (bool(x.layout.cutting), math.prod(x.shape), bool(x.layout.uneven)))


def sharded(value: Any, like: Geometry) -> ShardedArray:
    """`value` itself, or a whole array as a replicated one, without a copy."""
    if isinstance(value, ShardedArray):
        return value
    array = as_array(value, "an operand")
    return wrap(array, like.like(array.shape, [()] * array.ndim))


def all_sharded(*values: Any) -> list[ShardedArray]:
    lead = lead_among(values)
    return [sharded(value, lead) for value in values]


def shard(a: ShardedArray) -> tuple[Array, Geometry]:
    """The rank's finished values in the standard cut. They may be `a`'s own memory."""
    geometry = a._own.resolved()
    return a._shard_under(geometry), geometry


def empty(geometry: Geometry, dtype: Any) -> ShardedArray:
    return wrap(_comm.new_array(geometry.local_shape, np.dtype(dtype)), geometry)


def positions(like: Geometry, length: int, cut: MeshAxes) -> ShardedArray:
    """`np.arange(length)`, cut by these mesh axes."""
    geometry = like.like((length,), [cut])
    return wrap(geometry.coordinates()[0], geometry)


def broadcast_geometry(operands: Iterable[Any]) -> Geometry:
    """The geometry of an elementwise result."""
    return _broadcast(tuple(x._geometry if isinstance(x, ShardedArray) else shape_of(x) for x in operands))


@functools.lru_cache(maxsize=1024)
def _broadcast(forms: tuple[Geometry | Shape, ...]) -> Geometry:
    shape = np.broadcast_shapes(*(form.shape if isinstance(form, Geometry) else form for form in forms))
    return stretched(_lead([form for form in forms if isinstance(form, Geometry)]), shape)


def stretched(source: Geometry, shape: Shape) -> Geometry:
    """The geometry of `source` broadcast to `shape`. Axes that it lacks or stretches are not cut."""
    added = len(shape) - len(source.shape)
    triples = zip(source.layout.cuts, source.shape, shape[added:], strict=True)
    return source.like(shape, [()] * added + [cut if own == full else () for cut, own, full in triples])


def aligned(value: Any, result: Geometry) -> Any:
    """The rank's piece of an operand, which broadcasts against its shard of `result`."""
    if isinstance(value, ShardedArray):
        require_same_ranks(value._geometry.layout.mesh, result.layout.mesh)
        return value._shard_under(operand_of(result, value.shape))
    if not shape_of(value) or result.box is None:
        return value
    return value[slices(operand_of(result, value.shape).span)]


def map_elements(function: Callable[..., Any], *values: Any) -> ShardedArray:
    """The elementwise rule: `function` of operands that broadcast."""
    operands = [operand(value) for value in values]
    geometry = broadcast_geometry(operands)
    return wrap(as_array(function(*(aligned(x, geometry) for x in operands)), "the result"), geometry)


def allowance(geometry: Geometry) -> int:
    """How many elements a rank may hold when an array is cut another way for a while."""
    return max(geometry.largest * 3 // 2, SMALL)


def spread(layout: Layout, shape: Shape, mesh_axes: MeshAxes, axes: Sequence[int]) -> Layout:
    """Cut `axes` further by each of `mesh_axes`, wherever that makes the shards smallest."""
    for mesh_axis in mesh_axes if axes else ():
        choices = [layout.cut_further(axis, (mesh_axis,)) for axis in axes]
        layout = min(choices, key=lambda choice: choice.largest(shape))
    return layout


def uncut(geometry: Geometry, axes: Sequence[int]) -> Geometry:
    """The geometry with `axes` whole, and the other axes cut in their place."""
    layout = geometry.layout
    freed = layout.resolved().with_cuts(() if axis in axes else cut for axis, cut in enumerate(layout.cuts))
    others = [axis for axis in range(len(geometry.shape)) if axis not in axes]
    return geometry.like(geometry.shape, spread(freed, geometry.shape, layout.mesh_axes(axes), others).cuts)


def can_uncut(a: ShardedArray, axes: Sequence[int]) -> bool:
    """Whether the other axes are long enough to keep the shards small."""
    return uncut(a._own, axes).largest <= allowance(a._geometry)


def map_lanes(function: Callable[[Array], Array], a: ShardedArray, axis: int) -> ShardedArray:
    """`function` of shards in which `axis` is whole. It returns a new array, of any length on that axis."""
    whole = uncut(a._own, (axis,))
    local = as_array(function(a._shard_under(whole)), "the result")
    shape = replaced(a.shape, axis, local.shape[axis])
    target = whole.like(shape, a._geometry.layout.cuts)
    return wrap(wrap(local, whole.like(shape, whole.layout.cuts))._shard_under(target), target)

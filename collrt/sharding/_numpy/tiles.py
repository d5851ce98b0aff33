"""Elementwise work on shifted views, without assembling their shards.

A rank's piece of `a[1:]` is most of its own memory and an edge from a neighbour. Such an operand stays in
tiles, and the function runs once for each cell of the grid that all the operands' tiles make.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._api.operation import raise_shared
from ..._ndarray.arguments import Array, Shape
from .._array import ShardedArray
from .._exchange import Tile
from .._geometry import Geometry
from .._redistribute import make_plan, require_same_ranks
from .operands import aligned, operand, shape_of

WORTHWHILE = 1 << 13  # elements in a shard; below that, one copy costs less than several calls
_MOST_TILES = 9  # a block and its neighbours on a grid


def fetch(value: Any, result: Geometry, outputs: Sequence[Array], is_copied: bool = False) -> Any:
    """As `aligned`, but a list of tiles where that saves a copy. No tile overlaps `outputs`.

    A value that `is_copied` whole into the one output may arrive there at once.
    """
    if not isinstance(value, ShardedArray) or result.largest < WORTHWHILE:
        return aligned(value, result)
    source = value._geometry
    is_shifted = source is not result and bool(source.boxes or result.boxes)
    if not is_shifted or source.shape != result.shape or source.layout.partial:
        return aligned(value, result)
    require_same_ranks(source.layout.mesh, result.layout.mesh)
    is_direct = is_copied and value.dtype == outputs[0].dtype and outputs[0].flags.writeable
    into = outputs[0] if is_direct and not np.may_share_memory(value._local, outputs[0]) else None
    tiles = make_plan(source, result).exchange.tiles(value._local, into)
    if len(tiles) == 1:
        return tiles[0][1]
    if into is None and 0 < len(tiles) <= _MOST_TILES:
        return [(index, _apart(tile, outputs)) for index, tile in tiles]
    joined = np.empty(result.local_shape, value.dtype) if into is None else into
    for index, tile in tiles:
        joined[index] = tile
    return joined


def _apart(array: Any, outputs: Sequence[Array]) -> Any:
    """NumPy guards one call against overlap, but a later cell could read what an earlier one wrote."""
    overlaps = isinstance(array, np.ndarray) and any(np.may_share_memory(array, x) for x in outputs)
    return array.copy() if overlaps else array


def run(function: Callable[..., Any], outputs: Sequence[Array], inputs: Sequence[Any]) -> None:
    """Call `function(*outputs, *inputs)` on each cell."""
    shape = outputs[0].shape
    tiled = [each for each in inputs if isinstance(each, list)]
    if not tiled:
        function(*outputs, *inputs)
        return
    operands = [*outputs, *(_prepared(each, shape, outputs) for each in inputs)]
    starts = [{index[axis].start for tiles in tiled for index, _ in tiles} for axis in range(len(shape))]
    spans = [itertools.pairwise(sorted({*found, end})) for found, end in zip(starts, shape, strict=True)]
    for cell in itertools.product(*([slice(*span) for span in each] for each in spans)):
        function(*(_within(x, cell) if type(x) is list else x[cell] if shape_of(x) else x for x in operands))


def _prepared(value: Any, shape: Shape, outputs: Sequence[Array]) -> Any:
    if not isinstance(value, np.ndarray) or any(value is output for output in outputs):
        return value
    value = _apart(value, outputs)
    return value if value.shape in (shape, ()) else np.broadcast_to(value, shape)


def _within(tiles: list[Tile], cell: tuple[slice, ...]) -> Any:
    for index, tile in tiles:
        pairs = list(zip(cell, index, strict=False))
        if all(outer.start <= inner.start < outer.stop for inner, outer in pairs):
            return tile[tuple(slice(cut.start - own.start, cut.stop - own.start) for cut, own in pairs)]
    raise AssertionError("the tiles cover the shard")


def assignable(value: Any, dtype: np.dtype[Any], shape: Shape | None) -> Any:
    """An operand that fits `shape`. Python's values are converted here, so that all ranks raise alike."""
    if value is None or isinstance(value, (int, float, complex, str, bytes, list, tuple, np.generic)):
        value = np.array(value, dtype)
    value = operand(value)
    if shape is None:
        return value
    extra = value.ndim - len(shape)
    if extra > 0 and set(value.shape[:extra]) == {1}:
        value = value[(*[0] * extra, ...)]
    pairs = zip(value.shape[::-1], shape[::-1], strict=False)
    if value.ndim > len(shape) or any(n not in (1, m) for n, m in pairs):
        raise_shared(ValueError(f"could not broadcast a value of shape {value.shape} into shape {shape}"))
    return value


def assign(target: ShardedArray, value: Any, where: Any = True) -> None:
    """`target[...] = value`, for the elements that `where` selects."""
    where = where if where is True else assignable(where, np.dtype(bool), target.shape)
    value = assignable(value, target.dtype, target.shape)
    with target._writing():
        geometry, outputs = target._own, [target._local]
        values, mask = fetch(value, geometry, outputs, where is True), fetch(where, geometry, outputs)
        inputs = [values, _apart(mask, outputs)]
        if geometry.box is not None:
            run(lambda out, cell, mask: np.copyto(out, cell, "unsafe", mask), outputs, inputs)

"""The ranks' side of handles: the arrays that they keep for the caller, and the calls on them."""

import contextvars
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .._api.init import get_rank, get_world_size
from .._ndarray.arguments import leaves
from ..sharding import Mesh, Partial, Replicate, Shard, ShardedArray, Sharding
from . import definitions, reports

Key = tuple[int, int]  # the number of the call that returned the array, and its place in the result

held: dict[Key, ShardedArray] = {}
caller: contextvars.ContextVar[Any] = contextvars.ContextVar("collrt_pool")  # set while it makes a call


def find(key: Key) -> ShardedArray:
    return held[key]


def _arrive(*description: Any) -> Any:
    return caller.get().arrive(*description)


def drop(keys: Iterable[Key]) -> None:
    for key in keys:
        array = weakref.ref(held.pop(key))() if key in held else None  # None unless something else holds it
        if array is not None and not any(each is array for each in held.values()):
            definitions.forget(array)


class ResultPickler(reports.ReportPickler):
    """Keeps the sharded arrays of a result, which arrive as handles."""

    def __init__(self, call: int) -> None:
        super().__init__()
        self._call, self._count = call, 0

    def reducer_override(self, obj: Any) -> Any:
        if not issubclass(type(obj), ShardedArray):
            return super().reducer_override(obj)
        self._count += 1
        held[key := (self._call, self._count)] = obj
        mesh, placements = obj.sharding.mesh, obj.sharding.placements
        cut = f"{', '.join(map(repr, placements))} over {' x '.join(map(str, mesh.shape))} ranks"
        return _arrive, (key, obj.shape, obj.dtype, cut, mesh.ranks)


def _along(axis: int | None) -> Sharding:
    return Sharding(Mesh(get_world_size(), "ranks"), [Replicate() if axis is None else Shard(axis)])


def distribute(array: Any, axis: int | None) -> ShardedArray:
    if isinstance(array, ShardedArray):
        return array.redistribute(_along(axis))
    return ShardedArray.distribute(array, _along(axis), src=None)


def load(path: str, axis: int | None) -> ShardedArray:
    return ShardedArray.load(path, _along(axis))


def piece_of(array: ShardedArray) -> tuple[tuple[slice, ...], Any] | None:
    """This rank's shard and its place in the whole, unless an earlier rank has the same."""
    sharding = array.sharding
    if get_rank() not in sharding.ranks:
        return None
    finished = tuple(Replicate() if isinstance(each, Partial) else each for each in sharding.placements)
    if finished != sharding.placements:
        array = array.redistribute(Sharding(sharding.mesh, finished))
    shard, places = array.local, zip(sharding.placements, sharding.mesh.coordinates(get_rank()), strict=True)
    if any(position for placement, position in places if not isinstance(placement, Shard)):
        return None
    return array.sharding.addressable_indices_map(array.shape)[get_rank()], shard


def apply(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """On rank 0, the result, and by their position the arguments that it has written to or returns."""
    result = function(*args, **kwargs)
    operands, outputs = leaves([args, *kwargs.values()]), leaves(result)
    if isinstance(result, ShardedArray) and not result.ndim and not any(each is result for each in operands):
        outputs = [result := result[()]]
    if get_rank():
        return [each for each in outputs if isinstance(each, ShardedArray)]
    if result is None and isinstance(args[0], np.ndarray):  # as np.copyto and ufunc.at do
        outputs = [args[0]]
    arrays = {id(each) for each in outputs if isinstance(each, np.ndarray | ShardedArray)}
    return result, {position: each for position, each in enumerate(operands) if id(each) in arrays}

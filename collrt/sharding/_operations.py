"""The one entry point of everything that sharded arrays do together.

Each call runs as one operation of the core, under the user's name for it and a signature of its arguments.
Ranks that disagree get a MismatchError, and a rank that fails midway ends the call on all of them.
"""

import contextlib
import functools
import itertools
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .. import _native
from .._api.group import ProcessGroup
from .._api.init import get_rank
from .._api.operation import signature_of
from .._api.user_reductions import essence_of
from ._comm import group_of
from ._dispatch import HINT, Unsupported
from ._geometry import Geometry
from ._mesh import Mesh, ranks_along
from ._methods import NumPyMethods
from ._sharding import sharding_of

T = TypeVar("T")
_NUMBERS = {bool, int, float}
_LONGEST_KEPT = 16  # entries of a list that the cache of operations holds as they are


class _Sharded(NamedTuple):
    dtype: str
    geometry: Geometry


def operation(name: str, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Run `function(*args, **kwargs)`, on whose arguments the ranks must agree."""
    result: T = operation_for(name, args, kwargs)(guarded, function, args, kwargs, name)
    return result


def on_mesh(name: str, mesh: Mesh, function: Callable[..., T], *args: Any) -> T:
    """Run a function that compares the ranks' arguments by itself."""
    result: T = _mesh_operation(name, mesh)(guarded, function, args)
    return result


def operation_for(name: str, args: Any, kwargs: dict[str, Any]) -> _native.Operation:
    named = sorted((f"{key}=", _key(value)) for key, value in kwargs.items()) if kwargs else ()
    return _operation(name, (*map(_key, args), *named))


def guarded(function: Callable[..., T], args: Any = (), kwargs: Any = None, name: str = "") -> T:
    try:
        return function(*args, **(kwargs or {}))
    except (TypeError, IndexError) as error:
        # These come from shapes, dtypes and bounds, which all ranks know, so the ranks stay in step.
        _native.failure_is_shared()
        if name and error.__traceback__ and error.__traceback__.tb_next is None:  # the arguments did not bind
            raise Unsupported(f"{name} of a ShardedArray {str(error).partition('() ')[2]}; {HINT}") from None
        raise


def _key(value: Any) -> Any:
    """What the ranks must agree on in an argument. Equal keys have one repr, in every process."""
    kind = type(value)
    if value is None or kind in (int, str, Geometry):
        return value
    if isinstance(value, NumPyMethods):
        return _Sharded(value._local.dtype.str, value._geometry)
    if kind is slice:
        return "slice", _key(value.start), _key(value.stop), _key(value.step)
    if kind in (tuple, list):
        if len(value) <= _LONGEST_KEPT:
            return tuple(map(_key, value))
        keys = tuple(value if set(map(type, value)) <= _NUMBERS else map(_key, value))
        lead = itertools.islice(_geometries(keys[:_LONGEST_KEPT]), 1)
        return len(keys), zlib.crc32(repr(keys).encode()), *lead
    if isinstance(value, (int, np.integer, np.bool_)) and kind is not np.timedelta64:
        return int(value)
    if isinstance(value, np.ndarray):
        is_index = value.dtype.kind in "biu"
        return value.dtype.str, value.shape, zlib.crc32(np.ascontiguousarray(value).data) if is_index else 0
    if isinstance(value, (float, complex, np.generic, np.dtype, range)):
        return str(value)
    if code := getattr(getattr(value, "func", value), "__code__", None):  # its data may differ by rank
        return f"{code.co_name}#{signature_of(essence_of(code)):x}"
    return str(getattr(value, "__name__", kind.__name__))


def _geometries(key: Any) -> Iterator[Geometry]:
    if isinstance(key, Geometry):
        yield key
    elif isinstance(key, tuple):
        for each in key:
            yield from _geometries(each)


def _text(key: Any) -> str:
    """An argument as errors and traces show it."""
    if isinstance(key, _Sharded):
        return f"{np.dtype(key.dtype)}{_text(key.geometry)}"
    if isinstance(key, tuple) and len(key) == 2 and isinstance(key[0], str) and key[0].endswith("="):
        return key[0] + _text(key[1])
    if isinstance(key, Geometry):
        mesh = key.layout.mesh
        ranks = "" if mesh.ranks == tuple(range(len(mesh.ranks))) else f" on ranks {mesh.ranks}"
        return f"{key.shape} {list(sharding_of(key.layout).placements)}{ranks}"
    return f"({', '.join(map(_text, key))})" if isinstance(key, tuple) else str(key)


@functools.lru_cache(maxsize=2048)
def _operation(name: str, key: tuple[Any, ...]) -> _native.Operation:
    meshes = {geometry.layout.mesh for geometry in _geometries(key)}
    text = f"{name}{_text(key)}".encode("ascii", "replace").decode().replace("\0", " ")
    return _native.Operation(text, signature_of(key), functools.partial(_groups_of, meshes))


@functools.lru_cache(maxsize=256)
def _mesh_operation(name: str, mesh: Mesh) -> _native.Operation:
    return _native.Operation(name, 0, functools.partial(_groups_of, {mesh}))


def _groups_of(meshes: set[Mesh]) -> list[ProcessGroup]:
    """Every group in which a peer might be waiting for this rank, which has failed."""
    rank = get_rank()
    found = {tuple(sorted({member for mesh in meshes for member in mesh.ranks})): None}
    for mesh in meshes:
        axes = [axis for axis, size in enumerate(mesh.shape) if size > 1 and rank in mesh.ranks]
        for count in range(1, len(axes) + 1):
            for some in itertools.permutations(axes, count):
                members = ranks_along(mesh, rank, some)
                found.update(dict.fromkeys([tuple(sorted(members)), members]))
    groups = []
    for members in found:
        with contextlib.suppress(Exception):  # memory may be what is lacking
            groups.append(group_of(members))
    return groups


def shortcuts() -> dict[Any, Any]:
    """Calls that are planned down to their group. They are kept on the world, and go with it."""
    table: dict[Any, Any] = vars(_native.get_world()).setdefault("_shortcuts", {})
    if len(table) > 512:
        table.clear()
    return table

"""The sharded array: one rank's shard, and the geometry that places it in the whole."""

from __future__ import annotations

import math
import os
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._api.init import get_rank
from .._native import all_reduce, extreme, get_world
from . import _comm, _creation, _storage
from ._arguments import Array, Shape, as_array
from ._comm import group_of
from ._dispatch import IMPLEMENTATIONS, options_by_position, unsupported
from ._geometry import Geometry, standard
from ._layout import replicated
from ._mesh import member_rank, peers
from ._methods import NumPyMethods
from ._operations import guarded, on_mesh, operation, operation_for, shortcuts
from ._placements import is_half, is_reducible
from ._redistribute import make_plan, move
from ._sharding import Sharding, checked_sharding, layout_of, sharding_of

# Makes a view's shard and geometry from those of its base, without communication.
Derive = Callable[[Array, Geometry], tuple[Array, Geometry]]

_new = object.__new__


def _reduction(function: Any, ufunc: np.ufunc, op: str) -> Callable[..., Any]:
    """A method that remembers how to reduce a whole array: with one call of NumPy and one of the core."""
    reduce: Any = ufunc.reduce

    def method(self: ShardedArray, *args: Any, **options: Any) -> Any:
        if args or options:
            return self._call(function, (self, *args), options)
        local, geometry = self._local, self._geometry
        try:
            run, group, first = get_world()._shortcuts[geometry, local.dtype, op]  # type: ignore[union-attr]
        except (AttributeError, KeyError):
            run = None
        if run is not None:
            own = None if op == "sum" else extreme(local, op == "max")
            if own is None:
                own = reduce(local, None, None, None, True)
            run(all_reduce, own, op, group)
            return own[first]
        result = self._call(function, (self,), {})
        is_usual = geometry.is_plain and local.size and local.ndim and len(geometry.peers()) > 1
        if is_usual and is_reducible(local.dtype, op) and not is_half(local.dtype):
            run = operation_for(function.__name__, (self,), {})
            shortcuts()[geometry, local.dtype, op] = run, group_of(geometry.peers()), (0,) * local.ndim
        return result

    method.__name__ = method.__qualname__ = op
    method.__doc__ = f"`np.{op}`: a ShardedArray along `axis`, and without one a NumPy scalar on every rank."
    return method


class ShardedArray(NumPyMethods):
    """An array whose pieces lie on the ranks of a mesh. Make one with `distribute`, `from_local` or `load`.

    All ranks of the mesh make the same calls in the same order. Operators, indexing and NumPy's functions
    work on the global shape, and take a plain array as a whole one that every rank has.
    """

    _local: Array
    _geometry: Geometry
    _sharding: Sharding | None = None  # the user's spelling, such as Shard(-1)
    # Finishing a Partial array in place gives it new memory, so its views must be made again.
    _base: tuple[ShardedArray, Derive] | None = None
    _views: weakref.WeakValueDictionary[int, ShardedArray] | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError("make a ShardedArray with ShardedArray.distribute, .from_local or .load")

    @classmethod
    def distribute(cls, x: ArrayLike | None, sharding: Sharding, src: int | None = 0) -> ShardedArray:
        """Send each rank its shard of the array on world rank `src`; `x` may be None on the others.

        With `src=None` every rank has the same `x` and copies its shard from that, without communication.
        """
        return cls._create("distribute", sharding, lambda: _creation.distribute(x, sharding, src))

    @classmethod
    def from_local(cls, local: ArrayLike, sharding: Sharding, shape: Any = None) -> ShardedArray:
        """Join the ranks' shards, discovering the global shape or checking it against `shape`.

        The shards may have any lengths along the axes that are cut. If those are the standard ones,
        `local` is used without a copy; otherwise data moves to restore the standard cut.
        """
        return cls._create(
            "from_local", sharding, lambda: _creation.from_local(lambda: local, sharding, shape)
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str], sharding: Sharding) -> ShardedArray:
        """Read a .npy file, each rank a part of it. An error on any rank is raised on all."""
        return cls._create("load", sharding, lambda: _storage.load(path, sharding))

    @classmethod
    def _create(
        cls, name: str, sharding: Sharding, make: Callable[[], tuple[Array, Geometry]]
    ) -> ShardedArray:
        self = object.__new__(cls)
        self._local, self._geometry = on_mesh(f"ShardedArray.{name}", checked_sharding(sharding).mesh, make)
        self._sharding = sharding
        return self

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one .npy file at exactly `path`, each rank a part of it.

        An old file is replaced atomically. An error on any rank is raised on all, and leaves the old file.
        """
        geometry = self._own
        on_mesh("ShardedArray.save", geometry.layout.mesh, lambda: _storage.save(self._local, geometry, path))

    @property
    def local(self) -> Array:
        """This rank's shard, which may be zero-sized. Writing to it changes the array.

        A view that shifts an axis that is cut, such as `a[1:]`, has to fetch its shard: all ranks must
        ask together, and they get a read-only copy.
        """
        if self._geometry.boxes is None:
            return self._local
        shard = self._copy_under("ShardedArray.local", self._own.standard())
        shard.flags.writeable = False
        return shard

    @local.setter
    def local(self, values: ArrayLike) -> None:
        if values is not self._local:  # it is after `a.local += 1`
            shard, values = self.local, as_array(values, "the local shard")
            if values.shape != shard.shape:
                raise ValueError(f"the shard has shape {shard.shape}, not {values.shape}; use from_local")
            np.copyto(shard, values)

    @property
    def shape(self) -> Shape:
        """The global shape."""
        return self._geometry.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._geometry.shape)

    @property
    def size(self) -> int:
        """The number of elements in the whole array."""
        return math.prod(self._geometry.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        return self._local.dtype

    @property
    def itemsize(self) -> int:
        """The size of an element in bytes."""
        return self._local.itemsize

    @property
    def nbytes(self) -> int:
        """The size of the whole array in bytes."""
        return self.size * self.itemsize

    @property
    def sharding(self) -> Sharding:
        """How the array lies on its mesh."""
        return self._sharding or sharding_of(self._geometry.layout)

    def redistribute(self, sharding: Sharding) -> ShardedArray:
        """A new array with the same values under any sharding. The ranks of both meshes call this."""
        try:
            run, native_move, group, target, _ = get_world()._shortcuts[self._geometry, id(sharding)]  # type: ignore[union-attr]
        except (AttributeError, KeyError):
            run = None
        if run is None:
            return self._redistribute(sharding)
        result = _new(ShardedArray)
        result._local, result._geometry, result._sharding = (
            run(native_move, self._local, group),
            target,
            sharding,
        )
        return result

    def _redistribute(self, sharding: Sharding) -> ShardedArray:
        source = self._geometry
        target = _creation.geometry_of(source.shape, checked_sharding(sharding))
        self._require_own_rank()
        if not source.is_member and not target.is_member:
            return wrap(self._local, target, sharding)
        # The dtype is in the signature of every step.
        run = operation_for("ShardedArray.redistribute", (source, target), {})
        local = run(guarded, move, (self._local, source, target, True))
        if source.is_plain and target.is_plain and (exchange := make_plan(source, target).exchange).members:
            # Holding the sharding keeps its id from being reused.
            shortcuts()[source, id(sharding)] = (
                run,
                exchange.move,
                group_of(exchange.members),
                target,
                sharding,
            )
        return wrap(local, target, sharding)

    def full(self) -> Array:
        """The whole array, as a new ndarray on every rank."""
        source = self._own
        target = standard(source.shape, replicated(source.layout.mesh, self.ndim), source.rank)
        return self._copy_under("ShardedArray.full", target)

    def map_shards(self, fn: Callable[[Array], ArrayLike]) -> ShardedArray:
        """Join the results of `fn` on each shard, as `from_local` does. An error on one rank raises on all.

        `fn` sees finished values, also of a Partial array, and cannot write to them.
        """

        def run(self: ShardedArray) -> ShardedArray:
            geometry = self._own.resolved()
            shard = self._shard_under(geometry).view()
            shard.flags.writeable = False
            local, geometry = _creation.from_local(lambda: fn(shard), sharding_of(geometry.layout), None)
            return wrap(local if local.flags.writeable else local.copy(), geometry)

        return operation("ShardedArray.map_shards", run, self)

    def astype(
        self, dtype: DTypeLike, order: Any = "K", casting: Any = "unsafe", *, copy: bool = True
    ) -> ShardedArray:
        """A copy with another dtype. Its shards are in C order, whatever `order` says."""
        result: ShardedArray = self._call("astype", (self, dtype), {"casting": casting, "copy": copy})
        return result

    def view(self, dtype: DTypeLike | None = None) -> ShardedArray:
        """The same memory as another dtype of the same size."""
        result: ShardedArray = self._call("view", (self, self.dtype if dtype is None else dtype), {})
        return result

    sum = _reduction(np.sum, np.add, "sum")
    min = _reduction(np.min, np.minimum, "min")
    max = _reduction(np.max, np.maximum, "max")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return IMPLEMENTATIONS[np.ufunc](ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return self._call(function, args, kwargs)

    def _call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run a NumPy function's sharded form. `out` is handled here, for all of them."""
        name = getattr(function, "__name__", function)
        implementation = IMPLEMENTATIONS.get(function) or unsupported(name)
        start, names = options_by_position(function)
        if len(args) > start:
            args, kwargs = args[:start], dict(zip(names, args[start:], strict=False), **kwargs)
        if "out" not in kwargs:
            return operation(name, implementation, *args, **kwargs)
        options = dict(kwargs)
        if (out := options.pop("out")) is None:
            return self._call(function, args, options)
        if not isinstance(out, ShardedArray):
            unsupported(f"{name} with out of type {type(out).__name__}", "pass a ShardedArray as out")
        result = self._call(function, args, options)
        if np.shape(result) != out.shape:
            raise ValueError(f"the output has shape {out.shape}, but the result has shape {np.shape(result)}")
        np.copyto(out, result)  # type: ignore[arg-type]
        return out

    def _require_own_rank(self) -> None:
        """A pickle can carry a shard to the wrong rank."""
        if (rank := get_rank()) != self._geometry.rank:
            raise ValueError(
                f"this ShardedArray holds the shard of rank {self._geometry.rank}, not of rank {rank}"
            )

    @property
    def _own(self) -> Geometry:
        """The geometry, for work that involves other ranks."""
        self._require_member()
        return self._geometry

    def _require_member(self) -> None:
        self._require_own_rank()
        if not self._geometry.is_member:
            member_rank(self._geometry.layout.mesh)

    def _shard_under(self, target: Geometry, copy: bool = False) -> Array:
        return move(self._local, self._geometry, target, copy)

    def _copy_under(self, name: str, target: Geometry) -> Array:
        return operation(name, lambda self: self._shard_under(target, copy=True), self)  # type: ignore[no-any-return]

    def _view(self, derive: Derive) -> ShardedArray:
        view = wrap(*derive(self._local, self._own))
        if self._geometry.layout.partial:
            view._base = self, derive
            if self._views is None:
                self._views = weakref.WeakValueDictionary()
            self._views[id(view)] = view
        return view

    def _finish_in_place(self) -> None:
        """Before a write: do a pending reduction, for this array and all that share its memory."""
        if self._base:
            self._base[0]._finish_in_place()
        elif (layout := self._geometry.layout).partial:
            local = self._local.copy(order="K")
            _comm.all_reduce(local, layout.op, peers(layout.mesh, self._own.rank, layout.partial))
            self._rebind(local, self._geometry.mapped(self.shape, layout.resolved(), lambda box: box))

    def _rebind(self, local: Array, geometry: Geometry) -> None:
        views = list(self._views.values()) if self._views else []
        self._local, self._geometry = local, geometry
        self._sharding = self._base = self._views = None
        for view in views:
            assert view._base is not None
            view._rebind(*view._base[1](local, geometry))

    def __copy__(self) -> ShardedArray:
        return wrap(self._local.copy(), self._geometry, self._sharding)

    def __getstate__(self) -> tuple[Any, ...]:
        # Only public types, so that later releases can load it.
        geometry = self._geometry
        state = self._local, self.shape, self.sharding, geometry.rank
        return state if geometry.boxes is None else (*state, geometry.boxes, geometry.spread)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._local, shape, sharding, rank, *boxes = state
        self._sharding = sharding
        self._geometry = (Geometry if boxes else standard)(
            shape, layout_of(sharding, len(shape)), rank, *boxes
        )

    def __repr__(self) -> str:
        return (
            f"ShardedArray(shape={self.shape}, dtype={self.dtype}, "
            f"local_shape={self._geometry.standard().local_shape}, sharding={self.sharding!r})"
        )


def wrap(local: Array, geometry: Geometry, sharding: Sharding | None = None) -> ShardedArray:
    array = _new(ShardedArray)
    array._local, array._geometry, array._sharding = local, geometry, sharding
    return array

"""The sharded array: one rank's shard, and the geometry that places it in the whole."""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._api.init import get_rank
from .._api.operation import raise_shared
from .._native import all_reduce, await_writers, extreme, get_world
from .._ndarray.arguments import Array, Shape, as_array, is_half
from . import _comm, _creation, _storage
from ._comm import group_of
from ._dispatch import FUNCTIONS, HINT
from ._geometry import Geometry, is_cut, standard
from ._layout import replicated
from ._memory import OUTDATED, Memory
from ._mesh import member_rank, peers
from ._methods import NumPyMethods
from ._operations import guarded, on_mesh, operation, operation_for, shortcuts
from ._placements import is_reducible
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
            await_writers(local)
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

    _sharding: Sharding | None = None  # the user's spelling, such as Shard(-1)
    # Finishing a Partial array in place gives it new memory, so its views must be made again.
    _base: tuple[ShardedArray, Derive] | None = None
    _views: weakref.WeakValueDictionary[int, ShardedArray] | None = None
    _memory: Memory | None = None  # from its first view on
    _strides: Shape | None = None  # in elements, that NumPy's view would have; None for C order

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError("make a ShardedArray with ShardedArray.distribute, .from_local or .load")

    @classmethod
    def distribute(cls, x: ArrayLike | None, sharding: Sharding, src: int | None = 0) -> ShardedArray:
        """Send each rank its shard of the array on world rank `src`; `x` may be None on the others.

        With `src=None` every rank has the same `x` and copies its shard from that, without communication.
        """
        return cls._create("distribute", sharding, _creation.distribute, x, sharding, src)

    @classmethod
    def from_local(cls, local: ArrayLike, sharding: Sharding, shape: Any = None) -> ShardedArray:
        """Join the ranks' shards, discovering the global shape or checking it against `shape`.

        The shards may have any lengths along the axes that are cut. If those are the standard ones,
        `local` is used without a copy; otherwise data moves to restore the standard cut.
        """
        return cls._create("from_local", sharding, _creation.from_local, lambda: local, sharding, shape)

    @classmethod
    def load(cls, path: str | os.PathLike[str], sharding: Sharding) -> ShardedArray:
        """Read a .npy file, each rank a part of it. An error on any rank is raised on all."""
        return cls._create("load", sharding, _storage.load, path, sharding)

    @staticmethod
    def _create(name: str, sharding: Sharding, make: Callable[..., Any], *args: Any) -> ShardedArray:
        local, geometry = on_mesh(f"ShardedArray.{name}", checked_sharding(sharding).mesh, make, *args)
        return wrap(local, geometry, sharding)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one .npy file at exactly `path`, each rank a part of it.

        An old file is replaced atomically. An error on any rank is raised on all, and leaves the old file.
        """
        geometry = self._own
        on_mesh("ShardedArray.save", geometry.layout.mesh, _storage.save, self._local, geometry, path)

    @property
    def local(self) -> Array:
        """This rank's shard, which may be zero-sized. Writing to it changes the array.

        A view that shifts an axis that is cut, such as `a[1:]`, has to fetch its shard: all ranks must
        ask together, and they get a read-only copy.
        """
        if self._geometry.boxes is not None:
            return read_only(self._copy_under("ShardedArray.local", self._own.standard()))
        return read_only(self._local) if self._memory and self._memory.is_doubled else self._local

    @local.setter
    def local(self, values: ArrayLike) -> None:
        if values is not self._local:  # it is after `a.local += 1`
            shard, values = self.local, as_array(values, "the local shard")
            if values.shape != shard.shape:
                raise ValueError(f"the shard has shape {shard.shape}, not {values.shape}; use from_local")
            np.copyto(shard, values)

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
        return wrap(run(native_move, self._local, group), target, sharding)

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
            group = group_of(exchange.members)
            shortcuts()[source, id(sharding)] = run, exchange.move, group, target, sharding
        return wrap(local, target, sharding)

    def full(self) -> Array:
        """The whole array, as a new ndarray on every rank."""
        source = self._own
        target = standard(source.shape, replicated(source.layout.mesh, self.ndim), source.rank)
        return self._copy_under("ShardedArray.full", target)

    def map_shards(self, fn: Callable[..., Any], *others: Any) -> Any:
        """Join the results of `fn` on each shard, as `from_local` does. An error on one rank raises on all.

        `fn` also gets the matching shards of `others`, and may return a tuple of arrays. It sees finished
        values, also of a Partial array, and cannot write to them.
        """
        return operation("ShardedArray.map_shards", FUNCTIONS["map_shards"], self, fn, *others)

    def partition_by(self, keys: Any, *, return_keys: bool = False) -> Any:
        """The rows in the stable order of their `keys`, cut so that the rows of a key are on one rank.

        With `return_keys`, a pair of those rows and their keys.
        """
        return operation("ShardedArray.partition_by", FUNCTIONS["partition_by"], self, keys, return_keys)

    def astype(
        self, dtype: DTypeLike, order: Any = "K", casting: Any = "unsafe", *, copy: bool = True
    ) -> Any:
        """A copy with another dtype. Its shards are in C order, whatever `order` says."""
        return self._call("astype", (self, dtype), {"casting": casting, "copy": copy})

    def view(self, dtype: DTypeLike | None = None) -> Any:
        """The same memory as another dtype of the same size."""
        return self._call("view", (self, self.dtype if dtype is None else dtype), {})

    sum = _reduction(np.sum, np.add, "sum")
    min = _reduction(np.min, np.minimum, "min")
    max = _reduction(np.max, np.maximum, "max")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return FUNCTIONS["ufunc"](ufunc, method, inputs, options)

    def _call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return FUNCTIONS["call"](function, args, kwargs)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """Replicas convert. So do the keys of `table[keys]` and `table.take(keys)`, which NumPy needs so."""
        is_index, self._is_index = self._is_index or (self.dtype.kind in "iu" and dtype == np.intp), False
        if not is_index and is_cut(self._own, range(self.ndim)):
            raise TypeError(f"a ShardedArray that is cut does not turn into an ndarray by itself; {HINT}")
        if self._geometry.is_plain and not is_cut(self._own, range(self.ndim)):
            return self.local.astype(dtype or self.dtype, copy=bool(copy))
        whole = self.full().astype(dtype or self.dtype, copy=False)
        return whole if copy else read_only(whole)

    def _require_own_rank(self) -> None:
        """A pickle can carry a shard to the wrong rank."""
        if (rank := get_rank()) != self._geometry.rank:
            raise ValueError(
                f"this ShardedArray holds the shard of rank {self._geometry.rank}, not of rank {rank}"
            )

    @property
    def _own(self) -> Geometry:
        """The geometry, for work on the values. Pending collectives that write the shard end first."""
        await_writers(self._local)
        self._require_own_rank()
        if not self._geometry.is_member:
            member_rank(self._geometry.layout.mesh)
        return self._geometry

    def _shard_under(self, target: Geometry, copy: bool = False) -> Array:
        return move(self._local, self._geometry, target, copy)

    def _copy_under(self, name: str, target: Geometry) -> Array:
        return operation(name, lambda self: self._shard_under(target, copy=True), self)  # type: ignore[no-any-return]

    def _alias(self, other: ShardedArray, is_copy: bool = False) -> ShardedArray:
        """Note that in NumPy the new array `other` would be a view of this one."""
        self._memory = self._memory or Memory()
        other._memory = Memory(self._memory) if is_copy else self._memory
        if other._memory.originals is not None:
            other._memory.copies[id(other)] = other
        return other

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        if self._memory:
            self._memory.require_writable()
        self._finish_in_place()
        yield
        for outdated in self._memory.other_copies() if self._memory else ():
            outdated.__class__ = _Outdated

    def _view(self, derive: Derive, strides: Shape | None) -> ShardedArray:
        view = self._alias(wrap(*derive(self._local, self._own)))
        view._strides = strides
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
        if geometry.layout.uneven:
            return *state, geometry.boxes, geometry.spread, geometry.layout.uneven
        return state if geometry.boxes is None else (*state, geometry.boxes, geometry.spread)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        local, shape, sharding, rank, boxes, spread, uneven = state + (None, (), ())[len(state) - 4 :]
        layout = layout_of(sharding, len(shape))._replace(uneven=uneven)
        geometry = Geometry(shape, layout, rank, boxes, spread) if boxes else standard(shape, layout, rank)
        self._local, self._geometry, self._sharding = as_array(local, "the shard"), geometry, sharding

    def __repr__(self) -> str:
        return (
            f"ShardedArray(shape={self.shape}, dtype={self.dtype}, "
            f"local_shape={self._geometry.standard().local_shape}, sharding={self.sharding!r})"
        )


class _Outdated(ShardedArray):
    @property
    def _local(self) -> Array:  # type: ignore[override]
        raise_shared(ValueError(OUTDATED))


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def wrap(local: Array, geometry: Geometry, sharding: Sharding | None = None) -> ShardedArray:
    array = _new(ShardedArray)
    array._local, array._geometry, array._sharding = local, geometry, sharding
    return array

"""The sharded array: NumPy's interface over one rank's part."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike

from .._api.init import get_rank
from . import _creation, _storage
from ._arguments import Array, Shape, as_array, as_axes
from ._elementwise import apply_ufunc
from ._layout import Part, replicated
from ._matmul import matmul
from ._redistribute import redistribute, resolve
from ._reductions import reduce
from ._sharding import Sharding, checked_sharding, layout_of, sharding_of

Axis = int | Sequence[int] | None
_HINT = "use .full() to gather the whole array, or .local for this rank's shard"


class ShardedArray(NDArrayOperatorsMixin):
    """An array whose pieces lie on the ranks of a mesh. Make one with `distribute`, `from_local` or `load`.

    All ranks of the mesh make the same calls in the same order. Operators and ufuncs follow NumPy on the
    global shape, and take a plain array as a whole one that every rank has.
    """

    _part: Part
    _sharding: Sharding

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError("make a ShardedArray with ShardedArray.distribute, .from_local or .load")

    @classmethod
    def _of(cls, part: Part, sharding: Sharding | None = None) -> ShardedArray:
        self = object.__new__(cls)
        self._part = part
        self._sharding = sharding_of(part.layout) if sharding is None else sharding
        return self

    @property
    def _own(self) -> Part:
        """The part, for work that involves other ranks. A pickle can carry it to the wrong one."""
        if (rank := get_rank()) != self._part.rank:
            raise ValueError(
                f"this ShardedArray holds the shard of rank {self._part.rank}, not of rank {rank}"
            )
        return self._part

    @classmethod
    def distribute(cls, x: ArrayLike | None, sharding: Sharding, src: int | None = 0) -> ShardedArray:
        """Send each rank its shard of the array on world rank `src`; `x` may be None on the others.

        With `src=None` every rank has the same `x` and copies its shard from that, without communication.
        """
        return cls._of(_creation.distribute(x, checked_sharding(sharding), src), sharding)

    @classmethod
    def from_local(cls, local: ArrayLike, sharding: Sharding) -> ShardedArray:
        """Join the ranks' shards, discovering the global shape.

        The shards may have any lengths along the axes that are cut. If those are the standard ones,
        `local` is used without a copy; otherwise data moves to restore the standard cut.
        """
        return cls._of(_creation.from_local(local, checked_sharding(sharding)), sharding)

    @classmethod
    def load(cls, path: str | os.PathLike[str], sharding: Sharding) -> ShardedArray:
        """Read a .npy file, each rank a part of it. An error on any rank is raised on all."""
        return cls._of(_storage.load(path, checked_sharding(sharding)), sharding)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one .npy file at exactly `path`, each rank a part of it.

        An old file is replaced atomically. An error on any rank is raised on all, and leaves the old file.
        """
        _storage.save(self._own, path)

    @property
    def local(self) -> Array:
        """This rank's shard, which may be zero-sized. Writing to it changes the array."""
        return self._part.local

    @property
    def shape(self) -> Shape:
        """The global shape."""
        return self._part.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements in the whole array."""
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        return self.local.dtype

    @property
    def sharding(self) -> Sharding:
        """How the array lies on its mesh."""
        return self._sharding

    def redistribute(self, sharding: Sharding) -> ShardedArray:
        """A new array with the same values under any sharding over the same ranks."""
        target = layout_of(checked_sharding(sharding), self.ndim)
        return self._of(redistribute(self._own, target, copy=True), sharding)

    def full(self) -> Array:
        """The whole array, as a new ndarray on every rank."""
        return redistribute(self._own, replicated(self._sharding.mesh, self.ndim), copy=True).local

    def astype(self, dtype: DTypeLike) -> ShardedArray:
        """A copy with another dtype."""
        if np.dtype(dtype).subdtype:
            raise TypeError(f"dtype {dtype!r} is an array itself, and would add axes to each shard")
        if np.dtype(dtype).itemsize == 0 or np.dtype(dtype).name in ("datetime64", "timedelta64"):
            raise TypeError(f"dtype {dtype!r} needs a size or unit, or each rank would choose its own")
        part = resolve(self._own)
        return self._of(part._replace(local=as_array(part.local.astype(dtype), "the result")))

    def transpose(self, *axes: Any) -> ShardedArray:
        """A view with the axes permuted, by default reversed. The sharding follows, so nothing moves."""
        given = axes[0] if len(axes) == 1 else axes or None
        order = tuple(range(self.ndim))[::-1] if given is None else as_axes(given, self.ndim)
        if len(order) != self.ndim:
            raise ValueError(f"{given!r} does not order all the axes of shape {self.shape}")
        return self._of(self._part.transposed(order))

    @property
    def T(self) -> ShardedArray:
        """A view with the axes reversed."""
        return self.transpose()

    def sum(self, axis: Axis = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Any:
        """The sum: a ShardedArray along `axis`, and without one a NumPy scalar on every rank."""
        return self._reduce("sum", axis, dtype, keepdims)

    def mean(self, axis: Axis = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Any:
        """The mean, returned as by `sum`. Every element weighs the same, however uneven the shards."""
        return self._reduce("mean", axis, dtype, keepdims)

    def min(self, axis: Axis = None, *, keepdims: bool = False) -> Any:
        """The minimum, returned as by `sum`."""
        return self._reduce("min", axis, None, keepdims)

    def max(self, axis: Axis = None, *, keepdims: bool = False) -> Any:
        """The maximum, returned as by `sum`."""
        return self._reduce("max", axis, None, keepdims)

    def _reduce(self, name: str, axis: Axis, dtype: DTypeLike | None, keepdims: bool) -> Any:
        part = reduce(self._own, name, axis, dtype, keepdims)
        return part.local[()] if axis is None and not keepdims else self._of(part)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(map(_is_foreign, inputs)):
            return NotImplemented
        if method != "__call__" or (ufunc.signature and ufunc is not np.matmul):
            _unsupported(ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}")
        if ufunc is np.matmul:
            if options:
                raise TypeError(f"a ShardedArray's matrix product does not take {', '.join(options)}")
            product = matmul(*map(_operand, inputs))
            return self._of(product) if product.shape else resolve(product).local[()]

        outputs = options.pop("out", (None,) * ufunc.nout)
        for output in outputs:
            if output is not None and not isinstance(output, ShardedArray):
                raise TypeError(f"a sharded result cannot go into a plain {type(output).__name__}; {_HINT}")
            if output is not None and output._part.layout.partial:
                output._part = resolve(output._own)
                output._sharding = sharding_of(output._part.layout)
        if "where" in options:
            options["where"] = _operand(options["where"])
        targets = [None if output is None else output._own for output in outputs]
        parts = apply_ufunc(ufunc, [_operand(each) for each in inputs], targets, options)
        results = [self._like(part) if out is None else out for part, out in zip(parts, outputs, strict=True)]
        return tuple(results) if ufunc.nout > 1 else results[0]

    def _like(self, part: Part) -> ShardedArray:
        """Keeps the user's spelling of the sharding, such as Shard(-1), where it still holds."""
        return self._of(part, self._sharding if part.layout == self._part.layout else None)

    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if function not in _FUNCTIONS:
            _unsupported(function.__name__)
        if kwargs.get("out") is not None:
            _unsupported(f"{function.__name__} with out")
        options = {name: value for name, value in kwargs.items() if name not in ("a", "out")}
        return _FUNCTIONS[function](self, *args[1:], **options)

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise TypeError(f"a ShardedArray does not turn into an ndarray by itself; {_HINT}")

    def __bool__(self) -> NoReturn:
        raise ValueError("a ShardedArray has no truth value; use .min() for all and .max() for any")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a 0-dimensional ShardedArray has no length")
        return self.shape[0]

    def __getstate__(self) -> tuple[Array, Shape, Sharding, int]:
        # Only public types, so that later releases can load it.
        return self.local, self.shape, self._sharding, self._part.rank

    def __setstate__(self, state: tuple[Array, Shape, Sharding, int]) -> None:
        local, shape, self._sharding, rank = state
        self._part = Part(local, shape, layout_of(self._sharding, len(shape)), rank)

    def __repr__(self) -> str:
        return (
            f"ShardedArray(shape={self.shape}, dtype={self.dtype}, local_shape={self.local.shape}, "
            f"sharding={self._sharding!r})"
        )


_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.sum: ShardedArray.sum,
    np.mean: ShardedArray.mean,
    np.min: ShardedArray.min,
    np.amin: ShardedArray.min,
    np.max: ShardedArray.max,
    np.amax: ShardedArray.max,
    np.transpose: lambda a, axes=None: a.transpose(axes),
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a, axis=None: a.size if axis is None else a.shape[axis],
}


def _is_foreign(value: Any) -> bool:
    """Another array type with ufunc rules of its own, which gets its turn."""
    return hasattr(value, "__array_ufunc__") and not isinstance(value, (ShardedArray, np.ndarray))


def _operand(value: Any) -> Any:
    if isinstance(value, ShardedArray):
        return value._own
    # Python scalars stay as they are, because NumPy promotes them more weakly than arrays.
    return value if isinstance(value, (int, float, complex)) else as_array(value, "an operand")


def _unsupported(name: str) -> NoReturn:
    raise TypeError(f"NumPy's {name} does not support ShardedArray; {_HINT}")

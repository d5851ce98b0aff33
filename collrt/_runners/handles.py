"""Handles: what a pool's caller holds in place of the sharded arrays that the ranks keep."""

from __future__ import annotations

import functools
import math
import operator
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .._diagnostics.errors import PeerLostError
from .._ndarray.arguments import leaves
from ..sharding import ShardedArray
from . import shards

_PROMPT_BYTES = 1 << 22  # a smaller array is freed at the next call
_FETCHING = ("tolist", "tobytes", "tofile")


class Ledger:
    """The handles of one pool. It does not refer to the pool, which lives as long as any of them."""

    def __init__(self, tell_ranks: Callable[[list[shards.Key]], None]) -> None:
        self.calls = 0
        self.loss: tuple[int, str] = 0, ""  # arrays up to this call went with a rank, and how that ended
        self.void: list[tuple[int, int]] = []  # the first and last of calls whose arrays nobody can use
        self._tell_ranks = tell_ranks
        self._references: dict[shards.Key, Any] = {}
        self._dropped: list[Any] = []

    def watch(self, handle: ArrayHandle) -> None:
        # A Ctrl-C in a callback is lost, so the usual one runs no Python code.
        callback = self._drop_now if handle.nbytes >= _PROMPT_BYTES else self._dropped.append
        self._references[handle._key] = weakref.KeyedRef(handle, callback, handle._key)

    def _drop_now(self, reference: Any) -> None:
        self._dropped.append(reference)
        self._tell_ranks([reference.key])

    def dropped(self) -> list[shards.Key]:
        return [reference.key for reference in self._dropped]

    def settle(self, dropped: list[shards.Key]) -> None:
        """The ranks have been told of these, and of `void`."""
        del self._dropped[: len(dropped)], self.void[:]
        for key in dropped:
            del self._references[key]


class Arrivals:
    """Turns the arrays that the ranks return from one call into handles."""

    def __init__(self, pool: Any, ledger: Ledger) -> None:
        self.pool, self.ledger = pool, ledger
        self._found: dict[shards.Key, tuple[ArrayHandle, list[Any]]] = {}

    def arrive(self, key: shards.Key, *description: Any) -> ArrayHandle:
        if key not in self._found:
            self._found[key] = ArrayHandle(self.pool, self.ledger, key, *description[:3]), []
            self.ledger.watch(self._found[key][0])
        self._found[key][1].append(description)
        return self._found[key][0]

    def check(self) -> None:
        if any(seen != seen[:1] * self.pool.size for _, seen in self._found.values()):
            raise ValueError(
                "the ranks returned different sharded arrays: return the same ones from all, "
                "or return .local or .full()"
            )


def _forwarded(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *args: self._forward(function, (self, *args), {})


def _call_method(array: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(array, name)(*args, **kwargs)


class ArrayHandle(NDArrayOperatorsMixin):
    """An array on the ranks of a pool. It does what a ShardedArray does, there; `np.asarray` fetches it."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __init__(self, pool: Any, ledger: Ledger, key: shards.Key, shape: Any, dtype: Any, cut: str) -> None:
        size = math.prod(shape)
        vars(self).update(_pool=pool, _ledger=ledger, _key=key, _cut=cut, shape=shape, dtype=dtype)
        vars(self).update(ndim=len(shape), size=size, itemsize=dtype.itemsize, nbytes=size * dtype.itemsize)

    def _forward(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        operands = leaves([args, *kwargs.values()])
        # As in NumPy, Ctrl-C waits for the call and leaves no array half written, unless it runs Python code.
        runs_code = any(callable(each) and not isinstance(each, type | np.ufunc) for each in operands)
        result, outputs = self._pool._call((shards.apply, (function, args, kwargs), {}), runs_code)[0]
        originals = {id(values): operands[position] for position, values in outputs.items()}
        for values in outputs.values():
            if isinstance(own := originals[id(values)], np.ndarray) and own.flags.writeable:
                np.copyto(own, values)
        if type(result) is tuple:
            return tuple(originals.get(id(each), each) for each in result)
        return originals.get(id(result), result)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if (outputs := options.get("out")) and not any(isinstance(each, ArrayHandle) for each in outputs):
            fetched = [each.full() if isinstance(each, ArrayHandle) else each for each in inputs]
            return getattr(ufunc, method)(*fetched, **options)  # the result belongs here, as in `plain += a`
        return self._forward(functools.partial(_call_method, ufunc, method), inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return self._forward(function, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name == "local":
            raise AttributeError("a handle has no shard of its own; use .local in a function for pool.run")
        if name in _FETCHING:
            return lambda *args, **kwargs: getattr(self.full(), name)(*args, **kwargs)
        if name.startswith("_") or not hasattr(ShardedArray, name):
            raise AttributeError(f"neither a handle nor a ShardedArray has an attribute {name!r}")
        if not callable(method := getattr(ShardedArray, name)):
            return self._forward(getattr, (self, name), {})
        call = functools.partial(self._forward, _call_method)
        return functools.wraps(method)(lambda *args, **kwargs: call((self, name, *args), kwargs))

    def __dir__(self) -> list[str]:
        return [name for name in dir(ShardedArray) if not name.startswith("_") and name != "local"]

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "local" or not isinstance(getattr(ShardedArray, name, None), property):
            raise AttributeError(f"the attribute {name!r} of a handle cannot be set")
        self._forward(setattr, (self, name, value), {})

    __getitem__, __setitem__ = _forwarded(operator.getitem), _forwarded(operator.setitem)
    __contains__, __bool__ = _forwarded(operator.contains), _forwarded(bool)
    __int__, __float__, __complex__ = _forwarded(int), _forwarded(float), _forwarded(complex)

    def __len__(self) -> int:
        return len(np.broadcast_to(0, self.shape))

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __copy__(self, memo: object = None) -> Any:
        return self.copy()

    __deepcopy__ = __copy__

    def full(self) -> np.ndarray[Any, Any]:
        """The whole array, as a new ndarray in the caller."""
        whole = np.empty(self.shape, self.dtype)
        for index, shard in filter(None, self._pool.run(shards.piece_of, self)):
            whole[index] = shard
        return whole

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False:
            raise ValueError("the array is on the ranks, so fetching it makes a copy")
        return np.asarray(self.full(), dtype)

    def __reduce__(self) -> Any:
        if (call := shards.caller.get(None)) is None or call.pool is not self._pool:
            raise TypeError(
                "a handle can be passed only to its own pool; use np.asarray(handle) or .save(path)"
            )
        if self._key[0] <= self._ledger.loss[0]:
            raise PeerLostError(f"this array has lost a shard, since {self._ledger.loss[1]}; make it again")
        return shards.find, (self._key,)

    def __repr__(self) -> str:
        state = ", lost" * (self._key[0] <= self._ledger.loss[0]) or ", closed" * (not self._pool._is_open())
        return f"<collrt handle: shape={self.shape}, dtype={self.dtype}, {self._cut}{state}>"

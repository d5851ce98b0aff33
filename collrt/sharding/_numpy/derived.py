"""Functions that are a few lines of other NumPy functions."""

import math
from typing import Any

import numpy as np

from ..._api.operation import raise_shared
from ..._ndarray.arguments import as_axis, as_shape
from .._array import ShardedArray
from .._dispatch import FUNCTIONS, implements, implements_each, unsupported
from .operands import all_sharded, along, axes_of, map_elements, positions, replaced, whole_array
from .reshaping import flat

FUNCTIONS.inherit("linalg.trace linalg.diagonal")
implements("linalg.matrix_norm")(
    lambda x, *, keepdims=False, ord="fro": np.linalg.norm(x, ord, (-2, -1), keepdims)
)


@implements("linalg.vector_norm")
def vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    axes = axes_of(axis, x.ndim)
    kept = [x.shape[each] for each in range(x.ndim) if each not in axes]
    length = math.prod(x.shape[each] for each in axes)
    lanes = np.moveaxis(x, axes, range(-len(axes), 0)).reshape(*kept, length)
    result = np.linalg.norm(lanes, ord, -1)
    return np.expand_dims(result, axes) if keepdims else result[()] if axis is None else result


@implements_each("cumulative_sum cumulative_prod")
def _cumulative(
    function: Any, x: Any, *, axis: Any = None, dtype: Any = None, include_initial: bool = False
) -> Any:
    if axis is None and x.ndim > 1:
        raise ValueError(f"an array of shape {x.shape} needs an axis")
    scan, start = (np.cumsum, 0) if function.__name__.endswith("sum") else (np.cumprod, 1)
    result = scan(x, axis, dtype)
    widths = replaced([(0, 0)] * result.ndim, as_axis(axis or 0, result.ndim), (1, 0))
    return np.pad(result, widths, constant_values=start) if include_initial else result


@implements("trapezoid trapz")
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = np.moveaxis(y, axis, -1)
    steps = dx if x is None else np.diff(x if np.ndim(x) == 1 else np.moveaxis(x, axis, -1))
    return (steps * (y[..., 1:] + y[..., :-1]) / 2.0).sum(-1 if y.ndim > 1 else None)


@implements("block")
def block(arrays: Any) -> Any:
    def nesting(nested: Any) -> tuple[int, int]:
        """The depth of the lists, and the most axes that a block has."""
        if not isinstance(nested, list):
            return 0, np.ndim(nested)
        depths, ndims = zip(*map(nesting, nested), strict=True)
        if len(set(depths)) > 1:
            raise ValueError("the blocks must all be nested equally deep")
        return depths[0] + 1, max(ndims)

    def joined(nested: Any, depth: int) -> Any:
        if not depth:
            return np.expand_dims(nested, tuple(range(ndim - np.ndim(nested))))
        return np.concatenate([joined(each, depth - 1) for each in nested], -depth)

    depth, ndim = nesting(arrays)[0], max(nesting(arrays))
    return joined(arrays, depth) if depth else arrays.copy()


@implements("insert")
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    arr = all_sharded(arr, values)[0]
    arr, axis = (flat(arr), 0) if axis is None else (arr, as_axis(axis, arr.ndim))
    length, places = arr.shape[axis], np.asarray(whole_array(obj))
    if places.ndim > 1 or places.dtype.kind not in "iu":
        unsupported("insert at a slice or mask", "pass one integer or a list of them")
    if places.size and not -length <= places.min() <= places.max() <= length:
        raise IndexError(f"index {obj} is out of bounds for axis {axis} with size {length}")
    values = np.expand_dims(values, tuple(range(arr.ndim - np.ndim(values))))
    values = values if places.ndim else np.moveaxis(values, 0, axis)
    places = np.where(places < 0, places + length, places).astype(np.intp).ravel()
    places = places.repeat(values.shape[axis]) if places.size == 1 else places
    places[np.argsort(places, kind="stable")] += np.arange(len(places))
    result = np.empty_like(arr, shape=replaced(arr.shape, axis, length + len(places)))
    is_old = np.ones_like(positions(arr._own, result.shape[axis], arr._own.layout.cuts[axis]), bool)
    is_old[places] = False
    result[along(axis, places)], result[along(axis, is_old)] = values, arr
    return result


@implements("resize")
def resize(a: Any, new_shape: Any) -> Any:
    shape = as_shape(new_shape)
    if not a.size:
        return np.zeros_like(a, shape=shape)
    size = math.prod(shape)
    line = flat(a)
    repeated: Any = np.concatenate([line] * (size // a.size) + [line[: size % a.size]])
    return repeated.reshape(shape, copy=True)


@implements("kron")
def kron(a: Any, b: Any) -> Any:
    a, b = all_sharded(a, b)
    ndim = max(a.ndim, b.ndim)
    a, b = (x[(*[None] * (ndim - x.ndim), ...)] for x in (a, b))
    product = a[(*[slice(None), None] * ndim, ...)] * b[(*[None, slice(None)] * ndim, ...)]
    return product.reshape([n * m for n, m in zip(a.shape, b.shape, strict=True)], copy=True)


@implements("lexsort")
def lexsort(keys: Any, axis: int = -1) -> Any:
    first, *others = all_sharded(*keys)
    order = first.argsort(axis)
    key: Any
    for key in others:
        if key.shape != first.shape:
            raise ValueError(f"keys must have one shape, not {first.shape} and {key.shape}")
        order = np.take_along_axis(order, np.take_along_axis(key, order, axis).argsort(axis), axis)
    return order


@implements("meshgrid")
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing is 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(xi)))
    axes[:2] = axes[:2][:: -1 if indexing == "xy" else 1]
    pairs = zip(all_sharded(*xi), axes, strict=True)
    grids = [x.reshape(replaced([1] * len(xi), axis, x.size)) for x, axis in pairs]
    return tuple(grid.copy() if copy else grid for grid in (grids if sparse else np.broadcast_arrays(*grids)))


@implements("choose")
def choose(a: Any, choices: Any, *, mode: str = "raise") -> Any:
    a, count = all_sharded(a, *choices)[0].astype(np.intp, casting="same_kind", copy=False), len(choices)
    if mode == "raise" and a.size and not 0 <= a.min() <= a.max() < count:
        raise_shared(ValueError(f"an index is out of range for {count} choices"))
    return map_elements(lambda index, *local: np.choose(index, local, mode=mode), a, *choices)  # type: ignore[call-overload]


@implements("putmask")
def putmask(a: Any, mask: Any, values: Any) -> None:
    _require_target("putmask", a, np.size(values) == 1 or np.shape(values) == np.shape(a))
    np.copyto(a, values, "unsafe", np.reshape(mask, a.shape).astype(bool, copy=False))


@implements("put")
def put(a: Any, ind: Any, v: Any) -> None:
    _require_target("put", a, np.size(v) in (1, np.size(ind)))
    places = np.ravel(ind)
    if places.size and not -a.size <= places.min() <= places.max() < a.size:
        raise IndexError(f"an index is out of bounds for size {a.size}")
    if places.size:
        a[np.unravel_index(places % np.intp(a.size), a.shape)] = np.ravel(v)


@implements("fill_diagonal")
def fill_diagonal(a: Any, val: Any) -> None:
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError(f"shape {a.shape} has no diagonal")
    _require_target("fill_diagonal", a, np.size(val) in (1, min(a.shape)))
    a[(positions(a._own, min(a.shape), a._own.layout.cutting),) * a.ndim] = np.ravel(val)


def _require_target(name: str, a: Any, values_fit: bool) -> None:
    if not isinstance(a, ShardedArray) or not values_fit:
        unsupported(
            f"{name} into a plain array, or with values that repeat,", "assign to an indexed ShardedArray"
        )

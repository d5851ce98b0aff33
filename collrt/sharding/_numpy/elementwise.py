"""Elementwise functions that are not ufuncs, copies, and questions about an array's type."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._ndarray.arguments import as_array, as_shape
from .. import _comm
from .._array import ShardedArray, wrap
from .._dispatch import FUNCTIONS, implements, implements_each, unsupported
from .operands import all_sharded, map_elements, operand, shape_of, shard, spread, whole_array
from .tiles import assign
from .views import broadcast_to


@implements_each("clip round around isclose fix angle sinc i0 isposinf isneginf isreal iscomplex")
def _broadcasting(function: Callable[..., Any], /, *args: Any, **options: Any) -> ShardedArray:
    """Every argument is an operand."""

    def local(*values: Any) -> Any:
        result = function(*values[: len(args)], **dict(zip(options, values[len(args) :], strict=True)))
        return result.copy() if result is values[0] else result

    return map_elements(local, *args, *options.values())


@implements("where")
def where(condition: Any, *choices: Any) -> Any:
    return map_elements(np.where, condition, *choices) if choices else np.nonzero(condition)


@implements("select")
def select(condlist: Any, choicelist: Any, default: Any = 0) -> ShardedArray:
    count = len(condlist)
    return map_elements(lambda *x: np.select(x[:count], x[count:-1], x[-1]), *condlist, *choicelist, default)


@implements("nan_to_num")
def nan_to_num(x: ShardedArray, copy: bool = True, *args: Any, **options: Any) -> ShardedArray:
    result = _broadcasting(np.nan_to_num, x, True, *args, **options)
    if not copy:
        assign(x, result)
    return result if copy else x


@implements_each("isin digitize interp polyval")
def _lookup(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """One argument is looked up, element by element, in tables that every rank needs whole."""
    position = int(function in (np.polyval, np.searchsorted))
    if len(args) <= position:
        unsupported(f"{function.__name__} with its values by name", "pass them by position")
    before, x, after = args[:position], args[position], args[position + 1 :]
    before, after = tuple(map(whole_array, before)), tuple(map(whole_array, after))
    options = {name: whole_array(value) for name, value in options.items()}

    def look_up(local: Any) -> Any:
        return function(*before, local, *after, **options)

    return map_elements(look_up, x) if isinstance(x, ShardedArray) else look_up(x)


@implements("searchsorted")
def searchsorted(a: Any, v: Any, side: Any = "left") -> Any:
    are_cut = isinstance(v, ShardedArray) and v._own.layout.cutting
    if are_cut or not isinstance(a, ShardedArray) or a.ndim != 1:
        return _lookup(np.searchsorted, a, v, side)
    local, geometry = shard(a)
    counts = np.array(np.searchsorted(local, whole_array(v), side))
    _comm.all_reduce(counts, "sum", geometry.peers())
    return counts[()]


implements("allclose")(lambda *args, **options: bool(np.isclose(*args, **options).all()))


@implements("array_equal")
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> bool:
    first, second = all_sharded(a1, a2)
    if first.shape != second.shape:
        return False
    equal = first == second
    return bool((equal | ((first != first) & (second != second)) if equal_nan else equal).all())


@implements("array_equiv")
def array_equiv(a1: Any, a2: Any) -> bool:
    a1, a2 = operand(a1), operand(a2)
    pairs = zip(shape_of(a1)[::-1], shape_of(a2)[::-1], strict=False)
    return all(n == m or 1 in (n, m) for n, m in pairs) and bool((a1 == a2).all())


@implements("copy")
def copy(a: ShardedArray, order: Any = "K", subok: bool = False) -> ShardedArray:
    geometry = a._own.standard()
    return wrap(a._shard_under(geometry, copy=True), geometry, a._sharding)


@implements("copyto")
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if not isinstance(dst, ShardedArray):
        unsupported("copyto into a plain array")
    src = operand(src)
    if isinstance(src, ShardedArray) or shape_of(src):
        np.copyto(np.empty(0, dst.dtype), np.empty(0, src.dtype), casting)  # NumPy checks the cast
    else:
        scalar, src = src, np.empty((), dst.dtype)
        np.copyto(src, scalar, casting)
    assign(dst, src, where)


def _checked_dtype(dtype: Any) -> np.dtype[Any]:
    checked: np.dtype[Any] = np.dtype(dtype)
    if checked.subdtype:
        raise TypeError(f"dtype {dtype!r} is an array itself, and would add axes to each shard")
    if checked.itemsize == 0 or checked.name in ("datetime64", "timedelta64"):
        raise TypeError(f"dtype {dtype!r} needs a size or unit, or each rank would choose its own")
    return as_array(np.empty(0, checked), "the result").dtype


@implements(".astype astype")
def astype(a: ShardedArray, dtype: Any, *, casting: Any = "unsafe", copy: bool = True) -> ShardedArray:
    dtype = _checked_dtype(dtype)
    if dtype == a.dtype and not copy:
        return a
    local, geometry = shard(a)
    result = empty_like(wrap(local, geometry), dtype)
    np.copyto(result._local, local, casting)
    return result


@implements("empty_like")
def empty_like(
    a: ShardedArray, dtype: Any = None, order: Any = "K", subok: bool = True, shape: Any = None
) -> ShardedArray:
    geometry = a._own.resolved()
    if shape is not None:
        shape, layout = as_shape(shape), geometry.layout
        if len(shape) != a.ndim:
            layout = spread(layout.with_cuts([()] * len(shape)), shape, layout.cutting, range(len(shape)))
        geometry = geometry.like(shape, layout.cuts)
    local = _comm.new_array(geometry.local_shape, a.dtype if dtype is None else _checked_dtype(dtype))
    return wrap(local, geometry, a._sharding if geometry is a._geometry else None)


@implements("full_like")
def full_like(a: ShardedArray, fill_value: Any, *args: Any, **options: Any) -> ShardedArray:
    result = empty_like(a, *args, **options)
    copyto(result, fill_value, "unsafe")
    return result


implements("ones_like")(lambda a, *args, **options: full_like(a, 1, *args, **options))


@implements("zeros_like")
def zeros_like(a: ShardedArray, *args: Any, **options: Any) -> ShardedArray:
    result = empty_like(a, *args, **options)
    result._local[...] = np.zeros((), result.dtype)
    return result


@implements_each("tril triu")
def _triangle(function: Any, m: Any, k: int = 0) -> ShardedArray:
    compare = np.less_equal if function is np.tril else np.greater_equal
    local, geometry = shard(broadcast_to(m, m.shape * 2) if m.ndim == 1 else m)
    *_, rows, columns = geometry.coordinates()
    return wrap(np.where(compare(columns, rows + k), local, np.zeros(1, m.dtype)), geometry)


@implements_each("result_type can_cast")
def _of_dtypes(function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    return function(*(np.empty(0, x.dtype) if isinstance(x, ShardedArray) else x for x in args), **options)


FUNCTIONS.inherit("shape ndim size common_type iscomplexobj isrealobj")

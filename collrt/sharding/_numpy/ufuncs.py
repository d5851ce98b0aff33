"""Ufuncs, with NumPy's broadcasting over the global shapes, and their methods."""

import contextlib
import functools
from typing import Any

import numpy as np

from ..._api.operation import raise_shared
from ..._native import await_writers
from ..._ndarray.arguments import Array, Shape, as_array
from .. import _comm
from .._array import ShardedArray, wrap
from .._dispatch import FUNCTIONS, HINT, Unsupported, implements, unsupported
from .._geometry import Geometry, operand_of
from .._operations import guarded, operation, operation_for
from . import tiles
from .calls import on_replicas
from .indexing import update_at
from .operands import broadcast_geometry, operand, shape_of
from .reductions import reduce_with
from .scans import accumulate

_SCALARS = (int, float, complex, np.generic)
_POOLED = 1 << 15  # elements from which a result's page faults cost more than finding its dtype first


@implements(".ufunc")
def apply(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if method == "__call__" and not options and ufunc.nout == 1 and not ufunc.signature:
        result = _on_matching_shards(ufunc, inputs)
        if result is not None:
            return result
    if any(map(_is_foreign, inputs)):
        return NotImplemented
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    try:
        if method == "__call__" and not ufunc.signature:
            return _call(ufunc, *inputs, **options)
        function = FUNCTIONS.get(ufunc) if method == "__call__" else _METHODS.get(method)
        function = function or unsupported(name)
        if method == "__call__" and set(options) - {"axis"}:
            raise Unsupported(
                f"a ShardedArray's {name} does not take {', '.join(options)}; assign its result"
            )
        if "out" in options or not any(isinstance(each, ShardedArray) for each in inputs):
            unsupported(
                f"{name} with out or with only a sharded where", "assign its result, or shard its input"
            )
        function = function if method == "__call__" else functools.partial(function, ufunc)
        return operation(name, function, *inputs, **options)
    except Unsupported as refusal:
        return on_replicas(name, getattr(ufunc, method), inputs, options, refusal)


def _is_foreign(value: Any) -> bool:
    """Another array type with ufunc rules of its own, which gets its turn."""
    return hasattr(value, "__array_ufunc__") and not isinstance(value, (ShardedArray, np.ndarray))


def _on_matching_shards(ufunc: np.ufunc, inputs: tuple[Any, ...]) -> ShardedArray | None:
    """The common case, which involves no other rank: scalars and arrays of one geometry."""
    lead, arguments = None, []
    for each in inputs:
        if isinstance(each, ShardedArray) and (lead is None or each._geometry is lead._geometry):
            lead = each if lead is None else lead
            await_writers(each := each._local)
        elif not isinstance(each, _SCALARS):
            return None
        arguments.append(each)
    if lead is None or not lead._geometry.is_plain or not lead._local.ndim > 0 or lead._local.size >= _POOLED:
        return None
    local = ufunc(*arguments)
    return None if local.dtype.hasobject else wrap(local, lead._geometry, lead._sharding)


def _call(ufunc: np.ufunc, /, *inputs: Any, out: Any = None, **options: Any) -> Any:
    """The result is cut like the outputs, or else like the largest input that is cut at all."""
    outputs = list(out or [None] * ufunc.nout)
    masks = [operand(options.pop("where"))] if "where" in options else []
    operands = [*map(operand, inputs), *masks]
    given = [output for output in outputs if output is not None]
    geometry = _checked_geometry(given, operands)
    arrays = [each for each in (*operands, *given) if isinstance(each, ShardedArray)]

    def job() -> Any:
        with contextlib.ExitStack() as writes:
            for output in given:
                writes.enter_context(output._writing())
            return _compute(ufunc, operands, outputs, options)

    if not geometry.layout.partial and all(x._geometry is operand_of(geometry, x.shape) for x in arrays):
        return job()  # it involves no other rank
    return operation_for(ufunc.__name__, arrays, {})(guarded, job)


def _compute(ufunc: np.ufunc, operands: list[Any], outputs: list[Any], options: dict[str, Any]) -> Any:
    """`operands` are the inputs, and then the mask if there is one."""
    given = [output for output in outputs if output is not None]
    geometry = given[0]._own if given else broadcast_geometry(operands)
    if any(output._own is not geometry and repr(output._own) != repr(geometry) for output in given[1:]):
        raise_shared(ValueError(f"the outputs of {ufunc.__name__} must have the same sharding"))
    targets: list[Any] = [None if output is None else output._local for output in outputs]
    pieces = [tiles.fetch(each, geometry, [output._local for output in given]) for each in operands]
    if len(given) < ufunc.nout:
        targets = _allocate(ufunc, targets, operands[: ufunc.nin], pieces, geometry.local_shape, options)

    def compute(*cells: Any) -> None:
        mask = {"where": cells[-1]} if len(operands) > ufunc.nin else {}
        ufunc(*cells[ufunc.nout :][: ufunc.nin], out=cells[: ufunc.nout], **mask, **options)

    if geometry.box is not None:
        tiles.run(compute, targets, pieces)
    spelling = next((x._sharding for x in operands if getattr(x, "_geometry", None) is geometry), None)
    pairs = zip(outputs, targets, strict=True)
    results = [wrap(new, geometry, spelling) if old is None else old for old, new in pairs]
    return tuple(results) if ufunc.nout > 1 else results[0]


def _checked_geometry(outputs: list[Any], operands: list[Any]) -> Geometry:
    for output in outputs:
        if not isinstance(output, ShardedArray):
            raise Unsupported(f"a sharded result cannot go into a plain {type(output).__name__}; {HINT}")
    geometry = broadcast_geometry([*outputs, *operands])
    shape = geometry.shape
    for output in outputs:
        if output.shape != shape:
            raise ValueError(f"the output has shape {output.shape}, but the result has shape {shape}")
    return outputs[0]._own if outputs else geometry


def _allocate(
    ufunc: np.ufunc, targets: list[Any], inputs: list[Any], pieces: list[Any], shape: Shape, options: Any
) -> list[Any]:
    """The missing outputs, in the memory order of the inputs. A trial on no elements finds their dtypes."""
    samples = [np.empty(0, x.dtype) if shape_of(x) else own for x, own in zip(inputs, pieces, strict=False)]
    with np.errstate(all="ignore"):
        trials = ufunc(*samples, **options)
    model = next((x for x in pieces if isinstance(x, np.ndarray) and x.shape == shape), None)

    def new(trial: Any) -> Array:
        dtype = as_array(trial, f"the result of {ufunc.__name__}").dtype
        if model is not None and model.ndim > 1 and 0 < model.strides[0] < model.strides[-1]:
            return np.empty_like(model, dtype)
        return _comm.new_array(shape, dtype)

    pairs = zip(targets, trials if ufunc.nout > 1 else [trials], strict=True)
    return [new(trial) if target is None else target for target, trial in pairs]


def _reduce(ufunc: np.ufunc, a: ShardedArray, axis: Any = 0, **options: Any) -> Any:
    return reduce_with(ufunc, a, axis if a.ndim else None, **options)


def _outer(ufunc: np.ufunc, left: Any, right: Any, **options: Any) -> Any:
    left, right = (x if isinstance(x, ShardedArray) else as_array(x, "an operand") for x in (left, right))
    return ufunc(left[(..., *[None] * right.ndim)], right, **options)


_METHODS: dict[str, Any] = {"reduce": _reduce, "accumulate": accumulate, "outer": _outer, "at": update_at}

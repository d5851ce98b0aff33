"""From a call of NumPy's to its sharded form or, if it has none and no operand is cut, to NumPy's own."""

import contextlib
import functools
import inspect
import sys
from typing import Any

import numpy as np

from ..._ndarray.arguments import mapped
from .. import _comm
from .._array import ShardedArray
from .._dispatch import FUNCTIONS, Unsupported, implements, unsupported
from .._geometry import is_cut
from .._operations import operation
from .operands import lead_among, sharded

_mapped = functools.partial(mapped, (ShardedArray, np.ndarray))


@functools.cache
def _options_by_position(function: Any) -> tuple[int, list[str]]:
    """Where NumPy takes `out`, and the names from there on, which the sharded forms take as keywords."""
    with contextlib.suppress(TypeError, ValueError):  # it has no signature, or no `out`
        parameters = inspect.signature(function).parameters.values()
        names = [each.name for each in parameters if each.kind.name.startswith("POSITIONAL")]
        return names.index("out"), names[names.index("out") :]
    return sys.maxsize, []


@implements(".call")
def call(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = getattr(function, "__name__", function)
    if name.startswith("save"):  # all ranks would write the one file at once
        unsupported(name, "use its .save(path)")
    try:
        return _sharded_form(name, function, args, kwargs)
    except Unsupported as refusal:
        return on_replicas(name, function, args, kwargs, refusal)


def _sharded_form(name: str, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`out` is handled here, for all of them."""
    start, names = _options_by_position(function)
    options = dict(zip(names, args[start:], strict=False), **kwargs)
    out = options.pop("out", None)
    if out is not None and not isinstance(out, ShardedArray):
        unsupported(f"{name} with out of type {type(out).__name__}", "pass a ShardedArray as out")
    result = operation(name, FUNCTIONS.get(function) or unsupported(name), *args[:start], **options)
    if out is None:
        return result
    if np.shape(result) != out.shape:
        raise ValueError(f"the output has shape {out.shape}, but the result has shape {np.shape(result)}")
    call(np.copyto, (out, result), {})
    return out


def on_replicas(name: str, function: Any, args: Any, kwargs: dict[str, Any], refusal: Unsupported) -> Any:
    """Each rank runs `function` on its copies. The arrays that it returns are replicated too."""
    given: list[Any] = []
    _mapped(given.append, (args, kwargs))
    arrays = [each for each in given if isinstance(each, ShardedArray)]
    if not arrays or not callable(function) or any(is_cut(a._own, range(a.ndim)) for a in arrays):
        raise refusal

    def run(*_: Any, **__: Any) -> Any:
        wholes = {id(each): np.asanyarray(each) for each in given}

        def replicated(result: Any) -> Any:
            for each in given:
                if result is wholes[id(each)]:
                    return each
            if type(result) is not np.ndarray or result.dtype.hasobject:
                return result
            base = next((a for a in arrays if np.may_share_memory(result, a._local)), None)
            result = sharded(result, lead_among(arrays))
            return result if base is None else base._alias(result)

        with _comm.checked_alike():
            plain_args, plain_kwargs = _mapped(lambda each: wholes[id(each)], (args, kwargs))
            return _mapped(replicated, function(*plain_args, **plain_kwargs))

    return operation(name, run, *args, **kwargs)

"""The table of NumPy's functions that have a sharded form."""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import numpy as np

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)

HINT = "use .map_shards(fn) to work shard by shard, or .full() to gather the whole array"
IMPLEMENTATIONS: dict[Any, Function] = {}


def implements(*functions: Any) -> Callable[[F], F]:
    """Register the sharded form of NumPy functions.

    A string such as ".vecdot" or "linalg.outer" names a function that only NumPy 2 has. One without a dot
    names a method that has no function.
    """

    def register(implementation: F) -> F:
        for function in functions:
            if isinstance(function, str) and "." in function:
                module, _, name = function.rpartition(".")
                function = getattr(getattr(np, module) if module else np, name, function)
            IMPLEMENTATIONS[function] = implementation
        return implementation

    return register


@functools.cache
def options_by_position(function: Any) -> tuple[int, list[str]]:
    """Where NumPy takes `out`, and the names from there on, which the sharded forms take as keywords."""
    with contextlib.suppress(TypeError, ValueError):  # it has no signature, or no `out`
        parameters = inspect.signature(function).parameters.values()
        names = [each.name for each in parameters if each.kind.name.startswith("POSITIONAL")]
        return names.index("out"), names[names.index("out") :]
    return sys.maxsize, []


def unsupported(what: str, hint: str = HINT) -> NoReturn:
    raise TypeError(f"NumPy's {what} does not support ShardedArray; {hint}")

"""What one mesh axis does to an array."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._ndarray.arguments import as_integer, kind_of

# The dtype kinds that the collectives take for each reduction.
_KINDS = {"sum": "biufc", "avg": "fc", "prod": "biufc", "min": "biuf", "max": "biuf"}
_KINDS |= dict.fromkeys(["band", "bor", "bxor"], "biu")


def is_reducible(dtype: np.dtype[Any], op: str) -> bool:
    kind = kind_of(dtype)
    return kind in _KINDS[op] and dtype.char not in "gG" and not (kind == "f" and dtype.itemsize == 1)


@dataclass(frozen=True)
class Shard:
    """Array axis `dim` is cut among the ranks of this mesh axis. A negative `dim` counts from the end."""

    dim: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "dim", as_integer(self.dim, "the axis of a Shard"))

    def __repr__(self) -> str:
        return f"Shard({self.dim})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Shard, (self.dim,)


@dataclass(frozen=True)
class Replicate:
    """The ranks of this mesh axis hold equal copies."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Replicate, ()


@dataclass(frozen=True)
class Partial:
    """The ranks of this mesh axis each hold one term, and the array is their reduction by `reduce_op`."""

    reduce_op: str = "sum"

    def __post_init__(self) -> None:
        name = getattr(self.reduce_op, "name", self.reduce_op)
        if not isinstance(name, str):
            raise TypeError(f"the reduction of a Partial must be a string or a ReduceOp, not {name!r}")
        op = "prod" if name.lower() == "product" else name.lower()
        if op not in _KINDS:
            raise ValueError(f"unknown reduction {name!r}; choose from {', '.join(_KINDS)}")
        object.__setattr__(self, "reduce_op", op)

    def __repr__(self) -> str:
        return f"Partial({self.reduce_op!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Partial, (self.reduce_op,)


Placement = Shard | Replicate | Partial

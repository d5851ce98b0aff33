"""Reading the arguments that PyTorch passes to a process group."""

import datetime
from collections.abc import Sequence
from typing import Any, TypeVar

from torch import Tensor
from torch.distributed import ReduceOp

from .. import _native
from ._average import average_for

Item = TypeVar("Item")

# A ReduceOp's hash is its kind, and the quickest way to it by far.
REDUCTIONS = {
    hash(ReduceOp(kind)): name.lower()
    for name, kind in ReduceOp.RedOpType.__members__.items()
    if name != "PREMUL_SUM"
}


def reduction_of(options: Any, inputs: Sequence[Tensor]) -> Any:
    """What the core reduces with. PREMUL_SUM is a sum of what `scaled` gives."""
    name = REDUCTIONS.get(hash(options.reduceOp))
    for tensor in () if name else inputs:
        if not (tensor.is_floating_point() or tensor.is_complex()):
            raise TypeError(f"PREMUL_SUM needs floating-point numbers, not {tensor.dtype}")
    return average_for(inputs) if name == "avg" else name or "sum"


def scales(options: Any) -> bool:
    return hash(options.reduceOp) not in REDUCTIONS


def scaled(options: Any, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    if not scales(options):
        return inputs
    for tensor in inputs:
        _native.await_writers(tensor)
    factor = options.reduceOp.__getstate__()[1]
    return [tensor.detach() * (factor.item() if isinstance(factor, Tensor) else factor) for tensor in inputs]


def only(items: Sequence[Item]) -> Item:
    if len(items) != 1:
        raise ValueError(
            f"the collrt backend takes one tensor for each rank and call, not {len(items)}; "
            "the coalesced calls take more"
        )
    return items[0]


def listed(argument: Tensor | Sequence[Tensor]) -> Sequence[Tensor]:
    return [argument] if isinstance(argument, Tensor) else argument


def nested(argument: Sequence[Any]) -> Sequence[Sequence[Tensor]]:
    return [argument] if argument and isinstance(argument[0], Tensor) else argument


def gather_options(kind: type, given: Sequence[Any], named: dict[str, Any]) -> Any:
    """A group's methods take options, or in their short forms a root, a reduction and a time-out."""
    options = kind()
    if unknown := named.keys() - {"root", "op", "timeout"}:
        raise TypeError(f"unexpected argument {min(unknown)!r}")
    for value in (*given, *named.values()):
        if isinstance(value, datetime.timedelta):
            options.timeout = value
        elif isinstance(value, ReduceOp | ReduceOp.RedOpType):
            options.reduceOp = value
        elif isinstance(value, int):
            options.rootRank = value
        elif hasattr(value, "asyncOp"):
            return value
        elif value is not None:
            raise TypeError(f"expected {kind.__name__}, not {type(value).__name__}")
    return options

"""Keeps torch.compile out of this package. It compiles every Python frame that runs under it, and fails on
ours. Marking the code costs nothing at a call, where `torch.compiler.disable` would wrap each function."""

import inspect
import sys
from collections.abc import Iterator
from types import FunctionType

import torch.distributed as dist
from torch._C._dynamo import eval_frame

# PyTorch's own functions on which its compiler fails, with any backend.
_UNTRACEABLE = (
    *("all_gather_object", "gather_object", "broadcast_object_list", "scatter_object_list"),
    *("send_object_list", "recv_object_list", "monitored_barrier"),
)


def _functions_in(namespace: object) -> Iterator[FunctionType]:
    for value in vars(namespace).values():
        value = value.__func__ if isinstance(value, staticmethod) else value
        if isinstance(value, FunctionType | type) and value.__module__.startswith(f"{__package__}."):
            yield from _functions_in(value) if isinstance(value, type) else [value]


def _hide(function: FunctionType) -> None:
    skip = eval_frame._FrameAction.SKIP
    inner = inspect.unwrap(function)
    eval_frame.set_code_exec_strategy(inner.__code__, eval_frame._FrameExecStrategy(skip, skip))
    for each in function, inner:  # break the graph at a call, rather than inline it
        vars(each)["_torchdynamo_disable"] = True


def hide_package() -> None:
    for name, module in list(sys.modules.items()):
        if name.startswith(f"{__package__}."):
            for function in _functions_in(module):
                _hide(function)
    for name in _UNTRACEABLE:
        _hide(getattr(dist, name))

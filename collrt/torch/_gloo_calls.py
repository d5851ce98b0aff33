"""The calls of a group that stands in for Gloo's, and so accepts what Gloo does.

Gloo compares no shapes between ranks, copies bytes whatever their dtype, receives into a larger buffer, and
takes several tensors from one rank.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import AllgatherOptions, AllreduceOptions, BroadcastOptions

from .. import _native
from ._calls import Calls, Tensors, read_options, with_shortcut
from ._issuer import overwrite
from ._options import REDUCTIONS, listed, nested, reduction_of, scaled
from ._tensors import Form, pointer_maker

_flat_source, _flat_target = pointer_maker(Form.FLAT), pointer_maker(Form.FLAT | Form.WRITTEN)
_byte_source = pointer_maker(Form.FLAT | Form.BYTES)
_byte_target = pointer_maker(Form.FLAT | Form.BYTES | Form.WRITTEN)
_COMBINE: dict[str, Any] = dict(sum=torch.add, avg=torch.add, product=torch.mul, min=torch.minimum)
_COMBINE |= dict(max=torch.maximum, band=torch.bitwise_and, bor=torch.bitwise_or, bxor=torch.bitwise_xor)


def _packing(make_pointer: Callable[[Tensor], Any]) -> Any:
    """For inputs: one that is not contiguous has no flat memory, so a copy is sent."""

    def pointer(tensor: Tensor) -> Any:
        memory = make_pointer(tensor)
        if memory is not tensor:
            return memory
        _native.await_writers(tensor)
        return make_pointer(tensor.detach().contiguous())

    return staticmethod(pointer)


def _in_elements(splits: Sequence[int], tensor: Tensor) -> list[int]:
    row = math.prod(tensor.shape[1:])
    return [rows * row for rows in splits]


class GlooCalls(Calls):
    _source, _target = _packing(_flat_source), staticmethod(_flat_target)
    _copy_source, _copy_target = _packing(_byte_source), staticmethod(_byte_target)

    def _issue(
        self, call: Callable[..., Any], arguments: tuple[Any, ...], outputs: Tensors, options: Any
    ) -> dist.Work:
        if all(map(Tensor.is_contiguous, outputs)):
            return super()._issue(call, arguments, outputs, options)
        return self._in_steps(lambda: self._issue_now(call, arguments), outputs, options)

    def _issue_now(self, call: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        """Outputs that are not contiguous are still tensors here. They are filled from contiguous copies."""
        copies = []

        def memory(argument: Any) -> Any:
            if isinstance(argument, list):
                return [*map(memory, argument)]
            if not isinstance(argument, Tensor):
                return argument
            copies.append((argument, copy := argument.detach().contiguous()))
            return (_byte_target if call is _native.broadcast else _flat_target)(copy)

        call(*map(memory, arguments), self._group)
        for tensor, copy in copies:
            overwrite(tensor, copy)

    def _allreduce(self, tensors: Any, opts: Any = None, *more: Any, **named: Any) -> dist.Work:
        tensors, opts = listed(tensors), read_options(AllreduceOptions, opts, more, named)
        if len(tensors) < 2:
            return super()._allreduce(tensors, opts)
        reduction_of(opts, tensors)  # it checks the dtypes
        name = REDUCTIONS.get(hash(opts.reduceOp), "sum")

        def steps() -> Tensor:
            total: Tensor = functools.reduce(_COMBINE[name], map(Tensor.detach, scaled(opts, tensors)))
            self._issue_now(_native.all_reduce, (_flat_target(total), name))
            return total

        return self._fill(steps, tensors, opts)

    allreduce = with_shortcut(_allreduce, _native.all_reduce, Form.FLAT)
    all_gather_single = with_shortcut(Calls._all_gather_single, _native.all_gather, Form.FLAT)
    reduce_scatter_single = with_shortcut(Calls._reduce_scatter_single, _native.reduce_scatter, Form.FLAT)

    def broadcast(self, tensors: Any, opts: Any = None, *more: Any, **named: Any) -> dist.Work:
        tensors, opts = listed(tensors), read_options(BroadcastOptions, opts, more, named)
        if len(tensors) < 2:
            return super().broadcast(tensors, opts)
        chosen: Tensor = tensors[opts.rootTensor]
        arguments = (_byte_target(chosen), self._world_rank(opts.rootRank))

        def steps() -> Tensor:
            self._issue_now(_native.broadcast, arguments)
            return chosen

        return self._fill(steps, tensors, opts)

    def _fill(self, make: Callable[[], Tensor], outputs: Tensors, opts: Any) -> dist.Work:
        def steps() -> None:
            result = make()
            for tensor in outputs:
                overwrite(tensor, result)

        return self._in_steps(steps, outputs, opts)

    def allgather(self, output_tensors: Any, input_tensors: Any, opts: Any = None, **named: Any) -> dist.Work:
        inputs, opts = listed(input_tensors), read_options(AllgatherOptions, opts, (), named)
        if len(inputs) < 2:
            return super().allgather(output_tensors, inputs, opts)
        # Each list of outputs gets all tensors of rank 0, then all of rank 1, and so on.
        lists, count = nested(output_tensors), len(inputs)
        pieces = [self._targets(outputs[index::count]) for outputs in lists for index in range(count)]
        outputs = [tensor for outputs in lists for tensor in outputs]
        arguments = (pieces, self._sources(inputs) * len(lists))
        return self._change(_native.all_gather_coalesced, arguments, outputs, opts)

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: Sequence[int],
        input_split_sizes: Sequence[int],
        opts: Any = None,
        **named: Any,
    ) -> dist.Work:
        for tensor, splits in (output, output_split_sizes), (input, input_split_sizes):
            if not splits and tensor.ndim and len(tensor) % len(self._ranks):
                raise ValueError(f"{len(tensor)} rows do not split evenly over {len(self._ranks)} ranks")
        received, sent = _in_elements(output_split_sizes, output), _in_elements(input_split_sizes, input)
        return self._all_to_all_single(output, input, received, sent, opts, **named)

    def _receive(self, tensor: Tensor, sender: int | None, tag: int) -> Any:
        if (memory := _byte_target(tensor)) is tensor:
            raise ValueError("under Gloo's name, as under Gloo, a receive needs a contiguous tensor")
        return _native.irecv_up_to(memory, sender, self._group, tag)

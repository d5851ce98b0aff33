"""PyTorch's process-group calls in terms of the core's.

Most methods have a long form that ends in an options object, and a short one with bare tensors and with a
root, a reduction and a time-out in its place. C++ and the functions of torch.distributed use the long one.
"""

# mypy: disable-error-code="override, assignment"

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import (
    AllgatherOptions,
    AllreduceCoalescedOptions,
    AllreduceOptions,
    AllToAllOptions,
    BarrierOptions,
    BroadcastOptions,
    GatherOptions,
    ReduceOptions,
    ReduceScatterOptions,
    ScatterOptions,
)
from torch.autograd import profiler

from .. import _native
from . import _sparse
from ._base import FINISHED, GroupBase
from ._options import REDUCTIONS, gather_options, listed, nested, only, reduction_of
from ._tensors import pointer, pointers, usual_pointer
from ._work import Message, reworded

Tensors = Sequence[Tensor]


def _options(kind: type, opts: Any, more: Sequence[Any], named: dict[str, Any]) -> Any:
    return opts if type(opts) is kind else gather_options(kind, (opts, *more), named)


def _scale_in_place(options: Any, tensors: Tensors) -> str:
    """Apply PREMUL_SUM's factor, if any, and return the core's name for the reduction."""
    reduction, scaled = reduction_of(options, tensors)
    if scaled is not tensors:
        for tensor, values in zip(tensors, scaled, strict=True):
            with torch.inference_mode(tensor.is_inference()):
                tensor.data.copy_(values)
    return reduction


class TorchGroup(GroupBase):
    def _allreduce(self, tensors: Any, opts: Any = None, *more: Any, **named: Any) -> dist.Work:
        tensors, opts = listed(tensors), _options(AllreduceOptions, opts, more, named)
        tensor = only(tensors)
        memory = usual_pointer(tensor)
        if memory is None:
            if tensor.is_sparse:
                return self._allreduce_sparse(tensor, opts)
            memory = pointer(tensor)
        return self._issue(_native.all_reduce, (memory, _scale_in_place(opts, tensors)), tensors, opts)

    # The commonest call, a blocking one on a usual tensor, stays in C.
    allreduce = _native.AllReduceShortcut(
        _allreduce,
        _native.all_reduce,
        AllreduceOptions,
        REDUCTIONS,
        usual_pointer,
        profiler,
        FINISHED,
        reworded,
    )

    def _allreduce_sparse(self, tensor: Tensor, opts: Any) -> dist.Work:
        reduction = REDUCTIONS.get(hash(opts.reduceOp), "premul_sum")
        _sparse.check(tensor, reduction)
        # It takes two exchanges, and the line keeps other calls from getting between them.
        call = self._line.add(lambda: _sparse.all_reduce(tensor, reduction, self._group))
        return self._hand_out(call, [tensor], opts)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> dist.Work:
        opts = opts or AllreduceCoalescedOptions()
        arguments = (pointers(tensors), _scale_in_place(opts, tensors))
        return self._issue(_native.all_reduce_coalesced, arguments, tensors, opts)

    def reduce(self, tensors: Any, opts: Any = None, *more: Any, **named: Any) -> dist.Work:
        tensors, opts = listed(tensors), _options(ReduceOptions, opts, more, named)
        tensor, root = only(tensors), self._world_rank(opts.rootRank)
        if opts.rootRank == self._rank:
            memory, reduction = pointer(tensor), _scale_in_place(opts, tensors)
        else:
            reduction, (scaled,) = reduction_of(opts, tensors)
            memory = pointer(scaled, False)
        return self._issue(_native.reduce, (memory, root, reduction), tensors, opts)

    def broadcast(self, tensors: Any, opts: Any = None, *more: Any, **named: Any) -> dist.Work:
        tensors, opts = listed(tensors), _options(BroadcastOptions, opts, more, named)
        root = opts.rootRank
        arguments = (pointer(only(tensors), root != self._rank), self._world_rank(root))
        return self._issue(_native.broadcast, arguments, tensors, opts)

    def barrier(self, opts: Any = None, **named: Any) -> dist.Work:
        return self._issue(_native.barrier, (), (), _options(BarrierOptions, opts, (), named))

    def allgather(self, output_tensors: Any, input_tensors: Any, opts: Any = None, **named: Any) -> dist.Work:
        outputs = only(nested(output_tensors))
        arguments = (pointers(outputs), pointer(only(listed(input_tensors)), False))
        return self._issue(
            _native.all_gather, arguments, outputs, _options(AllgatherOptions, opts, (), named)
        )

    def all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> dist.Work:
        arguments = (pointer(output), pointer(input, False))
        return self._issue(_native.all_gather, arguments, (output,), opts or AllgatherOptions())

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> dist.Work:
        arguments = (pointers(outputs), pointers(inputs, False))
        return self._issue(_native.all_gather_coalesced, arguments, outputs, opts or AllgatherOptions())

    def allgather_coalesced(
        self, output_lists: Sequence[Tensors], input_list: Tensors, opts: Any = None
    ) -> dist.Work:
        lengths = [len(outputs) for outputs in output_lists]
        if lengths != [len(input_list)] * len(self._ranks):
            raise ValueError(
                f"all_gather_coalesced needs {len(self._ranks)} output lists, one for each rank, "
                f"of {len(input_list)} tensors each, but their lengths are {lengths}"
            )
        by_input = [pointers(outputs) for outputs in zip(*output_lists, strict=True)]
        return self._issue(
            _native.all_gather_coalesced,
            (by_input, pointers(input_list, False)),
            [tensor for outputs in output_lists for tensor in outputs],
            opts or AllgatherOptions(),
        )

    def reduce_scatter(
        self, output_tensors: Any, input_tensors: Any, opts: Any = None, *more: Any, **named: Any
    ) -> dist.Work:
        outputs, opts = listed(output_tensors), _options(ReduceScatterOptions, opts, more, named)
        reduction, inputs = reduction_of(opts, only(nested(input_tensors)))
        arguments = (pointer(only(outputs)), pointers(inputs, False), reduction)
        return self._issue(_native.reduce_scatter, arguments, outputs, opts)

    def reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> dist.Work:
        opts = opts or ReduceScatterOptions()
        reduction, (input,) = reduction_of(opts, (input,))
        arguments = (pointer(output), pointer(input, False), reduction)
        return self._issue(_native.reduce_scatter, arguments, (output,), opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> dist.Work:
        opts = opts or ReduceScatterOptions()
        reduction, inputs = reduction_of(opts, inputs)
        arguments = (pointers(outputs), pointers(inputs, False), reduction)
        return self._issue(_native.reduce_scatter_coalesced, arguments, outputs, opts)

    def gather(
        self, output_tensors: Any, input_tensors: Any, opts: Any = None, *more: Any, **named: Any
    ) -> dist.Work:
        opts = _options(GatherOptions, opts, more, named)
        outputs = only(nested(output_tensors)) if output_tensors else ()
        own = pointer(only(listed(input_tensors)), False)
        arguments = (own, pointers(outputs), self._world_rank(opts.rootRank))
        return self._issue(_native.gather, arguments, outputs, opts)

    def scatter(
        self, output_tensors: Any, input_tensors: Any, opts: Any = None, *more: Any, **named: Any
    ) -> dist.Work:
        outputs, opts = listed(output_tensors), _options(ScatterOptions, opts, more, named)
        inputs = only(nested(input_tensors)) if input_tensors else ()
        arguments = (pointer(only(outputs)), pointers(inputs, False), self._world_rank(opts.rootRank))
        return self._issue(_native.scatter, arguments, outputs, opts)

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: Sequence[int],
        input_split_sizes: Sequence[int],
        opts: Any = None,
        **named: Any,
    ) -> dist.Work:
        # The splits are copied, since the call may wait in the line while the program changes them.
        arguments = (pointer(output), pointer(input, False), [*output_split_sizes], [*input_split_sizes])
        opts = _options(AllToAllOptions, opts, (), named)
        return self._issue(_native.all_to_all_single, arguments, (output,), opts)

    def alltoall(self, output_tensors: Tensors, input_tensors: Tensors, opts: Any = None) -> dist.Work:
        arguments = (pointers(output_tensors), pointers(input_tensors, False))
        return self._issue(_native.all_to_all, arguments, output_tensors, opts or AllToAllOptions())

    def send(self, tensors: Tensors, dstRank: int, tag: int) -> dist.Work:
        work = _native.isend(pointer(only(tensors), False), self._world_rank(dstRank), self._group, tag)
        return self._noted(Message(work, tensors, self._ranks))

    def recv(self, tensors: Tensors, srcRank: int, tag: int) -> dist.Work:
        work = _native.irecv(pointer(only(tensors)), self._world_rank(srcRank), self._group, tag)
        return self._noted(Message(work, tensors, self._ranks))

    def recv_anysource(self, tensors: Tensors, tag: int) -> dist.Work:
        work = _native.irecv(pointer(only(tensors)), None, self._group, tag)
        return self._noted(Message(work, tensors, self._ranks))

    # The names of earlier releases, which libraries still call.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

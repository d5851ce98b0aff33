"""PyTorch's process-group calls in terms of the core's.

Most methods have a long form that ends in an options object, and a short one with bare tensors and with a
root, a reduction and a time-out in its place. C++ and the functions of torch.distributed use the long one.

The calls that raise their outputs' version counters are those in which Gloo does.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch.distributed as dist
from torch import Tensor
from torch._C import _increment_version as mark_changed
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
from . import _monitored_barrier, _sparse
from ._issuer import FINISHED, Issuer, overwrite
from ._options import REDUCTIONS, gather_options, listed, nested, only, reduction_of, scaled, scales
from ._tensors import Form, pointer_maker, source, target
from ._work import NO_TIMEOUT, Message, reworded

Tensors = Sequence[Tensor]
_AVERAGE = hash(dist.ReduceOp(dist.ReduceOp.AVG))


def read_options(kind: type, opts: Any, more: Sequence[Any], named: dict[str, Any]) -> Any:
    return opts if type(opts) is kind else gather_options(kind, (opts, *more), named)


def scale_in_place(options: Any, tensors: Tensors) -> None:
    for tensor, values in zip(tensors, scaled(options, tensors), strict=True):
        if values is not tensor:
            overwrite(tensor, values)


# For each call: its options, its reductions, its numbers of tensors and of splits, and whether it raises the
# output's version.
_SHORTCUTS: dict[Callable[..., Any], tuple[type, dict[int, str] | None, int, int, bool]] = {
    _native.all_reduce: (AllreduceOptions, REDUCTIONS, 1, 0, False),
    _native.all_gather: (AllgatherOptions, None, 2, 0, True),
    _native.reduce_scatter: (ReduceScatterOptions, REDUCTIONS, 2, 0, True),
    _native.all_to_all_single: (AllToAllOptions, None, 2, 2, False),
}


def with_shortcut(general: Callable[..., dist.Work], call: Callable[..., Any], form: Form = Form.READ) -> Any:
    """The commonest calls stay in C while they block and their tensors are plain."""
    parts = (pointer_maker(form | Form.QUICK), profiler, FINISHED, reworded, mark_changed)
    return _native.Shortcut(general, call, *_SHORTCUTS[call], *parts)


class Calls(Issuer):
    # The memory of a tensor that is read, and of one that is written; then the same in a one-to-one copy.
    _source, _target = staticmethod(source), staticmethod(target)
    _copy_source, _copy_target = _source, _target

    def _sources(self, tensors: Tensors) -> list[Any]:
        return [*map(self._source, tensors)]

    def _targets(self, tensors: Tensors) -> list[Any]:
        return [*map(self._target, tensors)]

    def _change(
        self, call: Callable[..., Any], arguments: tuple[Any, ...], outputs: Tensors, opts: Any
    ) -> dist.Work:
        work = self._issue(call, arguments, outputs, opts)
        mark_changed(outputs)
        return work

    def _reduce_in_place(
        self, call: Callable[..., Any], arguments: tuple[Any, ...], tensors: Tensors, opts: Any
    ) -> dist.Work:
        arguments = (*arguments, reduction_of(opts, tensors))
        if not scales(opts):
            averages = hash(opts.reduceOp) == _AVERAGE
            return (self._change if averages else self._issue)(call, arguments, tensors, opts)

        def steps() -> None:
            scale_in_place(opts, tensors)
            self._issue_now(call, arguments)

        return self._in_steps(steps, tensors, opts)

    def _issue_now(self, call: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        call(*arguments, self._group)

    def _allreduce(self, tensors: Any, opts: Any = None, *more: Any, **named: Any) -> dist.Work:
        tensors, opts = listed(tensors), read_options(AllreduceOptions, opts, more, named)
        tensor = only(tensors)
        if tensor.is_sparse:
            reduction = REDUCTIONS.get(hash(opts.reduceOp), "premul_sum")
            _sparse.check(tensor, reduction)
            return self._in_steps(lambda: _sparse.all_reduce(tensor, reduction, self._group), tensors, opts)
        return self._reduce_in_place(_native.all_reduce, (self._target(tensor),), tensors, opts)

    allreduce = with_shortcut(_allreduce, _native.all_reduce)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any = None) -> dist.Work:
        opts = opts or AllreduceCoalescedOptions()
        work = self._reduce_in_place(_native.all_reduce_coalesced, (self._targets(tensors),), tensors, opts)
        mark_changed(tensors)
        return work

    def reduce(self, tensors: Any, opts: Any = None, *more: Any, **named: Any) -> dist.Work:
        tensors, opts = listed(tensors), read_options(ReduceOptions, opts, more, named)
        tensor, root = only(tensors), self._world_rank(opts.rootRank)
        if opts.rootRank == self._rank:
            return self._reduce_in_place(_native.reduce, (self._target(tensor), root), tensors, opts)
        reduction = reduction_of(opts, tensors)
        arguments = (self._source(*scaled(opts, tensors)), root, reduction)
        return self._issue(_native.reduce, arguments, tensors, opts)

    def broadcast(self, tensors: Any, opts: Any = None, *more: Any, **named: Any) -> dist.Work:
        tensors, opts = listed(tensors), read_options(BroadcastOptions, opts, more, named)
        root = opts.rootRank
        memory = (self._copy_source if root == self._rank else self._copy_target)(only(tensors))
        return self._issue(_native.broadcast, (memory, self._world_rank(root)), tensors, opts)

    def barrier(self, opts: Any = None, **named: Any) -> dist.Work:
        opts = read_options(BarrierOptions, opts, (), named)
        if opts.timeout > NO_TIMEOUT:
            return self._hand_out(_native.barrier(self._group, async_op=True), (), opts)
        return self._issue(_native.barrier, (), (), opts)

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        timeout = getattr(timeout, "timeout", timeout)  # C++ passes options
        given = timeout is not None and timeout >= NO_TIMEOUT
        seconds = timeout.total_seconds() if given else self._group._timeout
        _monitored_barrier.monitored_barrier(self._group, seconds, wait_all_ranks)

    def allgather(self, output_tensors: Any, input_tensors: Any, opts: Any = None, **named: Any) -> dist.Work:
        outputs, opts = only(nested(output_tensors)), read_options(AllgatherOptions, opts, (), named)
        arguments = (self._targets(outputs), self._source(only(listed(input_tensors))))
        return self._change(_native.all_gather, arguments, outputs, opts)

    def _all_gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> dist.Work:
        arguments = (self._target(output), self._source(input))
        return self._change(_native.all_gather, arguments, (output,), opts or AllgatherOptions())

    all_gather_single = with_shortcut(_all_gather_single, _native.all_gather)

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> dist.Work:
        arguments = (self._targets(outputs), self._sources(inputs))
        return self._change(_native.all_gather_coalesced, arguments, outputs, opts or AllgatherOptions())

    def allgather_coalesced(
        self, output_lists: Sequence[Tensors], input_list: Tensors, opts: Any = None
    ) -> dist.Work:
        lengths = [len(outputs) for outputs in output_lists]
        if lengths != [len(input_list)] * len(self._ranks):
            raise ValueError(
                f"all_gather_coalesced needs {len(self._ranks)} output lists, one for each rank, "
                f"of {len(input_list)} tensors each, but their lengths are {lengths}"
            )
        by_input = [self._targets(outputs) for outputs in zip(*output_lists, strict=True)]
        arguments, opts = (by_input, self._sources(input_list)), opts or AllgatherOptions()
        outputs = [tensor for outputs in output_lists for tensor in outputs]
        return self._change(_native.all_gather_coalesced, arguments, outputs, opts)

    def reduce_scatter(
        self, output_tensors: Any, input_tensors: Any, opts: Any = None, *more: Any, **named: Any
    ) -> dist.Work:
        outputs, opts = listed(output_tensors), read_options(ReduceScatterOptions, opts, more, named)
        reduction, inputs = reduction_of(opts, outputs), scaled(opts, only(nested(input_tensors)))
        arguments = (self._target(only(outputs)), self._sources(inputs), reduction)
        return self._change(_native.reduce_scatter, arguments, outputs, opts)

    def _reduce_scatter_single(self, output: Tensor, input: Tensor, opts: Any = None) -> dist.Work:
        opts = opts or ReduceScatterOptions()
        reduction = reduction_of(opts, (input,))
        arguments = (self._target(output), self._source(*scaled(opts, (input,))), reduction)
        return self._change(_native.reduce_scatter, arguments, (output,), opts)

    reduce_scatter_single = with_shortcut(_reduce_scatter_single, _native.reduce_scatter)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> dist.Work:
        opts = opts or ReduceScatterOptions()
        reduction = reduction_of(opts, inputs)
        arguments = (self._targets(outputs), self._sources(scaled(opts, inputs)), reduction)
        return self._change(_native.reduce_scatter_coalesced, arguments, outputs, opts)

    def gather(
        self, output_tensors: Any, input_tensors: Any, opts: Any = None, *more: Any, **named: Any
    ) -> dist.Work:
        opts = read_options(GatherOptions, opts, more, named)
        outputs = only(nested(output_tensors)) if output_tensors else ()
        own = self._source(only(listed(input_tensors)))
        arguments = (own, self._targets(outputs), self._world_rank(opts.rootRank))
        return self._change(_native.gather, arguments, outputs, opts)

    def gather_single(self, output: Tensor, input: Tensor, opts: Any = None) -> dist.Work:
        opts, size = opts or GatherOptions(), len(self._ranks)
        if opts.rootRank != self._rank:
            return self.gather([], [input], opts)
        if output.numel() != size * input.numel() or not output.is_contiguous():
            raise ValueError(
                f"the output must be contiguous and hold {size} inputs of shape {tuple(input.shape)}, "
                f"but has shape {tuple(output.shape)} and strides {output.stride()}"
            )
        return self.gather([output.detach().view(size, *input.shape).unbind()], [input], opts)

    def scatter(
        self, output_tensors: Any, input_tensors: Any, opts: Any = None, *more: Any, **named: Any
    ) -> dist.Work:
        outputs, opts = listed(output_tensors), read_options(ScatterOptions, opts, more, named)
        inputs = only(nested(input_tensors)) if input_tensors else ()
        arguments = (self._target(only(outputs)), self._sources(inputs), self._world_rank(opts.rootRank))
        return self._issue(_native.scatter, arguments, outputs, opts)

    def _all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_split_sizes: Sequence[int],
        input_split_sizes: Sequence[int],
        opts: Any = None,
        **named: Any,
    ) -> dist.Work:
        # The splits are copied, since the call may wait in the queue while the program changes them.
        arguments = (self._target(output), self._source(input), [*output_split_sizes], [*input_split_sizes])
        opts = read_options(AllToAllOptions, opts, (), named)
        return self._issue(_native.all_to_all_single, arguments, (output,), opts)

    all_to_all_single = with_shortcut(_all_to_all_single, _native.all_to_all_single)

    def alltoall(self, output_tensors: Tensors, input_tensors: Tensors, opts: Any = None) -> dist.Work:
        arguments = (self._targets(output_tensors), self._sources(input_tensors))
        return self._change(_native.all_to_all, arguments, output_tensors, opts or AllToAllOptions())

    def send(self, tensors: Tensors, dstRank: int, tag: int) -> dist.Work:
        work = _native.isend(self._copy_source(only(tensors)), self._world_rank(dstRank), self._group, tag)
        return self._added_to_batch(Message(work, tensors, self._ranks))

    def recv(self, tensors: Tensors, srcRank: int, tag: int) -> dist.Work:
        work = self._receive(only(tensors), self._world_rank(srcRank), tag)
        return self._added_to_batch(Message(work, tensors, self._ranks))

    def recv_anysource(self, tensors: Tensors, tag: int) -> dist.Work:
        return self._added_to_batch(Message(self._receive(only(tensors), None, tag), tensors, self._ranks))

    def _receive(self, tensor: Tensor, sender: int | None, tag: int) -> Any:
        return _native.irecv(target(tensor), sender, self._group, tag)


MESSAGES = ("send", "recv", "recv_anysource")
COLLECTIVES = (
    *("allreduce", "allreduce_coalesced", "reduce", "broadcast", "barrier", "gather", "gather_single"),
    *("allgather", "allgather_coalesced", "all_gather_single", "all_gather_single_coalesced", "scatter"),
    *("reduce_scatter", "reduce_scatter_single", "reduce_scatter_single_coalesced"),
    *("alltoall", "all_to_all_single"),
)
# The names of earlier releases of PyTorch, which libraries still call.
ALIASES = {
    "_allgather_base": "all_gather_single",
    "allgather_into_tensor_coalesced": "all_gather_single_coalesced",
    "_reduce_scatter_base": "reduce_scatter_single",
    "reduce_scatter_tensor_coalesced": "reduce_scatter_single_coalesced",
    "alltoall_base": "all_to_all_single",
    "gather_into_tensor": "gather_single",
}

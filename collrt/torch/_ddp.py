"""Makes DistributedDataParallel's gradient buckets zero-copy. Its reducer allocates them in C++ and has no
hook for that, so each is moved into shared memory when its first all-reduce has ended."""

from collections.abc import Sequence
from types import FrameType

import torch
from torch import Tensor

from ._future import CallFuture
from ._memory import move_to_shared_memory

_USES_OF_A_TEMPORARY = 2  # of its storage: by the tensor, and by the storage's Python object


def is_reducer(caller: FrameType | None) -> bool:
    """Whether a future is asked for by C++ in a backward pass, as only the reducer does."""
    return (
        caller is not None
        and caller.f_code.co_name == "_engine_run_backward"
        and torch._C._current_graph_task_id() != -1
    )


def finish_with_backward(future: CallFuture, tensors: Sequence[Tensor]) -> None:
    """Wait for the call at the end of the backward pass, just before the reducer does.

    The reducer would sleep until two other threads had run, and would hold back signal handlers. This
    thread drives the call instead.
    """

    def finish() -> None:
        if future.settle() and len(tensors) == 1 and not tensors[0].is_sparse:
            storage = tensors[0].untyped_storage()
            # A bucket has a view for each gradient. A compression hook's copy has none.
            if torch._C._storage_Use_Count(storage._cdata) > _USES_OF_A_TEMPORARY:
                move_to_shared_memory(storage)

    torch.autograd.Variable._execution_engine.queue_callback(finish)

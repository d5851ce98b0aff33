"""How a group's calls reach the core: at once, async, behind callbacks, or with a time-out of their own."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd import profiler

from .._api.group import ProcessGroup
from .._diagnostics.errors import CollectiveTimeoutError
from .._platform.settings import timeout_seconds
from ._callbacks import CallbackQueue
from ._timeouts import outlasting
from ._work import Batch, Collective, Finished, Handle, TimedCollective, reworded

FINISHED = Finished()


def _profiled(call: Callable[..., Any]) -> Callable[..., Any]:
    def recorded(*arguments: Any) -> Any:
        with profiler.record_function(f"collrt:{call.__name__}"):
            return call(*arguments)

    return recorded


def overwrite(tensor: Tensor, values: Tensor) -> None:
    """Copy as the core does, unseen by autograd."""
    with torch.inference_mode(tensor.is_inference()):
        tensor.data.copy_(values)


class Issuer:
    def __init__(self, group: ProcessGroup) -> None:
        assert group.rank is not None
        self._group, self._rank, self._ranks = group, group.rank, group.ranks
        self._callbacks = CallbackQueue()
        self._batch: list[Handle] | None = None

    def _issue(
        self, call: Callable[..., Any], arguments: tuple[Any, ...], outputs: Sequence[Tensor], options: Any
    ) -> dist.Work:
        """`call` takes the arguments, then the group and async_op."""
        if profiler._is_profiler_enabled:
            call = _profiled(call)
        if self._callbacks.busy:
            return self._in_steps(lambda: call(*arguments, self._group, True), outputs, options)
        if options.asyncOp:
            return self._hand_out(call(*arguments, self._group, True), outputs, options)
        try:
            call(*arguments, self._group)
        except CollectiveTimeoutError as error:
            raise reworded(error) from None  # type: ignore[misc]
        return FINISHED

    def _in_steps(self, steps: Callable[[], Any], outputs: Sequence[Tensor], options: Any) -> dist.Work:
        """Run `steps` as one call: no other collective of the group gets between them.

        They make blocking calls, but may return the Work of an async one as their last.
        """
        return self._hand_out(self._callbacks.add(steps), outputs, options)

    def _hand_out(self, call: Any, outputs: Sequence[Tensor], options: Any) -> dist.Work:
        seconds = options.timeout.total_seconds()
        handle = (
            TimedCollective(call, outputs, self._callbacks).limit(seconds, self._group)
            if seconds > 0
            else Collective(call, outputs, self._callbacks)
        )
        if not options.asyncOp:
            with outlasting(self._group, seconds):
                handle.wait()
        return self._added_to_batch(handle)

    def _added_to_batch(self, handle: Handle) -> Handle:
        if self._batch is not None:
            self._batch.append(handle)
        return handle

    def _world_rank(self, rank: int) -> int:
        if not 0 <= rank < len(self._ranks):
            raise ValueError(f"the group has ranks 0 to {len(self._ranks) - 1}, not {rank}")
        return self._ranks[rank]

    def start_coalescing(self, device: torch.device | None = None) -> None:
        self._batch = []

    def end_coalescing(self, device: torch.device | None = None) -> dist.Work:
        handles, self._batch = self._batch or [], None
        return Batch(handles, self._callbacks)

    def set_timeout(self, timeout: datetime.timedelta) -> None:
        self._group._change_timeout(timeout_seconds(timeout))

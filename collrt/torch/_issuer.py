"""How a group's calls reach the core: at once, async, in several steps, or with a time-out of their own."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd import profiler

from .. import _native
from .._api.group import ProcessGroup
from .._api.operation import raise_shared, start
from .._diagnostics.errors import CollectiveTimeoutError, MismatchError
from .._platform.settings import timeout_seconds
from ._future import IN_TURN
from ._tensors import target
from ._timeouts import outlasting
from ._work import NO_TIMEOUT, Batch, Collective, Finished, Handle, TimedCollective, reworded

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
        self._batch: list[Handle] | None = None

    def _issue(
        self, call: Callable[..., Any], arguments: tuple[Any, ...], outputs: Sequence[Tensor], options: Any
    ) -> dist.Work:
        """`call` takes the arguments, then the group and async_op."""
        if profiler._is_profiler_enabled:
            call = _profiled(call)
        if options.asyncOp:
            return self._hand_out(call(*arguments, self._group, True), outputs, options)
        try:
            call(*arguments, self._group)
        except CollectiveTimeoutError as error:
            raise reworded(error) from None  # type: ignore[misc]
        return FINISHED

    def _in_steps(self, steps: Callable[[], Any], outputs: Sequence[Tensor], options: Any) -> dist.Work:
        """Run `steps`, which make blocking calls, as one call: after earlier ones, and with none between."""

        def run() -> list[Any]:
            _native.await_submitted(self._group)
            try:
                steps()
            except (TypeError, ValueError, MismatchError) as error:  # they leave no peer in mid-call
                raise_shared(error)
            return []

        if not options.asyncOp and options.timeout <= NO_TIMEOUT:  # it needs no thread
            _native.await_operations(self._group, None)
            return Issuer._issue(self, lambda _: IN_TURN(run), (), outputs, options)
        written = tuple(target(tensor) for tensor in outputs if not tensor.is_sparse)
        return self._hand_out(start(IN_TURN, self._group, run, written), outputs, options)

    def _hand_out(self, work: Any, outputs: Sequence[Tensor], options: Any) -> dist.Work:
        seconds, parts = options.timeout.total_seconds(), (work, outputs, self._group)
        handle = TimedCollective(*parts).limit(seconds) if seconds > 0 else Collective(*parts)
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
        return Batch(handles, self._group)

    def set_timeout(self, timeout: datetime.timedelta) -> None:
        self._group._change_timeout(timeout_seconds(timeout))

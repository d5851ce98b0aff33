"""What a PyTorch process group needs beside its calls: a name, a way to issue them, and an end."""

from __future__ import annotations

import datetime
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import Store
from torch.autograd import profiler

from .._api.group import ProcessGroup
from .._diagnostics.errors import CollectiveTimeoutError
from .._platform.settings import timeout_seconds
from ._line import Line
from ._work import NO_TIMEOUT, Batch, Collective, Finished, Handle, TimedCollective, reworded

FINISHED = Finished()


def _profiled(call: Callable[..., Any]) -> Callable[..., Any]:
    def recorded(*arguments: Any) -> Any:
        with profiler.record_function(f"collrt:{call.__name__}"):
            return call(*arguments)

    return recorded


class GroupBase(dist.ProcessGroup):
    def __init__(self, group: ProcessGroup, store: Store, close: Callable[[Any, bool], None]) -> None:
        assert group.rank is not None
        super().__init__(group.rank, group.size)  # type: ignore[call-arg]
        # Distributed checkpoints ask which devices a group serves.
        self._register_backend(torch.device("cpu"), dist.ProcessGroup.BackendType.CUSTOM, None)
        self._group, self._store, self._close = group, store, close
        self._rank, self._ranks = group.rank, group.ranks
        self._line = Line()
        self._batch: list[Handle] | None = None
        self._name = self._description = ""

    def _issue(
        self, call: Callable[..., Any], arguments: tuple[Any, ...], outputs: Sequence[Tensor], options: Any
    ) -> dist.Work:
        """`call` takes the arguments, then the group and async_op."""
        if profiler._is_profiler_enabled:
            call = _profiled(call)
        if self._line.busy:
            return self._hand_out(
                self._line.add(lambda: call(*arguments, self._group, True)), outputs, options
            )
        if options.asyncOp or options.timeout > NO_TIMEOUT:
            return self._hand_out(call(*arguments, self._group, True), outputs, options)
        try:
            call(*arguments, self._group)
        except CollectiveTimeoutError as error:
            raise reworded(error) from None
        return FINISHED

    def _hand_out(self, call: Any, outputs: Sequence[Tensor], options: Any) -> dist.Work:
        seconds = options.timeout.total_seconds()
        handle = (
            TimedCollective(call, outputs, self._line).limit(seconds, self._group)
            if seconds > 0
            else Collective(call, outputs, self._line)
        )
        if not options.asyncOp:
            self._wait(handle, seconds)
        return self._noted(handle)

    def _wait(self, handle: Handle, seconds: float) -> None:
        """A call's own time-out holds even if it is longer than the group's."""
        usual = self._group._timeout
        if seconds <= usual:
            handle.wait()
            return
        self._group._change_timeout(math.inf)
        try:
            handle.wait()
        finally:
            self._group._change_timeout(usual)

    def _noted(self, handle: Handle) -> Handle:
        if self._batch is not None:
            self._batch.append(handle)
        return handle

    def _world_rank(self, rank: int) -> int:
        if not 0 <= rank < len(self._ranks):
            raise ValueError(f"the group has ranks 0 to {len(self._ranks) - 1}, not {rank}")
        return self._ranks[rank]

    def _start_coalescing(self, device: torch.device) -> None:
        self._batch = []

    def _end_coalescing(self, device: torch.device) -> dist.Work:
        handles, self._batch = self._batch or [], None
        return Batch(handles, self._line)

    def set_timeout(self, timeout: datetime.timedelta) -> None:
        self._group._change_timeout(timeout_seconds(timeout))

    def shutdown(self) -> None:
        self._close(self, True)

    def abort(self) -> None:
        self._close(self, False)

    def get_group_store(self) -> Store:
        return self._store

    def _refuse_to_derive(self, *arguments: Any, **named: Any) -> NoReturn:
        raise RuntimeError("the collrt backend cannot split or merge groups; use dist.new_group")

    # PyTorch's own would crash for want of a C++ backend object.
    split_group = splitGroup = merge_remote_group = mergeRemoteGroup = _refuse_to_derive

    def getBackendName(self) -> str:
        return "collrt"

    _get_backend_name = getBackendName

    # PyTorch keeps these two in a C++ backend object, which this group lacks.
    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

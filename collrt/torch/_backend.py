"""The c10d backend, which PyTorch's dispatcher calls. Python can subclass one from PyTorch 2.14."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Backend as C10dBackend
from torch.distributed import distributed_c10d as c10d

from .. import _native
from .._platform.settings import timeout_seconds
from ._calls import ALIASES, COLLECTIVES, MESSAGES
from ._memory import new_buffer
from ._open_group import OpenGroup

HAS_PYTHON_BACKENDS = C10dBackend.__init__.__doc__ is not None and "rank" in C10dBackend.__init__.__doc__
_create_shrunk_group: Any = getattr(c10d, "_create_shrunk_process_group", None)
_this_thread = threading.local()


@contextlib.contextmanager
def recording_work() -> Iterator[list[dist.Work]]:
    """Collects the works that backends return on this thread.

    The dispatcher hands back a wrapper in their place, which in PyTorch 2.14 can only be waited for.
    """
    outer, _this_thread.works = getattr(_this_thread, "works", None), []
    try:
        yield _this_thread.works
    finally:
        _this_thread.works = outer


class _Methods:
    """All of a backend but its base class. C++ looks its methods up by name on the instance."""

    supports_coalescing = False  # batches of messages are as quick one by one

    def _serve(self, group: OpenGroup) -> None:
        self._open, self._collectives = group, 0
        for name in (*COLLECTIVES, *MESSAGES, *ALIASES):
            call = getattr(group.calls, ALIASES.get(name, name))
            setattr(self, name, partial(self._make_call, call, name not in MESSAGES))
        self.allreduce_sparse = partial(self._make_call, group.calls.allreduce, True)
        self.monitored_barrier = group.calls.monitored_barrier
        self.start_coalescing, self.end_coalescing = group.calls.start_coalescing, group.calls.end_coalescing
        self.set_timeout = self._set_default_timeout = group.calls.set_timeout

    def _make_call(self, call: Callable[..., Any], counts: bool, /, *arguments: Any, **named: Any) -> Any:
        work = call(*arguments, **named)
        self._collectives += counts
        if (works := getattr(_this_thread, "works", None)) is not None:
            works.append(work)
        return work

    def _get_sequence_number_for_group(self) -> int:
        """The debug wrapper compares this between ranks."""
        return self._collectives

    def _set_sequence_number_for_group(self) -> None:
        pass

    def getBackendName(self) -> str:
        return "collrt"

    def supports_tensor_alloc(self, device: object) -> bool:
        """Python callers pass a device. C++ passes an index, and then arguments that Python cannot take."""
        return isinstance(device, torch.device) and device.type == "cpu"

    def allocate_tensor(self, size: int, *, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
        return new_buffer(size, dtype)

    def shutdown(self) -> None:
        self._open.close(finish_work=True)
        _native.drop_buffers()

    def abort(self) -> None:
        self._open.close(finish_work=False)
        _native.drop_buffers()


class Backend(_Methods, C10dBackend):  # type: ignore[misc, unused-ignore]
    supports_splitting = True
    supports_shrinking = _create_shrunk_group is not None

    def __init__(self, group: OpenGroup) -> None:
        C10dBackend.__init__(self, group.core.rank, group.core.size)  # type: ignore[arg-type]
        self._serve(group)
        self._options = C10dBackend.Options("collrt")

    @property
    def options(self) -> Any:
        return self._options

    def split(self, store: object, ranks: Sequence[int], options: Any) -> Backend | None:
        if self._open.core.rank not in ranks:
            return None
        return Backend(self._open.split(ranks, timeout_seconds(options._timeout)))

    def shrink(self, ranks_to_exclude: Sequence[int], shrink_flags: int = 0, options: Any = None) -> Backend:
        timeout = timeout_seconds(options._timeout) if options else self._open.core._timeout
        survivors = self._open.shrink(ranks_to_exclude, timeout)
        if shrink_flags == c10d.SHRINK_ABORT:
            self.abort()
        c10d._create_shrunk_process_group = _create_shrunk_group_of_any_type
        return Backend(survivors)


def _create_shrunk_group_of_any_type(new_backend: Any, *arguments: Any, **named: Any) -> Any:
    """PyTorch files any shrunken CPU backend as Gloo's, and DDP would then crash by taking it for one."""
    group = _create_shrunk_group(new_backend, *arguments, **named)
    if isinstance(new_backend, Backend):
        group._register_backend(torch.device("cpu"), dist.ProcessGroup.BackendType.CUSTOM, new_backend)
        group._set_default_backend(dist.ProcessGroup.BackendType.CUSTOM)
    return group


class BackendStandIn(_Methods):
    """What `_get_backend` returns in PyTorch 2.13, for its Python callers."""

    supports_splitting = supports_time_estimate = supports_shrinking = False

    def __init__(self, group: OpenGroup) -> None:
        self._serve(group)
        self.rank, self.size = lambda: group.core.rank, lambda: group.core.size
        self.name = self._get_backend_name = self.getBackendName

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`_set_pg_timeout` skips every CPU backend that is not an instance of Gloo's."""
        return getattr(dist, "ProcessGroupGloo", BackendStandIn)

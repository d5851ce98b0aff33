"""The process group that programs get. A call on plain tensors goes straight to the core.

PyTorch's dispatcher costs more than a small call does, so a call goes through it only if something there
must see it: a dispatch mode, a tracer, a tensor subclass or another device, a hook, or the debug wrapper.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import DebugLevel, PrefixStore, Store, get_debug_level
from torch.distributed import distributed_c10d as c10d
from torch.utils import _python_dispatch

from .. import _native
from ._backend import Backend, BackendStandIn, recording_work
from ._calls import ALIASES, COLLECTIVES, MESSAGES
from ._open_group import OpenGroup
from ._tensors import tensors_in

CPU = torch.device("cpu")
_CUSTOM, _GLOO = dist.ProcessGroup.BackendType.CUSTOM, dist.ProcessGroup.BackendType.GLOO
# Whether a dispatch mode is on: the flag also covers those before dispatch, but is shared between threads.
_OBSERVERS = (
    torch._C._len_torch_dispatch_stack,
    partial(getattr, _python_dispatch, "_is_in_torch_dispatch_mode"),
    torch._C._is_tracing,
)


def _has_no_data(tensor: Tensor) -> bool:
    return tensor.is_meta or isinstance(tensor, torch._subclasses.FakeTensor)


class GroupBase(dist.ProcessGroup):
    def __init__(self, group: OpenGroup, options: Any, backend: Backend | BackendStandIn) -> None:
        rank, size = options.group_rank, options.group_size
        super().__init__(rank, size)  # type: ignore[call-arg]
        self._open, self._options, self._backend = group, options, backend
        # The dispatcher's way in. On this object itself, PyTorch's methods would come back to ours.
        self._plain = dist.ProcessGroup(options.store, rank, size)
        calls = group.calls
        for name in (*COLLECTIVES, *MESSAGES):
            dispatch = partial(self._dispatch, name)
            router = _native.Router(getattr(calls, name), dispatch, _OBSERVERS, self._is_foreign)
            self._set_method(name, router)
        for name in "monitored_barrier", "set_timeout", "start_coalescing", "end_coalescing":
            self._set_method(name, getattr(calls, name))
        self._set_method("_start_coalescing", calls.start_coalescing)
        self._set_method("_end_coalescing", calls.end_coalescing)
        self._set_method("shutdown", backend.shutdown)
        self._set_method("abort", backend.abort)

    def _set_method(self, name: str, method: Callable[..., Any]) -> None:
        for spelling in (name, *(alias for alias, target in ALIASES.items() if target == name)):
            setattr(self, spelling, method)

    def _dispatch(self, name: str, /, *arguments: Any, **named: Any) -> Any:
        raise NotImplementedError

    def _is_foreign(self, *arguments: Any, **named: Any) -> bool:
        """Whether the dispatcher may know what to do with arguments that the core has refused."""
        tensors = tensors_in(*arguments, **named)
        return any(map(_has_no_data, tensors)) or self._leave_to_gloo(tensors)

    def _leave_to_gloo(self, tensors: list[Tensor]) -> bool:
        """A group that stands in for Gloo's makes a real one when it first meets a GPU's tensors."""
        device = next((each.device for each in tensors if not (each.is_cpu or _has_no_data(each))), CPU)
        if device.type not in (self._open.gloo_devices or ()):
            return False
        if torch.device(device.type) not in self._plain._device_types:
            store = PrefixStore(f"{device.type}/", self._options.store)
            gloo = dist.ProcessGroupGloo(store, self.rank(), self.size(), self._options.timeout)
            self._plain._register_backend(device, _GLOO, gloo)
        return True

    def get_group_store(self) -> Store:
        return self._options.store  # type: ignore[no-any-return]

    def getBackendName(self) -> str:
        """For C++, which takes a group named "gloo" to hold Gloo's own object."""
        return "collrt"

    def name(self) -> str:
        return self._open.name

    _get_backend_name = name


class Group(GroupBase):
    """For PyTorch 2.14 and later, where the dispatcher reaches our backend."""

    def __init__(self, group: OpenGroup, options: Any) -> None:
        super().__init__(group, options, Backend(group))
        backend: Any = self._backend
        if get_debug_level() == DebugLevel.DETAIL:
            place = (options.store, options.group_rank, options.group_size)
            backend = c10d._create_process_group_wrapper(backend, options.group_id, *place, options.timeout)
            self._always_dispatch()
        for each in self, self._plain:
            each._register_backend(CPU, _CUSTOM, backend)
            each._set_default_backend(_CUSTOM)
        if os.environ.get("TORCH_DIST_NAN_CHECK") == "1":
            c10d.NanCheckHook.attach(self._plain)  # type: ignore[attr-defined]
            self._always_dispatch()
        for stage in "pre", "post":
            setattr(self, f"register_{stage}_hook", partial(self._add_hook, f"register_{stage}_hook"))
            setattr(self, f"unregister_{stage}_hook", getattr(self._plain, f"unregister_{stage}_hook"))

    # PyTorch's own would crash for want of a store in this object.
    def split_group(self, *arguments: Any, **named: Any) -> Any:
        return self._plain.split_group(*arguments, **named)

    def merge_remote_group(self, *arguments: Any, **named: Any) -> Any:
        return self._plain.merge_remote_group(*arguments, **named)

    def _always_dispatch(self) -> None:
        for name in (*COLLECTIVES, *MESSAGES):
            self._set_method(name, partial(self._dispatch, name))

    def _add_hook(self, register: str, /, *arguments: Any, **named: Any) -> Any:
        self._always_dispatch()
        return getattr(self._plain, register)(*arguments, **named)

    def _dispatch(self, name: str, /, *arguments: Any, **named: Any) -> Any:
        self._leave_to_gloo(tensors_in(*arguments, **named))
        with recording_work() as ours:
            work = getattr(self._plain, name)(*arguments, **named)
        return ours[0] if len(ours) == 1 and self._returns_own_work() else work

    def _returns_own_work(self) -> bool:
        """PyTorch's wrapper must be the one that is waited for while it tracks works by their tensors."""
        return not torch._C._distributed_c10d._allow_inflight_collective_as_graph_input()

    def _is_foreign(self, *arguments: Any, **named: Any) -> bool:
        """A tensor subclass may implement collectives. DTensor does not, and our error says what to do."""
        return super()._is_foreign(*arguments, **named) or any(
            type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
            and type(tensor).__name__ not in ("DTensor", "AsyncCollectiveTensor")
            for tensor in tensors_in(*arguments, **named)
        )


class GroupWithoutBackend(GroupBase):
    """For PyTorch 2.13, where the dispatcher can serve only tensors without data."""

    def __init__(self, group: OpenGroup, options: Any) -> None:
        super().__init__(group, options, BackendStandIn(group))
        self._register_backend(CPU, _CUSTOM, None)  # distributed checkpoints ask which devices it serves
        self._name = self._description = ""

    def _dispatch(self, name: str, /, *arguments: Any, **named: Any) -> Any:
        from torch.fx.experimental.proxy_tensor import get_proxy_mode

        if torch._C._is_tracing() or get_proxy_mode():
            raise RuntimeError(
                f"{name} on a collrt group cannot be traced before PyTorch 2.14; upgrade, or use "
                "torch.compile or torch.distributed._functional_collectives, which work"
            )
        is_fake = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
        callee = self._plain if is_fake or self._is_foreign(*arguments, **named) else self._open.calls
        return getattr(callee, name)(*arguments, **named)

    def _get_backend(self, device: torch.device) -> Any:
        return self._backend if torch.device(device).type == "cpu" else self._plain._get_backend(device)

    def _refuse_to_derive(self, *arguments: Any, **named: Any) -> NoReturn:
        raise RuntimeError("collrt cannot split or merge groups before PyTorch 2.14; use dist.new_group")

    # PyTorch's own would crash for want of a C++ backend object.
    split_group = splitGroup = merge_remote_group = mergeRemoteGroup = _refuse_to_derive

    # PyTorch keeps these two in that object.
    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

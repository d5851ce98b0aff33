"""Fast, deterministic collectives between Python processes, through shared memory."""

# Names load at first use, so the launcher and the pytest and PyTorch plugins never pay for NumPy.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import functional, jagged, sharding
    from ._api.group import ProcessGroup
    from ._api.init import (
        get_rank,
        get_world_size,
        init,
        is_initialized,
        new_group,
        outstanding,
        shutdown,
        wait_all,
    )
    from ._api.messages import irecv_object, isend_object, probe, recv_object, send_object
    from ._api.objects import all_gather_object, broadcast_object, gather_object, scatter_object
    from ._api.reduce_op import ReduceOp
    from ._api.shared_arrays import empty, share, shared_allocations, zeros
    from ._api.split import split_group
    from ._api.survival import abort, shrink
    from ._api.work import Work
    from ._diagnostics.errors import CollectiveError, CollectiveTimeoutError, MismatchError, PeerLostError
    from ._native import (
        all_gather,
        all_gather_coalesced,
        all_reduce,
        all_reduce_coalesced,
        all_to_all,
        all_to_all_single,
        barrier,
        broadcast,
        gather,
        irecv,
        isend,
        recv,
        reduce,
        reduce_scatter,
        reduce_scatter_coalesced,
        scan,
        scatter,
        send,
        sendrecv,
        wait_any,
    )
    from ._runners.pool import Pool
    from ._runners.simulate import simulate
    from ._runners.spawn import spawn
del TYPE_CHECKING

__all__ = [
    "CollectiveError",
    "CollectiveTimeoutError",
    "MismatchError",
    "PeerLostError",
    "Pool",
    "ProcessGroup",
    "ReduceOp",
    "Work",
    "abort",
    "all_gather",
    "all_gather_coalesced",
    "all_gather_object",
    "all_reduce",
    "all_reduce_coalesced",
    "all_to_all",
    "all_to_all_single",
    "barrier",
    "broadcast",
    "broadcast_object",
    "empty",
    "functional",
    "gather",
    "gather_object",
    "get_rank",
    "get_world_size",
    "init",
    "irecv",
    "irecv_object",
    "is_initialized",
    "isend",
    "isend_object",
    "jagged",
    "new_group",
    "outstanding",
    "probe",
    "recv",
    "recv_object",
    "reduce",
    "reduce_scatter",
    "reduce_scatter_coalesced",
    "scan",
    "scatter",
    "scatter_object",
    "send",
    "send_object",
    "sendrecv",
    "sharding",
    "share",
    "shared_allocations",
    "shrink",
    "shutdown",
    "simulate",
    "spawn",
    "split_group",
    "wait_all",
    "wait_any",
    "zeros",
]

# Where each name lives; the rest are the extension's.
_HOMES = {
    "_diagnostics.errors": "CollectiveError CollectiveTimeoutError MismatchError PeerLostError",
    "_api.group": "ProcessGroup",
    "_api.init": "get_rank get_world_size init is_initialized new_group outstanding shutdown wait_all",
    "_api.reduce_op": "ReduceOp",
    "_api.survival": "abort shrink",
    "_api.split": "split_group",
    "_api.work": "Work",
    "_api.shared_arrays": "empty share shared_allocations zeros",
    "_api.messages": "irecv_object isend_object probe recv_object send_object",
    "_api.objects": "all_gather_object broadcast_object gather_object scatter_object",
    "_runners.pool": "Pool",
    "_runners.simulate": "simulate",
    "_runners.spawn": "spawn",
}


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in ("functional", "jagged", "sharding"):
        return import_module(f".{name}", __name__)
    home = next((home for home, names in _HOMES.items() if name in names.split()), "_native")
    value = globals()[name] = getattr(import_module(f".{home}", __name__), name)
    value.__module__ = __name__  # a pickle names it, and only the public path is kept
    return value


def __dir__() -> list[str]:
    return sorted(__all__)

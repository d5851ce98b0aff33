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
    from ._api.reduce_op import ReduceOp
    from ._api.shared_arrays import empty, share, shared_allocations, zeros
    from ._api.split import split_group
    from ._api.survival import abort, shrink
    from ._diagnostics.errors import CollectiveError, CollectiveTimeoutError, MismatchError, PeerLostError
    from ._native import (
        Work,
        all_gather,
        all_gather_coalesced,
        all_gather_object,
        all_reduce,
        all_reduce_coalesced,
        all_to_all,
        all_to_all_single,
        barrier,
        broadcast,
        broadcast_object,
        gather,
        gather_object,
        irecv,
        irecv_object,
        isend,
        isend_object,
        probe,
        recv,
        recv_object,
        reduce,
        reduce_scatter,
        reduce_scatter_coalesced,
        scan,
        scatter,
        scatter_object,
        send,
        send_object,
        sendrecv,
        wait_any,
    )
    from ._runners.pool import Pool
    from ._runners.simulate import simulate
    from ._runners.spawn import spawn
del TYPE_CHECKING

__all__ = ["CollectiveError", "CollectiveTimeoutError", "MismatchError", "PeerLostError"]
__all__ += ["ProcessGroup", "get_rank", "get_world_size", "init", "is_initialized", "shutdown"]
__all__ += ["abort", "new_group", "shrink", "split_group"]
__all__ += ["ReduceOp", "all_reduce", "reduce", "reduce_scatter", "scan"]
__all__ += ["all_gather", "all_to_all", "all_to_all_single", "barrier", "broadcast", "gather", "scatter"]
__all__ += ["all_gather_coalesced", "all_reduce_coalesced", "reduce_scatter_coalesced"]
__all__ += ["all_gather_object", "broadcast_object", "gather_object", "scatter_object"]
__all__ += ["irecv", "isend", "probe", "recv", "send", "sendrecv"]
__all__ += ["irecv_object", "isend_object", "recv_object", "send_object"]
__all__ += ["Work", "outstanding", "wait_all", "wait_any"]
__all__ += ["empty", "share", "shared_allocations", "zeros"]
__all__ += ["Pool", "simulate", "spawn"]
__all__ += ["functional", "jagged", "sharding"]

# Where each name lives; the rest are the extension's.
_HOMES = {
    "_diagnostics.errors": "CollectiveError CollectiveTimeoutError MismatchError PeerLostError",
    "_api.group": "ProcessGroup",
    "_api.init": "get_rank get_world_size init is_initialized new_group outstanding shutdown wait_all",
    "_api.reduce_op": "ReduceOp",
    "_api.survival": "abort shrink",
    "_api.split": "split_group",
    "_api.shared_arrays": "empty share shared_allocations zeros",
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
    if value.__module__ != __name__:
        value.__module__ = __name__  # a pickle names it, and only the public path is kept
    return value


def __dir__() -> list[str]:
    return sorted(__all__)

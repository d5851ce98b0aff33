"""Each library behind one interface. `bind` does all preparation, so only the call itself is timed."""

import atexit
import importlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from .data import Array, Call
from .everyday import EVERYDAY_OPS, WithCollrt, WithMpi


class Unsupported(Exception):
    """The library cannot run this case."""


def in_turn(calls: Sequence[Call]) -> Call:
    def run() -> None:
        for call in calls:
            call()

    return run


def _joined(pieces: list[Array] | None) -> Array | None:
    """The one buffer that a case cut into `pieces`, for a library that takes no such list."""
    return None if pieces is None else np.asarray(pieces[0].base)


class Adapter:
    """As it stands, this is one process by itself."""

    rank, size, version = 0, 1, ""
    barrier: Call = staticmethod(lambda: None)
    refusals: tuple[type[Exception], ...] = ()  # how the library says that it lacks a dtype or reduction
    empty: Callable[..., Array] = staticmethod(np.empty)

    def bind(self, op: str, *args: Any, reduction: str | None = None) -> Call:
        """The call `op(*args)`, named and ordered as in collrt. Rank 0 is the root."""
        raise NotImplementedError

    def maximum(self, value: float) -> float:
        box = np.array([value])
        if self.size > 1:
            self.bind("all_reduce", box, reduction="max")()
        return float(box[0])

    def _exchange_joined(self, lists: Sequence[Any]) -> Call:
        counts = [[len(piece) for piece in pieces] for pieces in lists]
        return self.bind("all_to_all_single", *map(_joined, lists), *counts)

    def _one_by_one(self, op: str, lists: Sequence[Any], reduction: str | None) -> Call:
        single = op.removesuffix("_coalesced")
        return in_turn([self.bind(single, *args, reduction=reduction) for args in zip(*lists, strict=True)])


def _bind_function(module: Any, op: str, args: Sequence[Any], asynchronous: bool) -> Call:
    """collrt and torch.distributed spell blocking and async calls alike."""
    if not asynchronous:
        return partial(getattr(module, op), *args)
    if op in ("send", "recv"):
        start = partial(getattr(module, f"i{op}"), *args)
    else:
        start = partial(getattr(module, op), *args, async_op=True)
    return lambda: start().wait()


class Collrt(Adapter):
    def __init__(self, asynchronous: bool) -> None:
        self.collrt: Any = importlib.import_module("collrt")
        world = self.collrt.init()
        self.rank, self.size, self.barrier = world.rank, world.size, self.collrt.barrier
        self.version, self.asynchronous = "collrt", asynchronous

    def bind(self, op: str, *args: Any, reduction: str | None = None) -> Call:
        if op in EVERYDAY_OPS:
            call: Call = getattr(WithCollrt(self.collrt), op)(*args, *filter(None, [reduction]))
            return call
        if reduction not in (None, "sum"):
            args = (*args, reduction)
        return _bind_function(self.collrt, op, args, self.asynchronous)


class Torch(Adapter):
    def __init__(self, backend: str, asynchronous: bool) -> None:
        self.torch: Any = importlib.import_module("torch")
        self.dist: Any = importlib.import_module("torch.distributed")
        self.backend = backend
        self.dist.init_process_group(backend)
        atexit.register(self.dist.destroy_process_group)
        self.rank, self.size = self.dist.get_rank(), self.dist.get_world_size()
        self.barrier, self.asynchronous = self.dist.barrier, asynchronous
        self.version = f"PyTorch {self.torch.__version__}, {backend}"
        self.refusals = (RuntimeError, ValueError, TypeError)

    def _tensors(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._tensors(item) for item in value]
        if not isinstance(value, np.ndarray):
            return value
        if value.dtype.name == "bfloat16":
            return self.torch.from_numpy(value.view(np.int16)).view(self.torch.bfloat16)
        return self.torch.from_numpy(value)

    def bind(self, op: str, *args: Any, reduction: str | None = None) -> Call:
        if op in EVERYDAY_OPS:
            raise Unsupported("only mpi4py has a counterpart here")
        if op.endswith("_coalesced"):
            return self._one_by_one(op, args, reduction)
        if op == "all_to_all" and self.backend == "gloo":  # its lists must be of one length
            return self._exchange_joined(args)
        older = {"all_gather": "all_gather_into_tensor", "reduce_scatter": "reduce_scatter_tensor"}
        if op in older:
            op = f"{op}_single" if hasattr(self.dist, f"{op}_single") else older[op]
        arguments = self._tensors(list(args))
        if reduction not in (None, "sum"):
            name = "PRODUCT" if reduction == "prod" else str(reduction).upper()
            arguments.append(getattr(self.dist.ReduceOp, name))
        return _bind_function(self.dist, op, arguments, self.asynchronous)


class Mpi(Adapter):
    def __init__(self) -> None:
        self.mpi: Any = importlib.import_module("mpi4py.MPI")
        self.comm = self.mpi.COMM_WORLD
        self.rank, self.size, self.barrier = self.comm.rank, self.comm.size, self.comm.Barrier
        vendor, release = self.mpi.get_vendor()
        self.version = f"{vendor} {'.'.join(map(str, release))}"
        self.refusals = (self.mpi.Exception,)

    def _operation(self, reduction: str, array: Array) -> list[Any]:
        if reduction == "avg" or array.dtype.name == "bfloat16":
            raise Unsupported(f"MPI has no {reduction} of {array.dtype}")
        if array.dtype == bool:
            logical = {"sum": "LOR", "max": "LOR", "bor": "LOR", "bxor": "LXOR"}
            return [getattr(self.mpi, logical.get(reduction, "LAND"))]
        return [] if reduction == "sum" else [getattr(self.mpi, reduction.upper())]

    def bind(self, op: str, *args: Any, reduction: str | None = None) -> Call:
        comm, in_place = self.comm, self.mpi.IN_PLACE
        if op in EVERYDAY_OPS:
            operation = self._operation(reduction, args[0]) if reduction else []
            return WithMpi(self.mpi).prepare(op, *args, *operation)
        if op.endswith("_coalesced"):
            return self._one_by_one(op, args, reduction)
        if op == "all_to_all":
            return self._exchange_joined(args)
        if op in ("gather", "scatter"):
            args = (args[0], _joined(args[1]))
        if reduction:
            how = self._operation(reduction, args[0])
            if op == "all_reduce":
                return partial(comm.Allreduce, in_place, args[0], *how)
            if op == "reduce":
                buffers = (in_place, args[0]) if self.rank == 0 else (args[0], None)
                return partial(comm.Reduce, *buffers, *how)
            return partial(comm.Reduce_scatter_block, args[1], args[0], *how)
        # Not every MPI knows 16-bit floats, but each can move their bits.
        args = tuple(a.view(np.uint16) if isinstance(a, np.ndarray) and a.itemsize == 2 else a for a in args)
        if op == "all_to_all_single":
            return partial(comm.Alltoallv, [args[1], args[3]], [args[0], args[2]])
        if op in ("all_gather", "scatter"):
            args = args[::-1]
        method = {"all_gather": "Allgather", "broadcast": "Bcast"}.get(op, op.capitalize())
        return partial(getattr(comm, method), *args)


def join(api: str, shared: bool = False, asynchronous: bool = False) -> Adapter:
    adapter: Adapter
    if api == "mpi":
        adapter = Mpi()
    elif api == "collrt":
        adapter = Collrt(asynchronous)
    else:
        adapter = Torch(api.removeprefix("torch-"), asynchronous)
    if shared:
        adapter.empty = importlib.import_module("collrt").empty
    return adapter

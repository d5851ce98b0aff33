"""The calls that return a new result and find sizes out themselves, and what an mpi4py user writes for each.

Each call returns an array or a list of numbers for the check.
"""

import importlib
from functools import partial
from typing import Any

import numpy as np

from .data import Array, Call

_OUT_OF_BAND_BYTES = 16 << 10  # from here on, that is mpi4py's faster way to pickle


def offsets_of(lengths: Any) -> Array:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


class WithCollrt:
    """Each method prepares its call."""

    def __init__(self, collrt: Any) -> None:
        self.collrt = collrt

    def all_reduce_new(self, x: Array, reduction: str) -> Call:
        all_reduce = self.collrt.functional.all_reduce
        return lambda: all_reduce(x, reduction).wait()

    def all_gather_uneven(self, x: Array) -> Call:
        all_gather = self.collrt.functional.all_gather
        return lambda: all_gather(x).wait()

    def all_to_all_uneven(self, x: Array, sends: list[int]) -> Call:
        all_to_all = self.collrt.functional.all_to_all_single
        return lambda: all_to_all(x, None, sends).wait()

    def broadcast_object(self, obj: dict[str, Any]) -> Call:
        broadcast = self.collrt.broadcast_object
        return lambda: broadcast(obj)["data"]

    def all_gather_object(self, obj: dict[str, Any]) -> Call:
        all_gather = self.collrt.all_gather_object
        return lambda: all_gather(obj)[-1]["data"]

    def jagged_all_to_all(self, x: Array, offsets: Array, sends: list[int]) -> Call:
        batch, all_to_all = self.collrt.jagged.JaggedArray(x, offsets), self.collrt.jagged.all_to_all
        return lambda: all_to_all(batch, sends).values

    def _rows(self, block: Array) -> Any:
        sharding = self.collrt.sharding
        rows = sharding.Sharding(sharding.Mesh(self.collrt.get_world_size()), [sharding.Shard(0)])
        return sharding.ShardedArray.from_local(block, rows)

    def redistribute(self, block: Array) -> Call:
        rows = self._rows(block)
        columns = rows.T.sharding
        return lambda: rows.redistribute(columns).local

    def sharded_max(self, block: Array) -> Any:
        return self._rows(block).max


EVERYDAY_OPS = tuple(name for name in vars(WithCollrt) if not name.startswith("_"))


class WithMpi:
    def __init__(self, mpi: Any) -> None:
        self.mpi, self.comm, self.size = mpi, mpi.COMM_WORLD, mpi.COMM_WORLD.size

    def all_reduce_new(self, x: Array, *operation: Any) -> Array:
        out = np.empty_like(x)
        self.comm.Allreduce(x, out, *operation)
        return out

    def all_gather_uneven(self, x: Array) -> Array:
        gathered = np.empty(self.size, np.int64)
        self.comm.Allgather(np.array([x.size]), gathered)
        counts = gathered.tolist()
        out = np.empty(sum(counts), x.dtype)
        self.comm.Allgatherv(x, [out, counts])
        return out

    def all_to_all_uneven(self, x: Array, sends: list[int]) -> Array:
        announced = np.empty(self.size, np.int64)
        self.comm.Alltoall(np.array(sends), announced)
        receives = announced.tolist()
        out = np.empty(sum(receives), x.dtype)
        self.comm.Alltoallv([x, sends], [out, receives])
        return out

    def prepare(self, op: str, first: Any, *more: Any) -> Call:
        if not op.endswith("_object"):
            return partial(getattr(self, op), first, *more)
        is_large = getattr(first["data"], "nbytes", 0) >= _OUT_OF_BAND_BYTES
        comm = importlib.import_module("mpi4py.util.pkl5").Intracomm(self.comm) if is_large else self.comm
        if op == "broadcast_object":
            return lambda: comm.bcast(first)["data"]
        return lambda: comm.allgather(first)[-1]["data"]

    def jagged_all_to_all(self, x: Array, offsets: Array, sends: list[int]) -> Array:
        np.cumsum(self.all_to_all_uneven(offsets[1:] - offsets[:-1], sends))
        edges = offsets[np.concatenate([[0], np.cumsum(sends)])]
        return self.all_to_all_uneven(x, (edges[1:] - edges[:-1]).tolist())

    def redistribute(self, block: Array) -> Array:
        packed = np.ascontiguousarray(block.reshape(len(block), self.size, -1).swapaxes(0, 1))
        out = np.empty((len(block) * self.size, block.shape[1] // self.size), block.dtype)
        self.comm.Alltoall(packed, out)
        return out

    def sharded_max(self, block: Array) -> Any:
        largest = np.array(block.max())
        self.comm.Allreduce(self.mpi.IN_PLACE, largest, self.mpi.MAX)
        return largest[()]

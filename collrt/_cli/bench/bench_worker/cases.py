"""For each operation: the call to time, and what it must leave behind.

`count` is the number of elements in a rank's largest array, or in all arrays of a list.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from .adapters import Adapter, in_turn
from .data import Array, Call, Data
from .everyday import offsets_of

MAIN_OPS = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all_single")
COALESCED_OPS = ("all_reduce_coalesced", "all_gather_coalesced", "reduce_scatter_coalesced")
ROOTED_OPS = ("broadcast", "reduce", "gather", "scatter")
OPS = (*MAIN_OPS, "all_to_all", *ROOTED_OPS, *COALESCED_OPS, "barrier", "send_recv")
COALESCED_ARRAYS = 8
PAGE_BYTES = 4096
JAGGED_LENGTHS = (2, 6)  # of the items, in turn
LISTED_ELEMENTS = 64  # an object up to this size holds Python numbers, and a larger one an array


class Case(NamedTuple):
    call: Call
    checks: list[tuple[Array, Array]]  # (result, expected) after the first call
    bus_elements: float  # what crosses the busiest link, as nccl-tests counts it
    returns: Array | None = None  # what a call with a new result must return


def sweeps(plan: dict[str, Any]) -> Iterator[tuple[str, str, list[int]]]:
    """Each operation and dtype of a plan, with its sizes. A barrier has just one case."""
    for op in plan["ops"]:
        if op == "barrier":
            yield op, plan["dtypes"][0], [0]
        else:
            yield from ((op, dtype, plan["sizes"]) for dtype in plan["dtypes"])


def uneven_splits(rank: int, size: int, count: int) -> list[int]:
    """Shares of `count` with the weights 1..size, rotated by the rank."""
    return [count * (1 + (peer + rank) % size) // (size * (size + 1) // 2) for peer in range(size)]


def _cut(array: Array, lengths: list[int]) -> list[Array]:
    return np.split(array, list(accumulate(lengths))[:-1])


class Cases:
    def __init__(self, library: Adapter, data: Data) -> None:
        self.library, self.data = library, data
        self.rank, self.size = library.rank, library.size
        self.remote = (self.size - 1) / self.size
        self.inputs: list[Array] = []  # of the latest case
        self.bind = library.bind
        self.bind_reducing = partial(library.bind, reduction=data.reduction)

    def build(self, op: str, count: int) -> Case:
        self.inputs = []
        if op.removesuffix("_coalesced") in ("all_reduce", "all_gather", "reduce_scatter"):
            return self._symmetric(op, count)
        if op in ("all_to_all", "all_to_all_single"):
            return self._exchange(op, count)
        builder: Callable[[int], Case] = getattr(self, op)
        return builder(count)

    def _input(self, count: int) -> Array:
        array = self.library.empty(count, self.data.dtype)
        array[:] = self.data.of(self.rank, count)
        self.inputs.append(array)
        return array

    def _output(self, expected: Array) -> Array:
        """Starts out wrong in every element, so a call that writes nothing cannot pass."""
        array = self.library.empty(len(expected), self.data.dtype)
        array[:] = expected == 0
        return array

    def _share(self, count: int) -> int:
        return max(1, count // self.size)

    def _gathered(self, share: int) -> Array:
        return np.concatenate([self.data.of(rank, share) for rank in range(self.size)])

    def _reduce_all(self, count: int) -> tuple[list[Array], Array, float]:
        return [self._input(count)], self.data.reduced(count), 2 * self.remote * count

    def _gather_all(self, count: int) -> tuple[list[Array], Array, float]:
        share = self._share(count)
        expected = self._gathered(share)
        return [self._output(expected), self._input(share)], expected, share * (self.size - 1)

    def _reduce_slices(self, count: int) -> tuple[list[Array], Array, float]:
        share = self._share(count)
        expected = self.data.reduced(share, self.rank * share)
        return [self._output(expected), self._input(share * self.size)], expected, share * (self.size - 1)

    def _symmetric(self, op: str, count: int) -> Case:
        """One of the three collectives that also come coalesced. Each fills its first argument."""
        single = op.removesuffix("_coalesced")
        preparers = self._reduce_all, self._gather_all, self._reduce_slices
        prepare = preparers[MAIN_OPS.index(single)]
        bind = self.bind if single == "all_gather" else self.bind_reducing
        if op == single:
            arrays, expected, bus = prepare(count)
            return Case(bind(op, *arrays), [(arrays[0], expected)], bus)
        parts = [prepare(max(1, count // COALESCED_ARRAYS)) for _ in range(COALESCED_ARRAYS)]
        lists = map(list, zip(*(arrays for arrays, _, _ in parts), strict=True))
        checks = [(arrays[0], expected) for arrays, expected, _ in parts]
        return Case(bind(op, *lists), checks, sum(bus for _, _, bus in parts))

    def _arriving(self, table: list[list[int]]) -> list[Array]:
        """This rank's piece from each sender, given how many elements each sends to each."""
        return [self.data.of(peer, row[self.rank], sum(row[: self.rank])) for peer, row in enumerate(table)]

    def _uneven_table(self, count: int) -> list[list[int]]:
        return [uneven_splits(sender, self.size, count) for sender in range(self.size)]

    def _exchange(self, op: str, count: int) -> Case:
        pieces = self._arriving(self._uneven_table(count))
        receives, sends = [len(piece) for piece in pieces], uneven_splits(self.rank, self.size, count)
        expected = np.concatenate(pieces)
        out, x = self._output(expected), self._input(sum(sends))
        args = (_cut(out, receives), _cut(x, sends)) if op == "all_to_all" else (out, x, receives, sends)
        return Case(self.bind(op, *args), [(out, expected)], self.remote * sum(sends))

    def broadcast(self, count: int) -> Case:
        x = self._input(count)
        return Case(self.bind("broadcast", x, 0), [(x, self.data.of(0, count))], count)

    def reduce(self, count: int) -> Case:
        x = self._input(count)
        checks = [(x, self.data.reduced(count))] if self.rank == 0 else []
        return Case(self.bind_reducing("reduce", x, 0), checks, count)

    def gather(self, count: int) -> Case:
        share = self._share(count)
        checks, pieces = [], None
        if self.rank == 0:
            expected = self._gathered(share)
            out = self._output(expected)
            checks, pieces = [(out, expected)], np.split(out, self.size)
        return Case(self.bind("gather", self._input(share), pieces, 0), checks, share * (self.size - 1))

    def scatter(self, count: int) -> Case:
        share = self._share(count)
        expected = self.data.of(0, share, self.rank * share)
        out = self._output(expected)
        pieces = np.split(self._input(share * self.size), self.size) if self.rank == 0 else None
        return Case(self.bind("scatter", out, pieces, 0), [(out, expected)], share * (self.size - 1))

    def barrier(self, count: int) -> Case:
        return Case(self.bind("barrier"), [], 0)

    def send_recv(self, count: int) -> Case:
        """A round trip within each pair of neighbours; an odd last rank sits out."""
        partner = self.rank ^ 1
        if partner == self.size:
            return Case(in_turn([]), [], 0)
        expected = self.data.of(min(self.rank, partner), count)
        out = self._output(expected)
        if self.rank < partner:
            first, second = self.bind("send", self._input(count), partner), self.bind("recv", out, partner)
        else:
            first, second = self.bind("recv", out, partner), self.bind("send", out, partner)
        return Case(lambda: (first(), second()), [(out, expected)], 2 * count)

    def all_reduce_new(self, count: int) -> Case:
        arrays, expected, bus = self._reduce_all(count)
        return Case(self.bind_reducing("all_reduce_new", *arrays), [], bus, expected)

    def all_gather_uneven(self, count: int) -> Case:
        lengths = uneven_splits(0, self.size, count)
        expected = np.concatenate([self.data.of(rank, length) for rank, length in enumerate(lengths)])
        call = self.bind("all_gather_uneven", self._input(lengths[self.rank]))
        return Case(call, [], self.remote * count, expected)

    def all_to_all_uneven(self, count: int) -> Case:
        table = self._uneven_table(count)
        call = self.bind("all_to_all_uneven", self._input(sum(table[self.rank])), table[self.rank])
        return Case(call, [], self.remote * count, np.concatenate(self._arriving(table)))

    def _object_call(self, op: str, count: int, sender: int, copies: int) -> Case:
        if count <= LISTED_ELEMENTS:
            count = max(1, count // 8)
            data: Any = self._input(count).tolist()
        else:
            data = self._input(count)
        return Case(self.bind(op, {"step": 7, "data": data}), [], copies * count, self.data.of(sender, count))

    def broadcast_object(self, count: int) -> Case:
        return self._object_call("broadcast_object", count, 0, 1)

    def all_gather_object(self, count: int) -> Case:
        return self._object_call("all_gather_object", count, self.size - 1, self.size - 1)

    def jagged_all_to_all(self, count: int) -> Case:
        items = max(2, count * len(JAGGED_LENGTHS) // sum(JAGGED_LENGTHS))
        offsets, table = offsets_of(np.resize(JAGGED_LENGTHS, items)), self._uneven_table(items)
        own = offsets[: sum(table[self.rank]) + 1]
        call = self.bind("jagged_all_to_all", self._input(own[-1]), own, table[self.rank])
        elements = [np.diff(offsets[offsets_of(row)]).tolist() for row in table]
        return Case(call, [], self.remote * count, np.concatenate(self._arriving(elements)))

    def _sharded(self, count: int) -> tuple[Array, Array]:
        """This rank's square block of rows, and the whole array."""
        side = max(1, int(count**0.5) // self.size) * self.size
        return self._input(side * side).reshape(side, side), self._gathered(side * side).reshape(-1, side)

    def redistribute(self, count: int) -> Case:
        block, whole = self._sharded(count)
        columns = np.hsplit(whole, self.size)[self.rank]
        return Case(self.bind("redistribute", block), [], self.remote * block.size, columns)

    def sharded_max(self, count: int) -> Case:
        block, whole = self._sharded(count)
        return Case(self.bind("sharded_max", block), [], 0, np.asarray(whole.max()))

    def copy(self, count: int) -> Case:
        """A memcpy within each rank. A memoryview adds less to it than NumPy would."""
        x = self._input(count)
        # Half a page apart: some CPUs copy many times slower to just past the source's place in a page.
        room = np.empty(x.nbytes + PAGE_BYTES, np.uint8)
        start = (x.ctypes.data - room.ctypes.data + PAGE_BYTES // 2) % PAGE_BYTES
        out = room[start : start + x.nbytes].view(x.dtype)
        out[:] = x == 0
        target, source = out.view(np.uint8).data, x.view(np.uint8).data
        return Case(partial(target.__setitem__, slice(None), source), [(out, x)], count)

"""Reductions with a ufunc or a function `f(a, b)`, on any back end.

The extension has checked and planned the call. Each member collects one slice of all members' arrays and
applies the function to them in the members' order. The members then learn whether it failed anywhere, and
only after that write their outputs. Each element is computed once, so all members get the same result.
"""

import functools
import itertools
import types
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .._diagnostics.errors import CollectiveError
from .arrays import to_ndarray
from .group import ProcessGroup
from .operation import raise_shared, signature_of, start

Array = NDArray[Any]
_CAUSE_BYTES = 2000


class JointReduction:
    """A subclass is called with an array's index and a row of bytes for each member, and fills the last."""

    dtypes: list[np.dtype[Any]]


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # its variable has no value yet
        return None


def essence_of(value: Any, depth: int = 4) -> Any:
    """What tells two functions apart and is the same in every process. Their data may differ by rank."""
    if isinstance(value, (tuple, frozenset)):
        items = [repr(essence_of(item, depth)) for item in value]
        return items if isinstance(value, tuple) else sorted(items)
    if isinstance(value, types.CodeType):
        return value.co_code, value.co_names, essence_of(value.co_consts, depth)
    if isinstance(value, functools.partial):
        return essence_of((value.func, value.args, *sorted(value.keywords.items())), depth)
    if depth and isinstance(value := getattr(value, "__func__", value), types.FunctionType):
        called = [item for item in map(_contents, value.__closure__ or ()) if callable(item)]
        options = (value.__defaults__, *(value.__kwdefaults__ or {}).items())
        return essence_of((value.__code__, *options, *called), depth - 1)
    if isinstance(value, (int, float, complex, str, bytes)):
        return value
    return getattr(value, "__name__", type(value).__name__)


def _dtype_of(argument: object) -> np.dtype[Any]:
    dtype = (argument if isinstance(argument, np.ndarray) else to_ndarray(argument)).dtype
    return dtype if dtype.names else dtype.newbyteorder("=")


def identity_of(function: Callable[..., Any], dtype: np.dtype[Any]) -> Any:
    smallest = function in (np.minimum, np.fmin)
    if smallest or function in (np.maximum, np.fmax):
        if dtype.kind == "b":
            return smallest
        if dtype.kind in "iu":
            return np.iinfo(dtype).max if smallest else np.iinfo(dtype).min
        if dtype.kind == "f" or dtype.name == "bfloat16":
            return np.inf if smallest else -np.inf
    if not isinstance(function, np.ufunc) or function.identity is None:
        raise ValueError(f"op has no identity in {dtype} for the first member of an exclusive scan")
    return np.array(function.identity).astype(dtype)


class _Reduction:
    def __init__(self, plan: _native.Work, function: Callable[..., Any], results: list[Any]) -> None:
        form = (function.nin, function.nout, function.signature) if isinstance(function, np.ufunc) else None
        name = getattr(function, "__name__", type(function).__name__)
        essence = signature_of(essence_of(function))
        if form not in (None, (2, 1, None)):
            raise TypeError(f"op must work elementwise on two arrays and give one, unlike {name}")
        self.plan, self.function, self.results = plan, function, results
        self.group = cast(ProcessGroup, plan._group)
        self.member = cast(int, self.group.rank)
        self.kind, _, self.root, _, signature, text, self.width, send, recv, _ = _native.read_plan(plan)
        self.send, self.recv = [data for data, _ in send], [data for data, _ in recv]
        self.dtypes = function.dtypes if isinstance(function, JointReduction) else [*map(_dtype_of, results)]
        self.scans, self.exclusive = self.kind.endswith("scan"), self.kind == "exclusive scan"
        self.identity = identity_of(function, self.dtypes[0]) if self.exclusive else None
        mark = f" #{essence % 0x10000:04x}" if name in ("<lambda>", "partial") else ""
        self.name = f"{text} op={name}{mark}"
        self.operation = _native.Operation(self.name, signature_of(signature, essence), (self.group,))

    def _slices(self, column: int) -> list[Array]:
        """The bytes that each member reduces."""
        if self.kind == "reduce_scatter":
            return self.send[column :: self.width]
        data, itemsize = self.send[column], max(self.dtypes[column].itemsize, 1)
        step = -(-data.size // itemsize // self.group.size) * itemsize
        return [data[member * step : (member + 1) * step] for member in range(self.group.size)]

    def _accumulate(self, column: int, rows: Array) -> None:
        """Leave the result in the last row, and for a scan each prefix in its own."""
        if isinstance(self.function, JointReduction):
            self.function(column, rows)
            return
        for before, row in itertools.pairwise(rows.view(self.dtypes[column])):
            result = np.asarray(self.function(before.copy() if self.scans else before, row))
            if result.shape != row.shape:
                raise ValueError(f"it returned shape {result.shape} for two arrays of shape {row.shape}")
            np.copyto(row, result, casting="same_kind")

    def _raise_if_any_failed(self, error: Exception | None) -> None:
        first = np.array(self.group.size if error is None else self.member)
        _native.all_reduce(first, "min", self.group)
        if first == self.group.size:
            return
        text = f"{type(error).__name__}: {error}"
        cause = np.array(text.encode(errors="replace"), f"S{_CAUSE_BYTES}")
        rank = self.group.ranks[int(first)]
        _native.broadcast(cause, rank, self.group)
        message = f"{self.name}: op failed on rank {rank} with {cause.item().decode(errors='replace')}"
        failure = CollectiveError(message)
        failure.__cause__ = error
        raise_shared(failure)

    def _deliver(self, column: int, rows: Array) -> None:
        if self.kind == "reduce_scatter":
            self.recv[column][:] = rows[-1]
        elif self.kind == "all_reduce":
            _native.all_gather(self._slices(column), rows[-1], self.group)
        elif self.kind == "reduce":
            outputs = self._slices(column) if self.member == self.root else None
            _native.gather(rows[-1], outputs, self.group.ranks[self.root], self.group)
        else:
            prefixes = list(rows)
            if self.exclusive and rows.size:
                prefixes = [prefixes.pop(), *prefixes]
                prefixes[0].view(self.dtypes[column])[:] = self.identity
            _native.all_to_all(self._slices(column), prefixes, self.group)

    def _run_without_peers(self) -> None:
        """As with the named reductions, the result is this rank's own data."""
        for column, dtype in enumerate(self.dtypes):
            if self.kind == "reduce_scatter":
                self.recv[column][:] = self._slices(column)[self.member]
            elif self.exclusive and self.member == 0:
                self.recv[column].view(dtype)[:] = self.identity

    def _run_with_peers(self) -> None:
        tables, error = [], None
        for column in range(len(self.dtypes)):
            slices = self._slices(column)
            rows = np.empty((self.group.size, slices[self.member].size), np.uint8)
            _native.all_to_all(list(rows), slices, self.group)
            tables.append(rows)
            try:
                if rows.size and error is None:
                    self._accumulate(column, rows)
            except Exception as raised:
                error = raised
        self._raise_if_any_failed(error)
        for column, rows in enumerate(tables):
            self._deliver(column, rows)

    def run(self) -> list[Any]:
        _native.barrier(self.group)  # earlier calls may still be writing what staging reads
        _native.stage_plan(self.plan, False)
        if self.group._supplies_data_of((self.member + 1) % self.group.size):
            self._run_without_peers()
        else:
            self._run_with_peers()
        _native.stage_plan(self.plan, True)
        return self.results


def reduce_with(
    plan: _native.Work, function: Callable[..., Any], results: list[Any], async_op: object
) -> _native.Work | None:
    """The extension calls this in place of issuing the plan."""
    reduction = _Reduction(plan, function, results)
    if async_op:
        return start(reduction.operation, reduction.group, reduction.run, plan)
    reduction.operation(reduction.run)
    return None

import contextvars
import datetime
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future
from typing import Any, Literal, NoReturn, SupportsIndex, TypeAlias, TypeVar, final, overload

import numpy as np
import numpy.typing as npt
from typing_extensions import Self

from ._api.work import Work as _Handle
from .functional import AsyncArray

# An ndarray, or any CPU object with the buffer protocol or DLPack.
_Array: TypeAlias = Any
_Reduction: TypeAlias = str | Callable[[Any, Any], Any]
_Group: TypeAlias = Group | None
_Splits: TypeAlias = Sequence[SupportsIndex] | npt.NDArray[np.integer[Any]] | None
_Side: TypeAlias = tuple[int, str, int, int]  # a rank, its call, and its piece's bytes and form
_Box: TypeAlias = tuple[tuple[int, int], ...] | None
_Result = TypeVar("_Result")
_Bytes: TypeAlias = npt.NDArray[np.uint8]
_Spans: TypeAlias = list[tuple[_Bytes, int]]

MAX_RANKS: int
world_variable: contextvars.ContextVar[Group | None]

@final
class Job:
    def __new__(
        cls,
        name: bytes,
        rank: int,
        size: int,
        board: str,
        launcher: str | None,
        is_thread: bool,
        timeout: float,
        world_ranks: tuple[int, ...],
        /,
    ) -> Job: ...
    def close(self) -> None: ...
    def abandon(self, deadlock: bool, /) -> None: ...
    def probe(self) -> tuple[bool, int]: ...

@final
class EngineGroup:
    def __new__(
        cls, job: Job, local_ranks: tuple[int, ...], group_id: int, timeout: float, /
    ) -> EngineGroup: ...
    def set_timeout(self, seconds: float, /) -> None: ...
    def retire(self, sent_all: bool, /) -> None: ...
    def close(self) -> None: ...
    def interrupt(self) -> None: ...
    def abort(self, call: str, /) -> None: ...
    def fault(self) -> tuple[str, int]: ...
    def explain(self) -> tuple[type[Any], str]: ...
    def shrink(self) -> tuple[tuple[int, ...], int | None]:
        """The members that survive and a salt; after a time-out, those that were awaited and None."""
    def started(self) -> list[int]: ...

class CallTracker:
    def unfinished(self) -> list[Work]: ...
    def count_pending(self) -> int: ...
    def watch(self, work: Work, watcher: Any, /) -> bool: ...
    def await_ended(self) -> list[Any]: ...
    def close(self) -> None: ...

class Group:
    def __init__(self, ranks: tuple[int, ...], rank: int, /) -> None: ...
    def _attach(self, tracker: CallTracker, communicator: object, data_path: object, /) -> None: ...
    def _refuse_calls(self) -> None: ...

@final
class Work:
    @property
    def _group(self) -> Any: ...
    @property
    def _kind(self) -> str: ...
    @property
    def _ended(self) -> bool: ...
    def wait(self, timeout: float | datetime.timedelta | None = None) -> bool: ...
    def is_completed(self) -> bool: ...
    def exception(self) -> BaseException | None: ...
    def result(self) -> list[Any]: ...
    def _then(self, function: Callable[[Any], Any], /) -> Work: ...
    def source_rank(self) -> int: ...
    def get_future(self) -> Future[list[Any]]: ...
    def __await__(self) -> Generator[Any, None, list[Any]]: ...

@final
class Operation:
    def __new__(
        cls, name: str, signature: int | None, groups: tuple[_Group, ...] | Callable[[], Iterable[_Group]], /
    ) -> Operation: ...
    def __call__(self, function: Callable[..., _Result], /, *args: Any) -> _Result: ...
    def start(self, group: _Group, task: Callable[[Work], None], /) -> Work: ...
    def resume(self, work: Work, function: Callable[..., list[Any]], /, *args: Any) -> None: ...

@final
class Move:
    def __new__(
        cls, shape: tuple[int, ...], sends: tuple[_Box, ...], receives: tuple[_Box, ...], is_gather: bool, /
    ) -> Move: ...
    def __call__(self, local: npt.NDArray[Any], group: _Group, /) -> npt.NDArray[Any]: ...

class PendingArray:
    _work: Work
    _array: npt.NDArray[Any] | None
    _dtype: np.dtype[Any] | None
    _ndim: int
    def __new__(cls, work: Work | _Handle, array: npt.NDArray[Any] = ..., /) -> Self: ...
    def wait(self, timeout: float | None = None) -> npt.NDArray[Any]: ...
    def _lengths(self) -> list[int] | None: ...

def failure_is_shared() -> None: ...
def await_operations(group: Group, /) -> None: ...
def new_result(shape: int | Sequence[int], dtype: npt.DTypeLike, /) -> npt.NDArray[Any]: ...
def set_pickler(pickler: type, loads: Callable[..., Any], /) -> None: ...
def broadcast_object(obj: Any, src: int | None, group: _Group, async_op: bool, /) -> Any: ...
def all_gather_object(obj: Any, group: _Group, async_op: bool, /) -> Any: ...
def gather_object(obj: Any, dst: int | None, group: _Group, async_op: bool, /) -> Any: ...
def scatter_object(objs: Any, src: int | None, group: _Group, async_op: bool, /) -> Any: ...
def configure_functional(
    result_type: type, as_array: Callable[[Any], Any], as_group: Callable[[Any], Group], /
) -> None: ...
def all_reduce_new(x: Any, op: Any, group: Any, /) -> AsyncArray: ...
def gather_new(xs: tuple[Any, ...], axis: int, dst: Any, group: Any, /) -> Any: ...
def all_to_all_new(x: Any, input_split_sizes: _Splits, group: Any, /) -> AsyncArray: ...
def exchange_jagged(
    rows: npt.NDArray[Any],
    offsets: npt.NDArray[np.int64],
    kind: bytes,
    splits: Any,
    group: _Group,
    async_op: bool,
    /,
) -> Any: ...

@final
class Pointer:
    """Memory by its address, which `owner` keeps alive. `strides` count elements."""

    def __new__(
        cls,
        owner: object,
        address: int,
        element_type: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...] | None = None,
        /,
    ) -> Pointer: ...

def plain_tensor(x: object, what: str, /) -> Any:
    """None unless `x` is a PyTorch tensor; else a tensor whose memory holds its values, or an error."""

def tensor_pointer(exchange_api: object, flags: int, tensor: object, /) -> Any: ...

class Router:
    def __new__(
        cls,
        direct: Callable[..., object],
        dispatched: Callable[..., object],
        observers: tuple[Callable[[], object], ...],
        is_foreign: Callable[..., bool],
        /,
    ) -> Router: ...
    def __call__(self, *arguments: Any, **named: Any) -> Any: ...

class AllReduceShortcut:
    def __new__(
        cls,
        general: Callable[..., object],
        all_reduce: Callable[..., object],
        options_type: type,
        reductions: dict[int, str],
        to_pointer: Callable[[Any], Pointer | None],
        profiler: object,
        finished: object,
        reword: Callable[[BaseException], BaseException | None],
        mark_changed: Callable[[Any], None],
        /,
    ) -> AllReduceShortcut: ...
    def __call__(self, *arguments: Any, **named: Any) -> Any: ...

def element_type(name: str, nbytes: int, /) -> int: ...
def read_plan(
    plan: Work, /
) -> tuple[str, str, int, int, int, str, int, _Spans, _Spans, list[tuple[str, int]]]: ...
def stage_plan(plan: Work, unpack: bool, /) -> None: ...
def advance_plan(plan: Work, /) -> bool: ...
def end_plan(plan: Work, failed: bool, sender: int, /) -> None: ...
def describe_mismatch(calls_differ: bool, number: int, own: _Side, other: _Side, /) -> str: ...
def fold(
    group: Group, element_type: int, reduction: str, target: _Bytes, sources: tuple[_Bytes, ...], /
) -> None: ...
def limit_exit() -> None: ...
def abort_job(status: int, /) -> NoReturn: ...
def kernel_names() -> tuple[str, ...]: ...
def get_world() -> Group | None: ...
def set_world(group: Group | None, /) -> None: ...
def heap_allocator(threshold: int, /) -> object: ...
def set_allocator(allocator: object, /) -> object: ...
def memory_suffices(nbytes: int, /) -> bool: ...
def map_read_only(fd: int, nbytes: int, /) -> npt.NDArray[np.uint8]: ...
def send(array: _Array, dst: int, group: _Group = None, tag: int = 0) -> None: ...
def isend(array: _Array, dst: int, group: _Group = None, tag: int = 0) -> _Handle: ...
def recv(array: _Array, src: int | None = None, group: _Group = None, tag: int = 0) -> int: ...
def irecv(array: _Array, src: int | None = None, group: _Group = None, tag: int = 0) -> _Handle: ...
@overload
def all_reduce(
    array: _Array, op: _Reduction = "sum", group: _Group = None, *, async_op: Literal[True]
) -> _Handle: ...
@overload
def all_reduce(
    array: _Array, op: _Reduction = "sum", group: _Group = None, async_op: bool = False
) -> _Handle | None: ...
@overload
def all_reduce_coalesced(
    arrays: Sequence[_Array], op: _Reduction = "sum", group: _Group = None, *, async_op: Literal[True]
) -> _Handle: ...
@overload
def all_reduce_coalesced(
    arrays: Sequence[_Array], op: _Reduction = "sum", group: _Group = None, async_op: bool = False
) -> _Handle | None: ...
@overload
def reduce(
    array: _Array,
    dst: int | None = None,
    op: _Reduction = "sum",
    group: _Group = None,
    *,
    async_op: Literal[True],
) -> _Handle: ...
@overload
def reduce(
    array: _Array,
    dst: int | None = None,
    op: _Reduction = "sum",
    group: _Group = None,
    async_op: bool = False,
) -> _Handle | None: ...
@overload
def scan(
    array: _Array,
    op: _Reduction = "sum",
    group: _Group = None,
    *,
    async_op: Literal[True],
    exclusive: bool = False,
) -> _Handle: ...
@overload
def scan(
    array: _Array,
    op: _Reduction = "sum",
    group: _Group = None,
    async_op: bool = False,
    *,
    exclusive: bool = False,
) -> _Handle | None: ...
@overload
def broadcast(
    array: _Array, src: int | None = None, group: _Group = None, *, async_op: Literal[True]
) -> _Handle: ...
@overload
def broadcast(
    array: _Array, src: int | None = None, group: _Group = None, async_op: bool = False
) -> _Handle | None: ...
@overload
def barrier(group: _Group = None, *, async_op: Literal[True]) -> _Handle: ...
@overload
def barrier(group: _Group = None, async_op: bool = False) -> _Handle | None: ...
@overload
def all_gather(
    output: _Array, input: _Array, group: _Group = None, *, async_op: Literal[True]
) -> _Handle: ...
@overload
def all_gather(
    output: _Array, input: _Array, group: _Group = None, async_op: bool = False
) -> _Handle | None: ...
@overload
def all_gather_coalesced(
    outputs: Sequence[_Array], inputs: Sequence[_Array], group: _Group = None, *, async_op: Literal[True]
) -> _Handle: ...
@overload
def all_gather_coalesced(
    outputs: Sequence[_Array], inputs: Sequence[_Array], group: _Group = None, async_op: bool = False
) -> _Handle | None: ...
@overload
def reduce_scatter(
    output: _Array, input: _Array, op: _Reduction = "sum", group: _Group = None, *, async_op: Literal[True]
) -> _Handle: ...
@overload
def reduce_scatter(
    output: _Array, input: _Array, op: _Reduction = "sum", group: _Group = None, async_op: bool = False
) -> _Handle | None: ...
@overload
def reduce_scatter_coalesced(
    outputs: Sequence[_Array],
    inputs: Sequence[_Array],
    op: _Reduction = "sum",
    group: _Group = None,
    *,
    async_op: Literal[True],
) -> _Handle: ...
@overload
def reduce_scatter_coalesced(
    outputs: Sequence[_Array],
    inputs: Sequence[_Array],
    op: _Reduction = "sum",
    group: _Group = None,
    async_op: bool = False,
) -> _Handle | None: ...
@overload
def gather(
    array: _Array,
    gather_list: Sequence[_Array] | None = None,
    dst: int | None = None,
    group: _Group = None,
    *,
    async_op: Literal[True],
) -> _Handle: ...
@overload
def gather(
    array: _Array,
    gather_list: Sequence[_Array] | None = None,
    dst: int | None = None,
    group: _Group = None,
    async_op: bool = False,
) -> _Handle | None: ...
@overload
def scatter(
    array: _Array,
    scatter_list: Sequence[_Array] | None = None,
    src: int | None = None,
    group: _Group = None,
    *,
    async_op: Literal[True],
) -> _Handle: ...
@overload
def scatter(
    array: _Array,
    scatter_list: Sequence[_Array] | None = None,
    src: int | None = None,
    group: _Group = None,
    async_op: bool = False,
) -> _Handle | None: ...
@overload
def all_to_all(
    outputs: Sequence[_Array], inputs: Sequence[_Array], group: _Group = None, *, async_op: Literal[True]
) -> _Handle: ...
@overload
def all_to_all(
    outputs: Sequence[_Array], inputs: Sequence[_Array], group: _Group = None, async_op: bool = False
) -> _Handle | None: ...
@overload
def all_to_all_single(
    output: _Array,
    input: _Array,
    output_split_sizes: _Splits = None,
    input_split_sizes: _Splits = None,
    group: _Group = None,
    *,
    async_op: Literal[True],
) -> _Handle: ...
@overload
def all_to_all_single(
    output: _Array,
    input: _Array,
    output_split_sizes: _Splits = None,
    input_split_sizes: _Splits = None,
    group: _Group = None,
    async_op: bool = False,
) -> _Handle | None: ...

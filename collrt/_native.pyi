import contextvars
import datetime
from collections.abc import Generator, Sequence
from concurrent.futures import Future
from typing import Any, Literal, SupportsIndex, TypeAlias, final, overload

import numpy as np
import numpy.typing as npt

from ._core.group import ProcessGroup
from ._core.work import Work as _Handle

# An ndarray, or any CPU object with the buffer protocol or DLPack.
_Array: TypeAlias = Any
_Group: TypeAlias = ProcessGroup | None
_Splits: TypeAlias = Sequence[SupportsIndex] | npt.NDArray[np.integer[Any]] | None
_Piece: TypeAlias = tuple[int, int, str, int]

LAYOUT_VERSION: int
MAX_RANKS: int
world_variable: contextvars.ContextVar[Group | None]

@final
class Job:
    def __new__(
        cls,
        arena_fd: int,
        rank: int,
        size: int,
        cpus: int,
        ring_bytes: int,
        cache_bytes: int,
        single_copy: bool,
        kernels: int,
        trace_fd: int,
        /,
    ) -> Job: ...
    def close(self) -> None: ...
    def abandon(self, deadlock: bool, /) -> None: ...
    def probe(self) -> tuple[bool, int]: ...
    def in_flight(self) -> list[Work]: ...
    def await_notice(self) -> bool: ...
    def fileno(self) -> int: ...
    def regions(self) -> tuple[int, int]: ...
    def discard(self, offset: int, nbytes: int, /) -> None: ...

class Group:
    def __init__(self, ranks: tuple[int, ...], rank: int, /) -> None: ...
    def _open(self, job: Job, group_id: int, offset: int, /) -> None: ...
    def _set_timeout(self, seconds: float, /) -> None: ...
    def _retire(self, sent_all: bool, /) -> None: ...
    def _close(self) -> None: ...
    def _interrupt(self) -> None: ...
    def _reserve(self) -> Work: ...
    def _take_place(self, place: Work | None, /) -> None: ...
    def _fault(self) -> tuple[str, int, int, int, str, str, _Piece, _Piece] | None: ...
    def _started(self) -> list[int]: ...

@final
class Work:
    @property
    def _group(self) -> ProcessGroup: ...
    @property
    def _kind(self) -> str: ...
    @property
    def _ended(self) -> bool: ...
    def wait(self, timeout: float | datetime.timedelta | None = None) -> bool: ...
    def is_completed(self) -> bool: ...
    def exception(self) -> BaseException | None: ...
    def result(self) -> list[Any]: ...
    def source_rank(self) -> int: ...
    def get_future(self) -> Future[list[Any]]: ...
    def __await__(self) -> Generator[Any, None, list[Any]]: ...
    def _watch(self) -> bool: ...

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

def element_type(name: str, nbytes: int, /) -> int: ...
def kernel_names() -> tuple[str, ...]: ...
def inspect_job(arena_fd: int, /) -> list[tuple[int, str, int, int, str, int, int]]: ...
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
    array: _Array, op: str = "sum", group: _Group = None, *, async_op: Literal[True]
) -> _Handle: ...
@overload
def all_reduce(
    array: _Array, op: str = "sum", group: _Group = None, async_op: bool = False
) -> _Handle | None: ...
@overload
def all_reduce_coalesced(
    arrays: Sequence[_Array], op: str = "sum", group: _Group = None, *, async_op: Literal[True]
) -> _Handle: ...
@overload
def all_reduce_coalesced(
    arrays: Sequence[_Array], op: str = "sum", group: _Group = None, async_op: bool = False
) -> _Handle | None: ...
@overload
def reduce(
    array: _Array, dst: int, op: str = "sum", group: _Group = None, *, async_op: Literal[True]
) -> _Handle: ...
@overload
def reduce(
    array: _Array, dst: int, op: str = "sum", group: _Group = None, async_op: bool = False
) -> _Handle | None: ...
@overload
def broadcast(array: _Array, src: int, group: _Group = None, *, async_op: Literal[True]) -> _Handle: ...
@overload
def broadcast(array: _Array, src: int, group: _Group = None, async_op: bool = False) -> _Handle | None: ...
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
    output: _Array, input: _Array, op: str = "sum", group: _Group = None, *, async_op: Literal[True]
) -> _Handle: ...
@overload
def reduce_scatter(
    output: _Array, input: _Array, op: str = "sum", group: _Group = None, async_op: bool = False
) -> _Handle | None: ...
@overload
def reduce_scatter_coalesced(
    outputs: Sequence[_Array],
    inputs: Sequence[_Array],
    op: str = "sum",
    group: _Group = None,
    *,
    async_op: Literal[True],
) -> _Handle: ...
@overload
def reduce_scatter_coalesced(
    outputs: Sequence[_Array],
    inputs: Sequence[_Array],
    op: str = "sum",
    group: _Group = None,
    async_op: bool = False,
) -> _Handle | None: ...
@overload
def gather(
    array: _Array,
    gather_list: Sequence[_Array] | None = None,
    dst: int = 0,
    group: _Group = None,
    *,
    async_op: Literal[True],
) -> _Handle: ...
@overload
def gather(
    array: _Array,
    gather_list: Sequence[_Array] | None = None,
    dst: int = 0,
    group: _Group = None,
    async_op: bool = False,
) -> _Handle | None: ...
@overload
def scatter(
    array: _Array,
    scatter_list: Sequence[_Array] | None = None,
    src: int = 0,
    group: _Group = None,
    *,
    async_op: Literal[True],
) -> _Handle: ...
@overload
def scatter(
    array: _Array,
    scatter_list: Sequence[_Array] | None = None,
    src: int = 0,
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

"""Arrays that peers use in place."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, SupportsIndex

import numpy as np
import numpy.typing as npt

from .. import _native, _system
from .arguments import membership, position_of
from .arrays import to_ndarray
from .group import ProcessGroup
from .operation import raise_shared

_EVERY_ARRAY = _native.heap_allocator(0)
_LARGE_ARRAYS = _native.heap_allocator(64 << 10)  # each takes whole pages and two system calls


@contextlib.contextmanager
def _allocating_with(allocator: object) -> Iterator[None]:
    previous = _native.set_allocator(allocator)
    try:
        yield
    finally:
        _native.set_allocator(previous)


def _allocate(make: Callable[..., Any], shape: object, dtype: npt.DTypeLike) -> npt.NDArray[Any]:
    if np.dtype(dtype).hasobject:
        raise TypeError(f"dtype {np.dtype(dtype)} holds Python objects, which cannot be shared between ranks")
    with _allocating_with(_EVERY_ARRAY):
        array: npt.NDArray[Any] = make(shape, dtype)
    return array


def empty(shape: SupportsIndex | Sequence[SupportsIndex], dtype: npt.DTypeLike = float) -> npt.NDArray[Any]:
    """Like `np.empty`, but in memory that peers use in place, so that collectives on it skip the rings."""
    return _allocate(np.empty, shape, dtype)


def zeros(shape: SupportsIndex | Sequence[SupportsIndex], dtype: npt.DTypeLike = float) -> npt.NDArray[Any]:
    """Like `np.zeros`, in the memory that `empty` uses."""
    return _allocate(np.zeros, shape, dtype)


def shared_allocations() -> contextlib.AbstractContextManager[None]:
    """A context in which NumPy puts arrays of 64 KiB or more where `empty` does. It holds for this thread."""
    return _allocating_with(_LARGE_ARRAYS)


def share(
    array: npt.ArrayLike | None, src: int | None = None, group: ProcessGroup | None = None
) -> npt.NDArray[Any]:
    """Give every rank a read-only view of one physical copy of world rank `src`'s array.

    The other ranks may pass None. The memory goes with the last view of it, in whichever rank that is.
    """
    group, _ = membership(group)
    root = position_of(src, "src", group)
    operation = _native.Operation(f"share(src={group.ranks[root]})", 0, (group,))
    return operation(_share, array, root, group)


def _share(array: npt.ArrayLike | None, root: int, group: ProcessGroup) -> npt.NDArray[Any]:
    src = group.ranks[root]
    is_source = root == group.rank or (array is not None and group._supplies_data_of(root))
    with contextlib.ExitStack() as stack:
        copy = _make_copy(array, stack) if is_source else None
        copy = _native.broadcast_object(copy, src, group)
        if copy is None:
            raise ValueError(
                "under the fake backend, pass an array on every rank: nothing else tells its shape"
            )
        if isinstance(copy, Exception):
            raise_shared(copy)
        address, shape, dtype = copy
        view = _open_copy(address, shape, dtype) if group._world.backend.shares_host_with(src) else None
        # This also keeps the source's descriptor open until every rank has used it.
        reached = np.array(view is not None)
        _native.all_reduce(reached, "min", group)
    if view is not None and reached:
        return view
    # Some rank cannot map it, as on another host, and gets a copy of its own.
    private = to_ndarray(array).copy() if is_source else np.empty(shape, dtype)
    _native.broadcast(private, src, group)
    private.flags.writeable = False
    return private if view is None else view


def _make_copy(
    source: object, stack: contextlib.ExitStack
) -> tuple[str, tuple[int, ...], np.dtype[Any]] | Exception:
    """An error is returned, so that it can be raised on every rank."""
    try:
        array = to_ndarray(source)
        if array.dtype.hasobject:
            raise TypeError(
                f"share needs an array without Python objects on its source rank, not {source!r:.80}"
            )
        fd = _system.create_file("collrt-share")
        stack.callback(os.close, fd)
        np.ndarray(array.shape, array.dtype, _native.map_new(fd, max(array.nbytes, 1)))[...] = array
    except Exception as error:
        return error
    return _system.file_address(fd), array.shape, array.dtype


def _open_copy(address: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> npt.NDArray[Any] | None:
    fd = _system.open_address(address, os.O_RDONLY)
    if fd is None:
        return None
    try:
        return np.ndarray(shape, dtype, _native.map_read_only(fd, os.fstat(fd).st_size))
    except OSError:
        return None
    finally:
        os.close(fd)

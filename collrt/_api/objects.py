"""Collectives on Python objects.

A message is a list of byte arrays: a head (the pickle, then the sizes of the other parts and their
count) and one part for each large buffer. Those travel straight from the sender's array into the
memory that the receiver's array will own. Every call opens with the same handshake, which tells all
ranks the size of each head, and whether some rank could not pickle its object.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from .. import _native
from .arguments import handshake, membership, position_of
from .group import ProcessGroup

_Bytes = NDArray[np.uint8]
_Message = list[_Bytes]

# Below this size, a copy through the pickle is cheaper than an exchange for the buffer.
_OUT_OF_BAND_BYTES = 16 * 1024
_NOTHING: _Bytes = np.empty(0, np.uint8)


def broadcast_object(obj: Any, src: int = 0, group: ProcessGroup | None = None) -> Any:
    """Return the `obj` of world rank `src` on every rank: itself on `src`, a copy elsewhere."""
    return broadcast_as("broadcast_object", obj, src, group)


def broadcast_as(name: str, obj: Any, src: int, group: ProcessGroup | None) -> Any:
    """`broadcast_object` as the first step of the call `name`, so that it pairs with no other."""
    group, rank = membership(group)
    root = position_of(src, "src", group)
    sent, head_sizes, _ = _announce(f"{name}(src={src})", [obj] if rank == root else [], group)
    if group._fake:
        return obj
    if rank == root:
        for part in sent[0]:
            _native.broadcast(part, src, group)
        return obj
    head = np.empty(head_sizes[root], np.uint8)
    _native.broadcast(head, src, group)
    message = _with_room_for_buffers(head)
    for part in message[1:]:
        _native.broadcast(part, src, group)
    return _decode(message)


def all_gather_object(obj: Any, group: ProcessGroup | None = None) -> list[Any]:
    """Return a list with a copy of every rank's `obj`, in the group's rank order."""
    group, _ = membership(group)
    (sent,), head_sizes, rounds = _announce("all_gather_object", [obj], group)
    heads = [np.empty(size, np.uint8) for size in head_sizes]
    _native.all_gather(heads, sent[0], group)
    messages = [_with_room_for_buffers(head) for head in heads]
    for index in range(1, rounds):
        _native.all_gather([_part(message, index) for message in messages], _part(sent, index), group)
    return [_decode(message) for message in messages]


def gather_object(obj: Any, dst: int = 0, group: ProcessGroup | None = None) -> list[Any] | None:
    """Return a list with a copy of every rank's `obj` on world rank `dst`, and None elsewhere."""
    group, rank = membership(group)
    root = position_of(dst, "dst", group)
    if group._fake:
        copies = all_gather_object(obj, group)
        return copies if rank == root else None
    (sent,), head_sizes, rounds = _announce(f"gather_object(dst={dst})", [obj], group)
    outgoing = [sent if peer == root else [] for peer in range(group.size)]
    messages = _exchange(outgoing, head_sizes if rank == root else [0] * group.size, rounds, group)
    return [_decode(message) for message in messages] if rank == root else None


def scatter_object(objs: Sequence[Any] | None, src: int = 0, group: ProcessGroup | None = None) -> Any:
    """Return a copy of this rank's entry of `objs`, which only world rank `src` has to give."""
    group, rank = membership(group)
    root = position_of(src, "src", group)
    entries = _one_for_each_rank(objs, group.size) if rank == root else []
    sent, _, rounds = _announce(f"scatter_object(src={src})", entries, group)
    if group._fake and rank != root:
        return objs[rank] if objs is not None and len(objs) == group.size else None
    head_size = np.empty(1, np.int64)
    sizes = [np.array([message[0].size], np.int64) for message in sent]
    _native.scatter(head_size, sizes or None, src, group)
    head_sizes = [int(head_size[0]) if peer == root else 0 for peer in range(group.size)]
    return _decode(_exchange(sent or [[]] * group.size, head_sizes, rounds, group)[root])


def _one_for_each_rank(objs: Any, size: int) -> list[Any]:
    if not isinstance(objs, Sequence | np.ndarray):
        raise TypeError(f"objs must be a sequence on the source rank, not {type(objs).__name__}")
    if len(objs) != size:
        raise ValueError(f"objs has {len(objs)} entries for a group of {size} ranks")
    return list(objs)


def _announce(call: str, objs: list[Any], group: ProcessGroup) -> tuple[list[_Message], list[int], int]:
    """Return the messages for `objs`, the size of each rank's first head, and the most parts of any."""
    try:
        messages = [_encode(obj) for obj in objs]
    except Exception as error:  # A __reduce__ may raise anything, and the peers are waiting.
        failed = handshake(call, [0, 0, True], group)[2]
        raise _unpicklable(call, failed, f"{type(error).__name__}: {error}", group) from error
    head_size = messages[0][0].size if messages else 0
    head_sizes, parts, failed = handshake(call, [head_size, max(map(len, messages), default=0), False], group)
    if failed.any():
        raise _unpicklable(call, failed, "", group)
    return messages, head_sizes.tolist(), int(parts.max())


def _unpicklable(call: str, failed: NDArray[np.int64], reason: str, group: ProcessGroup) -> TypeError:
    """The same error on every rank, with the reason of the first rank that failed."""
    culprit = group.ranks[int(failed.argmax())]
    reason = broadcast_object(reason, culprit, group)
    return TypeError(f"{call}: rank {culprit} cannot pickle its object: {reason}")


def _exchange(
    outgoing: list[_Message], head_sizes: list[int], rounds: int, group: ProcessGroup
) -> list[_Message]:
    """Send each peer its message and receive one from each peer whose head is not empty."""
    heads = [np.empty(size, np.uint8) for size in head_sizes]
    _native.all_to_all(heads, [_part(message, 0) for message in outgoing], group)
    incoming = [_with_room_for_buffers(head) if head.size else [] for head in heads]
    for index in range(1, rounds):
        _native.all_to_all(
            [_part(message, index) for message in incoming],
            [_part(message, index) for message in outgoing],
            group,
        )
    return incoming


def _part(message: _Message, index: int) -> _Bytes:
    return message[index] if index < len(message) else _NOTHING


class _Pickler(pickle.Pickler):
    """Takes over plain arrays: NumPy would copy some dtypes and layouts, and keep read-only flags."""

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is not np.ndarray or obj.dtype.hasobject:
            return NotImplemented
        if obj.nbytes == 0:
            return np.empty, (obj.shape, obj.dtype)
        order: Literal["C", "F"] = "F" if obj.flags.fnc else "C"
        raw = obj.ravel(order).view(np.uint8)
        return _rebuild_array, (pickle.PickleBuffer(raw.data), obj.dtype, obj.shape, order)


def _rebuild_array(buffer: Any, dtype: Any, shape: tuple[int, ...], order: Literal["C", "F"]) -> Any:
    if isinstance(buffer, memoryview):
        buffer = buffer.obj  # The sender's array was read-only; the memory under this view is ours.
    array: NDArray[Any] = np.ndarray(shape, dtype, buffer, order=order)
    return array if array.flags.writeable and array.flags.aligned else array.copy(order)


def _encode(obj: Any) -> _Message:
    buffers: _Message = []

    def stays_in_band(buffer: pickle.PickleBuffer) -> bool:
        raw = buffer.raw()
        if raw.nbytes < _OUT_OF_BAND_BYTES:
            return True
        buffers.append(np.frombuffer(raw, np.uint8))
        return False

    head = io.BytesIO()
    _Pickler(head, protocol=5, buffer_callback=stays_in_band).dump(obj)
    head.write(np.array([*(buffer.size for buffer in buffers), len(buffers)], np.int64).tobytes())
    return [np.frombuffer(head.getbuffer(), np.uint8), *buffers]


def _with_room_for_buffers(head: _Bytes) -> _Message:
    count = int(head[-8:].view(np.int64)[0])
    sizes = head[-8 * (count + 1) : -8].view(np.int64)
    return [head, *(np.empty(size, np.uint8) for size in sizes.tolist())]


def _decode(message: _Message) -> Any:
    return pickle.loads(message[0].data, buffers=message[1:])  # It stops before the table of sizes.

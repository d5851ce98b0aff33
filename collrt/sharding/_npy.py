"""The .npy format: its header, and reading and writing a box of its data.

Data goes through pread and pwrite. In a memory map, a full disk or a truncated file would be a SIGBUS.
"""

import ast
import io
import math
import os
import tokenize
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from .._ndarray.arguments import Array, Shape, as_shape
from .._platform.locks import Lock
from ._boxes import Box, box_shape, runs

_MAGIC = b"\x93NUMPY"
_ALIGNMENT = 64
_LONGEST_HEADER = 1 << 20  # parsing a literal takes far more memory than its text
_LARGEST_ITEM = (1 << 31) - 1  # as in NumPy before 2.6; the size of an empty array's file does not bound it
_MOST_EMPTY_ITEMS = 1 << 24  # the size of the file does not bound these, yet NumPy loops over them
# For each version, the size of the field that holds the text's length, and the text's encoding.
_VERSIONS = {b"\1\0": (2, "latin1"), b"\2\0": (4, "latin1"), b"\3\0": (4, "utf8")}
# Python 3.11 can raise SystemError if two threads parse at once, as under `simulate`.
_parsing = Lock()


class Header(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    fortran_order: bool
    offset: int  # of the data

    @property
    def file_size(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize


def _check_item_size(dtype: np.dtype[Any]) -> None:
    if dtype.itemsize > _LARGEST_ITEM:
        raise ValueError(f"each element has {dtype.itemsize} bytes; the limit is {_LARGEST_ITEM}")


def encode_header(shape: Shape, dtype: np.dtype[Any]) -> bytes:
    """In the oldest version that can hold it, as `np.save` does."""
    _check_item_size(dtype)
    try:
        descr = _with_plain_strings(npy_format.dtype_to_descr(dtype))
        with _parsing:
            npy_format.descr_to_dtype(ast.literal_eval(repr(descr)))
    except (SyntaxError, TypeError, ValueError):
        raise TypeError(f"a .npy file cannot describe dtype {dtype}") from None
    text = repr({"descr": descr, "fortran_order": False, "shape": shape})
    if max(text) > "\xff":
        version = b"\3\0"
    else:
        version = b"\1\0" if len(text) + _ALIGNMENT < 1 << 16 else b"\2\0"
    width, encoding = _VERSIONS[version]
    body = text.encode(encoding)
    body += b" " * (-(len(_MAGIC + version) + width + len(body) + 1) % _ALIGNMENT) + b"\n"
    if len(body) > _LONGEST_HEADER:
        raise ValueError(f"the dtype needs a header of {len(body)} bytes; the limit is {_LONGEST_HEADER}")
    return _MAGIC + version + len(body).to_bytes(width, "little") + body


def _with_plain_strings(descr: Any) -> Any:
    """A field's name may be an `np.str_`, whose repr no reader could parse."""
    if isinstance(descr, (list, tuple)):
        return type(descr)(map(_with_plain_strings, descr))
    return str(descr) if isinstance(descr, np.str_) else descr


def read_header(fd: int, path: str) -> Header:
    """Also checks that the file holds all the data that the header promises."""
    size = os.fstat(fd).st_size

    def require(needed: int) -> None:
        if size < needed:
            raise ValueError(f"{path} is truncated: it has {size} bytes and needs {needed}")

    start = os.pread(fd, 12, 0)
    if not _MAGIC.startswith(start[:6]):
        raise ValueError(f"{path} is not a .npy file")
    require(12)
    if start[6:8] not in _VERSIONS:
        raise ValueError(f"{path} has .npy version {start[6]}.{start[7]}, which is not supported")
    width, encoding = _VERSIONS[start[6:8]]
    length = int.from_bytes(start[8 : 8 + width], "little")
    offset = 8 + width + length
    require(offset)
    if length > _LONGEST_HEADER:
        raise ValueError(f"{path} has a header of {length} bytes; the limit is {_LONGEST_HEADER}")
    try:
        shape, fortran_order, dtype = _read_fields(os.pread(fd, length, 8 + width).decode(encoding))
        if dtype.subdtype and math.prod(dtype.shape) != 1:
            raise ValueError(f"each element is an array of shape {dtype.shape}")
        _check_item_size(dtype)
        header = Header(as_shape(shape), dtype.base, fortran_order, offset)
    except (SyntaxError, ValueError, TypeError, LookupError, RecursionError, tokenize.TokenError) as error:
        raise ValueError(f"{path} has a damaged header: {str(error)[:300]}") from error
    if dtype.hasobject:
        raise ValueError(f"{path} holds Python objects, which cannot be sharded")
    require(header.file_size)
    try:
        np.broadcast_to(np.empty((), header.dtype), header.shape)
    except ValueError as error:
        raise ValueError(f"{path} claims the impossible shape {header.shape}: {error}") from None
    if dtype.itemsize == 0 and math.prod(shape) > _MOST_EMPTY_ITEMS:
        raise ValueError(
            f"{path} claims {math.prod(shape)} elements of zero bytes; the limit is {_MOST_EMPTY_ITEMS}"
        )
    return header


def _read_fields(text: str) -> tuple[Shape, bool, np.dtype[Any]]:
    """NumPy's public reader takes only Latin-1, so other characters of field names go in as escapes."""
    body = text.encode("latin1", "backslashreplace")
    stream = io.BytesIO(len(body).to_bytes(4, "little") + body)
    with _parsing:
        return npy_format.read_array_header_2_0(stream, max_header_size=len(body))


def write_at(fd: int, data: memoryview, offset: int) -> None:
    while data:
        written = os.pwrite(fd, data, offset)
        data, offset = data[written:], offset + written


def write_box(fd: int, offset: int, shape: Shape, box: Box, local: Array) -> None:
    for data, start in _runs(shape, box, np.ascontiguousarray(local)):
        write_at(fd, data, offset + start)


def read_box(fd: int, header: Header, box: Box, path: str) -> Array:
    local = np.empty(box_shape(box), header.dtype)
    for data, start in _runs(header.shape, box, local):
        while data:
            count = os.preadv(fd, [data], header.offset + start)
            if count == 0:
                raise ValueError(f"{path} was truncated while it was being read")
            data, start = data[count:], start + count
    return local


def _runs(shape: Shape, box: Box, local: Array) -> Iterator[tuple[memoryview, int]]:
    """The bytes of each run of a C-ordered shard, with their offset in the file's data."""
    if local.nbytes:
        flat = local.reshape(-1)
        for place, start in runs(shape, box):
            yield flat[place].view(np.uint8).data, start * local.itemsize

"""The .npy format: its header, and reading and writing a box of its data.

Data goes through pread and pwrite. In a memory map, a full disk or a truncated file would be a SIGBUS.
"""

from __future__ import annotations

import ast
import itertools
import math
import os
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from ._arguments import Array, Shape, as_shape
from ._boxes import Box, box_shape

_MAGIC = b"\x93NUMPY"
_ALIGNMENT = 64
_LONGEST_HEADER = 1 << 20  # parsing a literal takes far more memory than its text
# For each version, the size of the field that holds the text's length, and the text's encoding.
_VERSIONS = {b"\1\0": (2, "latin1"), b"\2\0": (4, "latin1"), b"\3\0": (4, "utf8")}
_parsing = threading.Lock()


class Header(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    fortran_order: bool
    offset: int  # of the data

    @property
    def file_size(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize


def encode_header(shape: Shape, dtype: np.dtype[Any]) -> bytes:
    """In the oldest version that can hold it, as `np.save` does."""
    try:
        descr = _with_plain_strings(npy_format.dtype_to_descr(dtype))
        npy_format.descr_to_dtype(_parse(repr(descr)))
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


def _parse(text: str) -> Any:
    with _parsing:  # Python 3.11 can raise SystemError if two threads parse at once, as under `simulate`.
        return ast.literal_eval(text)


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
        fields = _parse(os.pread(fd, length, 8 + width).decode(encoding))
        dtype = npy_format.descr_to_dtype(fields["descr"])
        header = Header(as_shape(fields["shape"]), dtype, fields["fortran_order"], offset)
        if not isinstance(header.fortran_order, bool) or dtype.subdtype:
            raise ValueError(fields)
    except (SyntaxError, ValueError, TypeError, LookupError, RecursionError) as error:
        raise ValueError(f"{path} has a damaged header: {error!r}") from error
    if dtype.hasobject:
        raise ValueError(f"{path} holds Python objects, which cannot be sharded")
    require(header.file_size)
    return header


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


def run_axis(shape: Shape, box: Box) -> int:
    """A box is contiguous in the file from this axis on."""
    return max((axis for axis, span in enumerate(box) if span != (0, shape[axis])), default=0)


def _runs(shape: Shape, box: Box, local: Array) -> Iterator[tuple[memoryview, int]]:
    """Each stretch of a C-ordered shard that is contiguous in the file, with its offset in the data."""
    if local.nbytes == 0:
        return
    data = local.reshape(-1).view(np.uint8).data
    axis = run_axis(shape, box)
    strides = [local.itemsize * math.prod(shape[each + 1 :]) for each in range(len(shape))]
    size = local.itemsize * math.prod(box_shape(box)[axis:])
    first = box[axis][0] * strides[axis] if shape else 0
    outer = [range(box[i][0] * strides[i], box[i][1] * strides[i], strides[i]) for i in range(axis)]
    for number, offsets in enumerate(itertools.product(*outer)):
        yield data[number * size : (number + 1) * size], first + sum(offsets)

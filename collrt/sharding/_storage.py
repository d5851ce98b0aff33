"""Saving and loading one .npy file with all ranks.

Every step that touches the file system ends with the ranks comparing outcomes, so they fail together. A save
fills a temporary file beside the target, and renames it only when every rank's data is on the disk.
"""

from __future__ import annotations

import contextlib
import errno
import math
import os
import secrets
import stat
from collections.abc import Iterator
from typing import Any

import numpy as np

from . import _npy
from ._arguments import Array, Shape
from ._boxes import box_shape
from ._layout import Layout, Part, replicated
from ._mesh import everyone, member_rank
from ._partials import check_reducible
from ._ranks import on_every_rank, require_same
from ._redistribute import redistribute
from ._sharding import Sharding, layout_of, sharding_of

# Beyond this many stretches of the file, each below this size, an exchange is cheaper than the system calls.
_MANY_RUNS = 256
_SHORT_RUN_BYTES = 4096


def save(part: Part, path: Any) -> None:
    members = everyone(part.layout.mesh)
    shape, dtype = part.shape, part.local.dtype
    subject = f"{shape} {dtype} {sharding_of(part.layout)!r}"
    ranks, paths, subjects, tokens = zip(
        *on_every_rank(members, lambda: (part.rank, _real_path(path), subject, secrets.token_hex(8))),
        strict=True,
    )
    require_same("the path", members, paths)
    require_same("the array", members, subjects)
    header = _npy.encode_header(shape, dtype)
    is_leader = ranks[0] == part.rank  # on the fake back end, whichever rank is played
    target = paths[0]
    temporary = os.path.join(os.path.dirname(target), f".collrt-{tokens[0]}.tmp")
    part = redistribute(part, _file_layout(shape, dtype.itemsize, _without_copies(part.layout)))

    def create() -> None:
        if is_leader:
            with _blamed_on(target):
                _create(temporary, target, header, len(header) + math.prod(shape) * dtype.itemsize)

    def write() -> None:
        if shape or is_leader:
            with _blamed_on(target), _opened(temporary, os.O_WRONLY) as fd:
                _npy.write_box(fd, len(header), shape, part.layout.box(shape, part.rank), part.local)
                os.fsync(fd)

    def publish() -> None:
        if is_leader:
            with _blamed_on(target):
                _publish(temporary, target)

    try:
        for step in (create, write, publish):
            on_every_rank(members, step)
    except BaseException:
        # Every rank tries, since the leader may be the one that died.
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise


def load(path: Any, sharding: Sharding) -> Part:
    rank = member_rank(sharding.mesh)
    members = everyone(sharding.mesh)
    fd = -1
    local: Array = np.empty(0)

    def inspect() -> tuple[str, str, _npy.Header]:
        nonlocal fd
        name = _real_path(path)
        # Without O_NONBLOCK, opening a named pipe would wait for a writer.
        fd = files.enter_context(_opened(name, os.O_RDONLY | os.O_NONBLOCK))
        _require_regular(os.fstat(fd).st_mode, name)
        return name, repr(sharding), _npy.read_header(fd, name)

    def read() -> None:
        nonlocal local
        with _blamed_on(paths[0]):
            local = _npy.read_box(fd, header, slabs.box(header.shape, rank), paths[0])

    with contextlib.ExitStack() as files:
        paths, shardings, headers = zip(*on_every_rank(members, inspect), strict=True)
        require_same("the path", members, paths)
        require_same("the sharding", members, shardings)
        require_same("the file's header", members, headers)
        header = headers[0]
        target = layout_of(sharding, len(header.shape))
        check_reducible(header.dtype, target)
        # A Fortran-ordered file is a C-ordered one of the transpose.
        step = -1 if header.fortran_order else 1
        header = header._replace(shape=header.shape[::step])
        slabs = _file_layout(header.shape, header.dtype.itemsize, Layout(target.mesh, target.cuts[::step]))
        on_every_rank(members, read)
    part = Part(local, header.shape, slabs, rank)
    return redistribute(part.transposed(tuple(range(local.ndim))[::step]), target)


def _without_copies(layout: Layout) -> Layout:
    """Ranks that hold the same piece each take a share of it."""
    spare = tuple(axis for axis in range(len(layout.mesh.shape)) if axis not in layout.cutting)
    return layout.resolved().cut_further(0, spare) if layout.cuts else layout.resolved()


def _file_layout(shape: Shape, itemsize: int, layout: Layout) -> Layout:
    """The layout itself, unless its shards are scattered over the file in crumbs: then slabs."""
    mesh = layout.mesh
    box = layout.box(shape, mesh.ranks[0])  # the largest
    lengths, axis = box_shape(box), _npy.run_axis(shape, box)
    if math.prod(lengths[:axis]) <= _MANY_RUNS or math.prod(lengths[axis:]) * itemsize >= _SHORT_RUN_BYTES:
        return layout
    outermost = shape.index(next((n for n in shape if n >= len(mesh.ranks)), max(shape)))
    return replicated(mesh, len(shape)).cut_further(outermost, tuple(range(len(mesh.shape))))


def _real_path(path: Any) -> str:
    """Through symbolic links, so that a save replaces the file and keeps the link."""
    return os.path.realpath(os.fsdecode(path))


def _require_regular(mode: int, path: str) -> None:
    if stat.S_ISDIR(mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if not stat.S_ISREG(mode):
        raise ValueError(f"{path} is not a regular file")


def _create(temporary: str, target: str, header: bytes, size: int) -> None:
    permissions = 0o666
    with contextlib.suppress(FileNotFoundError):
        mode = os.stat(target).st_mode
        _require_regular(mode, target)
        if not os.access(target, os.W_OK):  # a rename would ignore the file's write protection
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        permissions = stat.S_IMODE(mode) | 0o600
    with _opened(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, permissions) as fd:
        _npy.write_at(fd, memoryview(header), 0)
        os.ftruncate(fd, size)


def _publish(temporary: str, target: str) -> None:
    # Neither a missing old file nor a file system without permissions should stop a save.
    with contextlib.suppress(OSError):
        os.chmod(temporary, stat.S_IMODE(os.stat(target).st_mode))
    os.replace(temporary, target)
    # The new file is in place by now, and some file systems cannot sync a folder.
    with contextlib.suppress(OSError), _opened(os.path.dirname(target), os.O_RDONLY) as fd:
        os.fsync(fd)


@contextlib.contextmanager
def _opened(path: str, flags: int, permissions: int = 0o666) -> Iterator[int]:
    fd = os.open(path, flags, permissions)
    try:
        yield fd
    finally:
        os.close(fd)


@contextlib.contextmanager
def _blamed_on(path: str) -> Iterator[None]:
    """Errors name the user's file, not a descriptor or the temporary file."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from error

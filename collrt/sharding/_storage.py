"""Saving and loading one .npy file with all ranks.

Every step that touches the file system ends with the ranks comparing outcomes, so they fail together. A save
fills a temporary file beside the target, and renames it only when every rank's data is on the disk.
"""

import contextlib
import errno
import math
import os
import secrets
import stat
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._api.init import resolve
from .._backends.fake import FakeCommunicator
from .._ndarray.arguments import Array, builtin
from . import _npy
from ._comm import checked_alike, on_every_rank, require_same
from ._geometry import Geometry, slabs, standard, transposed
from ._layout import Layout
from ._mesh import everyone, member_rank
from ._partials import check_reducible
from ._redistribute import move
from ._sharding import Sharding, layout_of, sharding_of


def save(local: Array, source: Geometry, path: Any) -> None:
    members = everyone(source.layout.mesh)
    shape, dtype = source.shape, local.dtype
    subject = f"{shape} {dtype} {sharding_of(source.layout)!r}"
    calls = on_every_rank(members, lambda: (source.rank, _real_path(path), subject, secrets.token_hex(8)))
    ranks, paths, subjects, tokens = zip(*calls, strict=True)
    require_same("the path", members, paths)
    require_same("the array", members, subjects)
    with checked_alike():
        header = _npy.encode_header(shape, dtype)
    is_leader = ranks[0] == source.rank  # on the fake back end, whichever rank is played
    target = paths[0]
    temporary = os.path.join(os.path.dirname(target), f".collrt-{tokens[0]}.tmp")
    shares = slabs(standard(shape, _without_copies(source.layout), source.rank), dtype.itemsize)
    local = move(local, source, shares)

    def create() -> None:
        if is_leader:
            with _blamed_on(target):
                _create(temporary, target, header, len(header) + math.prod(shape) * dtype.itemsize)

    def write() -> None:
        if shape or is_leader:
            with _blamed_on(target), _opened(temporary, os.O_WRONLY) as fd:
                _npy.write_box(fd, len(header), shape, shares.span, local)
                os.fsync(fd)

    def publish() -> None:
        if (dry_files := _dry_files()) is not None:
            dry_files[target] = _npy.Header(shape, dtype, False, len(header))
            os.unlink(temporary)
        elif is_leader:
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


def load(path: Any, sharding: Sharding) -> tuple[Array, Geometry]:
    rank = member_rank(sharding.mesh)
    members = everyone(sharding.mesh)
    if (dry_files := _dry_files()) and (saved := dry_files.get(_real_path(path))):
        target = standard(saved.shape, layout_of(sharding, len(saved.shape)), rank)
        return np.zeros(target.local_shape, saved.dtype), target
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
            local = _npy.read_box(fd, header, shares.span, paths[0])

    with contextlib.ExitStack() as files:
        paths, shardings, headers = zip(*on_every_rank(members, inspect), strict=True)
        require_same("the path", members, paths)
        require_same("the sharding", members, shardings)
        require_same("the file's header", members, headers)
        header = headers[0]
        with checked_alike():
            target = standard(header.shape, layout_of(sharding, len(header.shape)), rank)
        check_reducible(header.dtype, target.layout)
        # A Fortran-ordered file is a C-ordered one of the transpose.
        order = tuple(range(len(header.shape)))[:: -1 if header.fortran_order else 1]
        shares = slabs(transposed(target.resolved(), order), header.dtype.itemsize)
        header = header._replace(shape=shares.shape, dtype=builtin(header.dtype))
        on_every_rank(members, read)
    return move(local.transpose(order), transposed(shares, order), target), target


def _dry_files() -> dict[str, _npy.Header] | None:
    """On the fake back end, what `save` has pretended to write: one rank's share is no file. Else None."""
    group = resolve(None)
    is_dry = isinstance(group._communicator, FakeCommunicator)
    return vars(group._world).setdefault("_dry_files", {}) if is_dry else None


def _without_copies(layout: Layout) -> Layout:
    """Ranks that hold the same piece each take a share of it."""
    spare = tuple(axis for axis in range(len(layout.mesh.shape)) if axis not in layout.cutting)
    return layout.resolved().cut_further(0, spare) if layout.cuts else layout.resolved()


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

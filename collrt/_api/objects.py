"""Collectives on Python objects.

With `async_op=True` each returns a Work, whose result is a list that holds what the call would return.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import _native
from . import pickling  # noqa: F401 (it gives the extension its pickler)
from .group import ProcessGroup


def broadcast_object(
    obj: Any, src: int | None = None, group: ProcessGroup | None = None, async_op: bool = False
) -> Any:
    """Return the `obj` of world rank `src` on every rank: itself on `src`, a copy elsewhere."""
    return _native.broadcast_object(obj, src, group, async_op)


def all_gather_object(obj: Any, group: ProcessGroup | None = None, async_op: bool = False) -> Any:
    """Return a list with a copy of every rank's `obj`, in the group's rank order."""
    return _native.all_gather_object(obj, group, async_op)


def gather_object(
    obj: Any, dst: int | None = None, group: ProcessGroup | None = None, async_op: bool = False
) -> Any:
    """Return a list with a copy of every rank's `obj` on world rank `dst`, and None elsewhere."""
    return _native.gather_object(obj, dst, group, async_op)


def scatter_object(
    objs: Sequence[Any] | None,
    src: int | None = None,
    group: ProcessGroup | None = None,
    async_op: bool = False,
) -> Any:
    """Return a copy of this rank's entry of `objs`, which only world rank `src` has to give."""
    return _native.scatter_object(objs, src, group, async_op)

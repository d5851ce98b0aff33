"""Going on without ranks that have died, and ending the whole job."""

from __future__ import annotations

import contextlib
import operator
import sys
from typing import NoReturn

from .. import _native
from .group import ProcessGroup
from .init import resolve, thread_rank


def shrink(group: ProcessGroup | None = None) -> ProcessGroup:
    """Return a new group of the surviving members, in the same order and with the same world ranks.

    All live members call it, and all get the same group. `group` may have failed. If a member dies as they
    agree, it may be in the result; the first call on that raises `PeerLostError`, and you can shrink again.
    """
    old = resolve(group)
    if old.rank is None:
        raise ValueError("this rank is not a member of the group")
    ranks, salt = old._communicator.shrink(old.ranks, old._timeout)
    with old._world.lock:  # no salt comes twice, so unlike new_group this needs no count
        return old._world._open(ranks, salt | 1 << 63, old._timeout)


def abort(status: int = 1) -> NoReturn:
    """End every rank of the job at once with this exit status. No `finally` block or exit handler runs.

    Under `simulate`, where the ranks are threads, it raises `SystemExit(status)` in this rank instead.
    """
    try:
        status = operator.index(status)
    except TypeError:
        raise TypeError(f"status must be an integer, not {type(status).__name__}") from None
    if not 0 <= status <= 255:
        raise ValueError(f"status must be from 0 to 255, not {status}")
    if thread_rank.get():
        raise SystemExit(status)
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()
    _native.abort_job(status)

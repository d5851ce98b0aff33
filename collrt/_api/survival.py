"""Going on without ranks that have died, and ending the whole job."""

from typing import NoReturn

from .. import _native
from .._platform.lifetime import flush_output
from .arguments import membership
from .group import ProcessGroup
from .init import integer, thread_rank


def shrink(group: ProcessGroup | None = None) -> ProcessGroup:
    """Return a new group of the surviving members, in the same order and with the same world ranks.

    All live members call it, and all get the same group. `group` may have failed. If a member dies as they
    agree, it may be in the result; the first call on that raises `PeerLostError`, and you can shrink again.
    """
    old, _ = membership(group)
    ranks, salt = old._communicator.shrink(old.ranks, old._timeout)
    return old._world.open_group(ranks, salt, old._timeout)


def abort(status: int = 1) -> NoReturn:
    """End every rank of the job at once with this exit status. No `finally` block or exit handler runs.

    Under `simulate`, where the ranks are threads, it raises `SystemExit(status)` in this rank instead.
    """
    status = integer(status, "status")
    if not 0 <= status <= 255:
        raise ValueError(f"status must be from 0 to 255, not {status}")
    if thread_rank.get():
        raise SystemExit(status)
    flush_output()
    _native.abort_job(status)

"""`monitored_barrier`: every rank reports to rank 0, which answers once all have, or names the absent ones.

Ranks are numbered within the group. The errors have the phrases by which programs recognise Gloo's.
"""

import time

import numpy as np

from .. import _native
from .._api.group import ProcessGroup
from .._api.operation import end_group
from .._diagnostics.errors import CollectiveError, CollectiveTimeoutError
from ._timeouts import ends_within, outlasting, seconds_left

_CALL = "monitored_barrier"
_TAG = 1 << 40  # PyTorch's tags have 32 bits
_NOTHING = np.empty(0, np.uint8)


def monitored_barrier(group: ProcessGroup, seconds: float, wait_all_ranks: bool) -> None:
    if group.rank == 0:
        with outlasting(group, seconds):
            _collect(group, seconds, wait_all_ranks)
        for rank in group.ranks[1:]:
            _native.send(_NOTHING, rank, group, _TAG)
        return
    try:
        with outlasting(group, seconds):
            _native.send(_NOTHING, group.ranks[0], group, _TAG)
            answer = _native.irecv(_NOTHING, group.ranks[0], group, _TAG)
            ends_within(answer, seconds)
        answer.wait()  # rank 0 may have come later, and has the whole time-out from then
    except CollectiveError as error:
        raise type(error)(
            f"Rank {group.rank} successfully reached monitoredBarrier, but received errors while waiting for "
            f"send/recv from rank 0, which can tell who was absent: {error}"
        ) from None


def _collect(group: ProcessGroup, seconds: float, wait_all_ranks: bool) -> None:
    if not seconds and group.size > 1:
        end_group(group, CollectiveTimeoutError("Rank 0 timed out in monitoredBarrier after 0 ms"), _CALL)
    start = time.monotonic()
    reports = [_native.irecv(_NOTHING, rank, group, _TAG) for rank in group.ranks[1:]]
    came = [ends_within(each, seconds_left(seconds, start)) and not each.exception() for each in reports]
    absent = [rank for rank, has_come in enumerate(came, 1) if not has_come]
    if not absent:
        return
    cause = next(filter(None, (report.exception() for report in reports)), None)
    who = f"Ranks {', '.join(map(str, absent))}" if wait_all_ranks else f"Rank {absent[0]}"
    message = f"[Rank 0]: {who} failed to pass monitoredBarrier in {seconds * 1000:.0f} ms"
    if cause:
        raise type(cause)(f"{message}: {cause}")
    end_group(group, CollectiveTimeoutError(message), _CALL)  # which frees the ranks that have come

"""Waiting with a time-out other than the group's."""

import contextlib
import math
import time
from collections.abc import Iterator

from .._api.group import ProcessGroup
from .._diagnostics.errors import CollectiveError
from .._native import Work as CoreWork


@contextlib.contextmanager
def group_timeout(group: ProcessGroup, seconds: float) -> Iterator[None]:
    usual = group._timeout
    group._change_timeout(seconds)
    try:
        yield
    finally:
        group._change_timeout(usual)


def outlasting(group: ProcessGroup, seconds: float) -> contextlib.AbstractContextManager[None]:
    """A context in which a wait of `seconds` is not cut short by the group's time-out."""
    return group_timeout(group, math.inf) if seconds > group._timeout else contextlib.nullcontext()


def ends_within(work: CoreWork, seconds: float | None) -> bool:
    if seconds == 0:
        return work.is_completed()
    try:
        work.wait(seconds)
    except Exception as error:
        if work.is_completed() and (isinstance(error, CollectiveError) or error is work.exception()):
            return True
        if type(error) is not TimeoutError or (error.__traceback__ and error.__traceback__.tb_next):
            raise  # a TimeoutError that was raised in Python is a signal handler's
        return False
    return True


def seconds_left(seconds: float | None, start: float) -> float | None:
    return seconds and max(seconds - (time.monotonic() - start), 0)

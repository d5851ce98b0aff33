"""Checks of time-outs. The COLLRT_* settings are read in native/api/settings.c."""

import datetime
import numbers


def timeout_seconds(timeout: float | datetime.timedelta) -> float:
    seconds = timeout.total_seconds() if isinstance(timeout, datetime.timedelta) else timeout
    if not isinstance(seconds, numbers.Real):
        raise TypeError(f"timeout must be seconds or a timedelta, not {type(timeout).__name__}")
    if not float(seconds) > 0:
        raise ValueError(f"timeout must be more than zero seconds, not {timeout!r}")
    return float(seconds)

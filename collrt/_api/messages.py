"""The message calls that need the pickler. They are the extension's own functions."""

from .._native import irecv_object, isend_object, probe, recv_object, send_object
from . import pickling  # noqa: F401 (it gives the extension its pickler)

__all__ = ["irecv_object", "isend_object", "probe", "recv_object", "send_object"]

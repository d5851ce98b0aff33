"""The collectives on Python objects. They are the extension's own functions."""

from .._native import all_gather_object, broadcast_object, gather_object, scatter_object
from . import pickling  # noqa: F401 (it gives the extension its pickler)

__all__ = ["all_gather_object", "broadcast_object", "gather_object", "scatter_object"]

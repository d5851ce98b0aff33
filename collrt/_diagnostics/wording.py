"""Phrases that the core and the launcher share."""

from .._system import describe_exit, name_ranks

__all__ = ["describe_exit", "name_ranks"]

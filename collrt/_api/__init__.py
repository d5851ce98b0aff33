"""The public calls, groups and handles. Each argument is checked here or in the extension, once."""

from . import pickling  # noqa: F401 (it gives the extension its pickler)

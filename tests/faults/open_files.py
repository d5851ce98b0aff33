"""The files that a live process has open."""

import contextlib
import os


def open_files(label="", pid="self"):
    """The status of each whose name contains `label`, by its path in /proc."""
    found = {}
    for fd in os.listdir(f"/proc/{pid}/fd"):
        with contextlib.suppress(FileNotFoundError):  # closed since it was listed
            if label in os.readlink(path := f"/proc/{pid}/fd/{fd}"):
                found[path] = os.stat(path)
    return found

"""The named segments through which ranks find each other. A name exists only until its job has joined."""

from __future__ import annotations

import os

from .. import _system

SHM_FOLDER = os.path.dirname(_system.segment_prefix())


def segment_name(job: str) -> str:
    return os.path.basename(_system.segment_path(os.fsencode(job)))


def sweep() -> None:
    """Remove this user's names that no live rank holds: what a job killed during start-up leaves."""
    _system.sweep_segments()

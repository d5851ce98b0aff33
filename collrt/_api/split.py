"""Dividing a group by colour."""

from __future__ import annotations

import operator
import os

from .. import _native
from .group import ProcessGroup
from .init import resolve
from .objects import all_gather_object


def split_group(
    color: int | str | None, key: int = 0, group: ProcessGroup | None = None
) -> ProcessGroup | None:
    """Return the group of the members that pass this `color`, ordered by `key` and then as in `group`.

    All members of `group` call it. Those that pass the colour `None` get `None`.
    """
    parent = resolve(group)
    if color is not None and not isinstance(color, str):
        color = _integer(color, "color must be an integer, a string or None")
    key = _integer(key, "key must be an integer")
    return _native.Operation("split_group", 0, (parent,))(_split, parent, color, key)


def _integer(value: int, expectation: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{expectation}, not {type(value).__name__}") from None


def _split(parent: ProcessGroup, color: int | str | None, key: int) -> ProcessGroup | None:
    # A random token from the first member tells the new group from every other one with the same members.
    choices = all_gather_object((color, key, os.urandom(8)), parent)
    if color is None:
        return None
    members = sorted(
        (m for m, choice in enumerate(choices) if choice[0] == color), key=lambda m: choices[m][1]
    )
    ranks = tuple(parent.ranks[member] for member in members)
    return parent._world.new_group(ranks, parent._timeout, kind=f"split {choices[0][2].hex()}")

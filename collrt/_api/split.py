"""Dividing a group by colour."""

import os

from .. import _native
from .group import ProcessGroup
from .init import integer, resolve


def split_group(
    color: int | str | None, key: int = 0, group: ProcessGroup | None = None
) -> ProcessGroup | None:
    """Return the group of the members that pass this `color`, ordered by `key` and then as in `group`.

    All members of `group` call it. Those that pass the colour `None` get `None`.
    """
    parent = resolve(group)
    if color is not None and not isinstance(color, str):
        color = integer(color, "color", "an integer, a string or None")
    key = integer(key, "key")
    return _native.Operation("split_group", 0, (parent,))(_split, parent, color, key)


def _split(parent: ProcessGroup, color: int | str | None, key: int) -> ProcessGroup | None:
    # The first member's random number tells the new group from every other.
    choices = _native.all_gather_object((color, key, os.urandom(8)), parent)
    if color is None:
        return None
    members = sorted((m for m, each in enumerate(choices) if each[0] == color), key=lambda m: choices[m][1])
    ranks = tuple(parent.ranks[member] for member in members)
    return parent._world.open_group(ranks, int.from_bytes(choices[members[0]][2], "little"), parent._timeout)

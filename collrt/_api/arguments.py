"""Checks of the arguments of the calls that are written in Python."""

from typing import Any

from .. import _native
from .group import ProcessGroup
from .init import integer, resolve
from .init import integers as integers


def membership(group: ProcessGroup | None) -> tuple[ProcessGroup, int]:
    """The group that is meant, and the caller's position in it."""
    group = resolve(group)
    if group.rank is None:
        raise ValueError(f"this rank is not a member of the group of ranks {list(group.ranks)}")
    return group, group.rank


def alone() -> Any:
    """A group of one outside any job: a call on it checks its arguments and talks to no one."""
    return _native.Group((0,), 0)


def position_of(root: int | None, name: str, group: ProcessGroup) -> int:
    """Where the world rank `root` stands in the group. None is world rank 0, or else the first member."""
    if root is None:
        return group.ranks.index(0) if 0 in group.ranks else 0
    if integer(root, name) not in group.ranks:
        raise ValueError(f"{name}={root} is not a world rank in this group of {group.size}")
    return group.ranks.index(root)


def split_sizes(splits: Any, name: str, parts: int, total: int | None, unit: str = "rows") -> list[int]:
    """Checked splits of `total` (None if any sum will do). Missing splits are even."""
    if splits is None and total is not None:
        if total % parts:
            raise ValueError(f"{total} {unit} do not split evenly among {parts} ranks; give {name}")
        return [total // parts] * parts
    sizes = integers(splits, name, parts)
    if min(sizes) < 0:
        raise ValueError(f"{name}[{sizes.index(min(sizes))}] is negative: {min(sizes)}")
    if total is not None and sum(sizes) != total:
        raise ValueError(f"{name} add up to {sum(sizes)}, but there are {total} {unit}")
    return sizes

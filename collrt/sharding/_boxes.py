"""Rectangular regions of an array: a (start, stop) pair for each axis."""

from __future__ import annotations

from typing import Any

from ._arguments import Shape

Box = tuple[tuple[int, int], ...]
Index = tuple[Any, ...]


def whole(shape: Shape) -> Box:
    return tuple((0, length) for length in shape)


def box_shape(box: Box) -> Shape:
    return tuple(stop - start for start, stop in box)


def overlap(first: Box | None, second: Box | None) -> Box | None:
    """None stands for no elements, which a box without axes could not express."""
    if first is None or second is None:
        return None
    common = tuple((max(a[0], b[0]), min(a[1], b[1])) for a, b in zip(first, second, strict=True))
    return common if all(start < stop for start, stop in common) else None


def slices(box: Box) -> tuple[slice, ...]:
    return tuple(slice(start, stop) for start, stop in box)


def index_within(inner: Box, outer: Box) -> Index:
    """Selects `inner` from an array that holds `outer`. The ellipsis keeps a 0-d result a view."""
    moved = tuple((start - base, stop - base) for (start, stop), (base, _) in zip(inner, outer, strict=True))
    return (*slices(moved), ...)

"""Rectangular regions of an array: a (start, stop) pair for each axis."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from .._ndarray.arguments import Shape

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


def index_of(box: Box) -> Index:
    """Selects `box` from an array. The ellipsis keeps a 0-d result a view."""
    return (*slices(box), ...)


def relative_to(inner: Box, outer: Box) -> Box:
    """Where `inner` lies in an array that holds `outer`."""
    return tuple((start - base, stop - base) for (start, stop), (base, _) in zip(inner, outer, strict=True))


def is_empty(box: Box | None) -> bool:
    return box is None or any(start == stop for start, stop in box)


def run_axis(shape: Shape, box: Box) -> int:
    """A box is contiguous in a C-ordered array from this axis on."""
    return max((axis for axis, span in enumerate(box) if span != (0, shape[axis])), default=0)


def runs(shape: Shape, box: Box) -> Iterator[tuple[slice, int]]:
    """Each contiguous run of a box: its place in the flattened box, and its start in the flattened array."""
    if is_empty(box):
        return
    axis = run_axis(shape, box)
    strides = [math.prod(shape[each + 1 :]) for each in range(len(shape))]
    size = math.prod(box_shape(box)[axis:])
    first = box[axis][0] * strides[axis] if shape else 0
    outer = [range(box[i][0] * strides[i], box[i][1] * strides[i], strides[i]) for i in range(axis)]
    for number, offsets in enumerate(itertools.product(*outer)):
        yield slice(number * size, (number + 1) * size), first + sum(offsets)

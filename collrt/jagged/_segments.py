"""Work on every segment of an array's rows at once.

A segment is what an operation runs along: an item's rows, or for axis 0 the rows that the items have at one
position. `rows` holds the segments end to end along its first axis.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._layout import Indices, Layout

Rows = NDArray[Any]


class Bucket(NamedTuple):
    """Segments whose lengths are within a factor of two, so that padding them wastes little."""

    segments: Indices
    places: Indices  # for each segment and position, the row; the padding repeats the last one
    filled: NDArray[np.bool_]

    def padded(self, rows: Rows, fill: Any = None) -> Rows:
        block: Rows = rows.take(self.places, axis=0)
        if fill is not None:
            block[~self.filled] = fill
        return block


def buckets(layout: Layout) -> Iterator[Bucket]:
    """At most one for each bit of the longest length. Empty segments are in none."""
    sizes = np.frexp(layout.lengths)[1]
    for size in np.flatnonzero(np.bincount(sizes)[1:]) + 1:
        segments = np.flatnonzero(sizes == size)
        lengths = layout.lengths[segments, None]
        steps = np.arange(lengths.max())
        places = layout.offsets[segments, None] + np.minimum(steps, lengths - 1)
        yield Bucket(segments, places, steps < lengths)


def map_segments(function: Callable[[Rows], Rows], rows: Rows, layout: Layout, fill: Any) -> Rows:
    """`function` works along axis 1 of padded segments, and the padding must not affect what precedes it."""
    result = np.empty(rows.shape, function(rows[None, :0]).dtype)
    for bucket in buckets(layout):
        result[bucket.places[bucket.filled]] = function(bucket.padded(rows, fill))[bucket.filled]
    return result


def reduce_segments(ufunc: np.ufunc, rows: Rows, layout: Layout, dtype: Any = None) -> Rows:
    """Empty segments get the identity, or zeros: `reduceat` would give them the next one's first row."""
    starts = layout.offsets[:-1]
    if layout.min_length > 0:
        return ufunc.reduceat(rows, starts, axis=0, dtype=dtype)
    filled = layout.lengths > 0
    reduced = ufunc.reduceat(rows, starts[filled], axis=0, dtype=dtype)
    result = np.zeros((layout.count, *rows.shape[1:]), reduced.dtype)
    if ufunc.identity:
        result[...] = np.array(ufunc.identity).astype(result.dtype)
    result[filled] = reduced
    return result


def sort_segments(sort: Callable[..., Rows], rows: Rows, layout: Layout, kind: Any) -> Rows:
    """`sort` is `np.sort` or `np.argsort`. The padding is the greatest value, so it stays last."""
    if rows.dtype.name == "bfloat16":  # which does not order NaN
        result = sort_segments(sort, rows.astype(np.float32), layout, kind)
        return result.astype(rows.dtype) if sort is np.sort else result
    greatest = None
    if rows.size:
        greatest = rows.max() if rows.dtype.kind in "biufmM" else np.partition(rows, -1, axis=None)[-1]
    return map_segments(lambda block: sort(block, 1, kind), rows, layout, greatest)


def by_position(layout: Layout) -> tuple[Indices, Layout]:
    """The order of the rows, and their layout, in which segment k holds row k of each item that has one."""
    positions = layout.positions()
    order = np.argsort(positions.astype(np.min_scalar_type(layout.max_length)), kind="stable")
    return order, Layout.packed(np.bincount(positions))


def per_segment(values: Indices, rows: Rows) -> Rows:
    """One number for each segment, shaped to broadcast against a reduction of `rows`."""
    return values.reshape(-1, *[1] * (rows.ndim - 1))

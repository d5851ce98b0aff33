"""The jagged array."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike, NDArray

from ._building import checked_ragged_axis, concatenated, narrowed, unpadded
from ._layout import Indices, Layout, first
from ._reductions import item_maxima, item_means, item_sums
from ._size import RaggedSize


class JaggedArray(NDArrayOperatorsMixin):
    """A batch of arrays that differ in length along one axis, in one buffer.

    Item i is `values[offsets[i]:offsets[i + 1]]` or, with `lengths`, the first `lengths[i]` rows of that.
    Axis 0 of the batch counts the items, so they lie along axis `ragged_axis - 1` of `values`.
    `values` is not copied.
    """

    __module__ = "collrt.jagged"  # Stored pickles name this path.

    def __init__(
        self, values: ArrayLike, offsets: ArrayLike, lengths: ArrayLike | None = None, ragged_axis: int = 1
    ) -> None:
        values = np.asarray(values)
        axis = checked_ragged_axis(ragged_axis, values.ndim + 1)
        self._hold(values, Layout.checked(offsets, lengths, values.shape[axis - 1]), axis)

    def _hold(self, values: NDArray[Any], layout: Layout, ragged_axis: int) -> None:
        if values.dtype.hasobject:
            raise TypeError(f"a JaggedArray cannot hold Python objects, as dtype {values.dtype} does")
        self._values = values
        self._layout = layout
        self._ragged_axis = ragged_axis

    @classmethod
    def _trusted(cls, values: NDArray[Any], layout: Layout, ragged_axis: int) -> JaggedArray:
        array = cls.__new__(cls)
        array._hold(values, layout, ragged_axis)
        return array

    @classmethod
    def from_list(
        cls, arrays: Iterable[ArrayLike], *, dtype: DTypeLike | None = None, ragged_axis: int | None = None
    ) -> JaggedArray:
        """Copy `arrays` into one buffer. The ragged axis is the one they differ along, or their first."""
        return cls._trusted(*concatenated(arrays, dtype, ragged_axis))

    @classmethod
    def from_padded(cls, padded: ArrayLike, lengths: ArrayLike, *, ragged_axis: int = 1) -> JaggedArray:
        """Copy the first `lengths[i]` rows of each `padded[i]`."""
        return cls._trusted(*unpadded(padded, lengths, ragged_axis))

    @classmethod
    def narrow(cls, dense: ArrayLike, starts: ArrayLike, lengths: ArrayLike) -> JaggedArray:
        """View `lengths[i]` rows from `starts[i]` of each `dense[i]`. Either may be one integer for all."""
        return cls._trusted(*narrowed(dense, starts, lengths))

    @property
    def values(self) -> NDArray[Any]:
        """The buffer, gaps included."""
        return self._values

    @property
    def offsets(self) -> Indices:
        """Where each item starts, and where the last one's room ends. Read-only."""
        return self._layout.offsets

    @property
    def lengths(self) -> Indices:
        """Each item's length along the ragged axis. Read-only."""
        return self._layout.lengths

    @property
    def min_length(self) -> int:
        """The shortest item's length, or 0 without items."""
        return self._layout.min_length

    @property
    def max_length(self) -> int:
        """The longest item's length, or 0 without items."""
        return self._layout.max_length

    @property
    def ragged_axis(self) -> int:
        """The axis of `shape` along which the items differ."""
        return self._ragged_axis

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of the values."""
        return self._values.dtype

    @property
    def ndim(self) -> int:
        """The number of axes, the one that counts the items included."""
        return self._values.ndim + 1

    @property
    def shape(self) -> tuple[Any, ...]:
        """The number of items, then their shape with a symbolic size on the ragged axis."""
        return self._shape_with(RaggedSize(self._layout))

    def _shape_with(self, ragged_size: Any) -> tuple[Any, ...]:
        shape, axis = self._values.shape, self._ragged_axis
        return (len(self), *shape[: axis - 1], ragged_size, *shape[axis:])

    def _along(self, rows: slice | Indices) -> tuple[Any, ...]:
        """An index into the values that selects `rows` of the ragged axis."""
        return (*[slice(None)] * (self._ragged_axis - 1), rows)

    def _packed_values(self) -> NDArray[Any]:
        """The items end to end: a view unless there are gaps."""
        values: NDArray[Any] = self._values[self._along(self._layout.rows())]
        return values

    def _packed_rows(self) -> NDArray[Any]:
        """The same, with the ragged axis first."""
        values = self._packed_values()
        return values if self._ragged_axis == 1 else np.moveaxis(values, self._ragged_axis - 1, 0)

    def __len__(self) -> int:
        return self._layout.count

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return map(self._item, range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        """An item as a view, a slice as a batch of views, a stepped slice, list or mask as a copy."""
        if isinstance(key, tuple):
            if not key or not _is_integer(key[0]):
                raise IndexError("an index with several parts must start with the number of one item")
            return self._item(key[0])[key[1:]]
        if _is_integer(key):
            return self._item(key)
        if isinstance(key, slice) and key.step in (None, 1):
            start, stop, _ = key.indices(len(self))
            return self._run_of_items(start, max(start, stop))
        lengths = np.array(self.lengths[key])
        if lengths.ndim != 1:
            raise IndexError("items are selected by an integer, a slice, or a one-dimensional list or mask")
        layout = Layout.packed(lengths)
        rows = layout.rows_from(self.offsets[:-1][key])
        return self._trusted(self._values[self._along(rows)], layout, self._ragged_axis)

    def __setitem__(self, key: Any, value: Any) -> None:
        """Write into one item, into part of one, or into a selection of items."""
        if isinstance(key, tuple) and key and _is_integer(key[0]):
            self._item(key[0])[key[1:]] = value
        elif _is_integer(key):
            self._item(key)[...] = value
        else:
            selected = self[key]
            rows = selected._layout.compact.rows_from(self.offsets[:-1][key])
            source = selected._operand(value)
            if isinstance(source, np.ndarray) and np.may_share_memory(source, self._values):
                source = source.copy()  # NumPy 1 would read rows that it has just overwritten.
            self._values[self._along(rows)] = source

    def _item(self, key: Any) -> NDArray[Any]:
        index = operator.index(key)
        if not -len(self) <= index < len(self):
            raise IndexError(f"item {index} is out of range for {len(self)} items")
        index %= len(self)
        start = int(self.offsets[index])
        item: NDArray[Any] = self._values[self._along(slice(start, start + int(self.lengths[index])))]
        return item

    def _run_of_items(self, start: int, stop: int) -> JaggedArray:
        offsets = self.offsets[start : stop + 1]
        layout = Layout(offsets - offsets[0], self.lengths[start:stop] if self._layout.has_gaps else None)
        values = self._values[self._along(slice(int(offsets[0]), int(offsets[-1])))]
        return self._trusted(values, layout, self._ragged_axis)

    def contiguous(self) -> JaggedArray:
        """The same items end to end in C-ordered values: this array itself if they already are."""
        values, layout = self._packed_values(), self._layout.compact
        if layout is self._layout and values.shape == self._values.shape and values.flags.c_contiguous:
            return self
        return self._trusted(np.ascontiguousarray(values), layout, self._ragged_axis)

    def to_padded(self, fill: Any = 0) -> NDArray[Any]:
        """A dense array with each item extended to `max_length` by `fill`."""
        padded = np.zeros(self._shape_with(self.max_length), self.dtype)
        if type(fill) is not int or fill != 0:  # Zeros also suit strings and records.
            padded[...] = _checked_fill(fill, self.dtype)
        mask = self._layout.padding_mask(self.max_length)
        np.moveaxis(padded, self._ragged_axis, 1)[mask] = self._packed_rows()
        return padded

    def sum(self, axis: int | None = None) -> NDArray[Any]:
        """Each item's sum over the ragged axis; 0 for an empty item."""
        return item_sums(self._rows_to_reduce(axis), self._layout.compact)

    def mean(self, axis: int | None = None) -> NDArray[Any]:
        """Each item's mean over the ragged axis; NaN for an empty item."""
        return item_means(self._rows_to_reduce(axis), self._layout.compact)

    def max(self, axis: int | None = None, *, initial: Any = None) -> NDArray[Any]:
        """Each item's maximum over the ragged axis. An empty item needs `initial`, as in NumPy."""
        floor = None if initial is None else _checked_fill(initial, self.dtype)
        return item_maxima(self._rows_to_reduce(axis), self._layout.compact, floor)

    def _rows_to_reduce(self, axis: int | None) -> NDArray[Any]:
        if axis is not None and axis not in (self._ragged_axis, self._ragged_axis - self.ndim):
            raise ValueError(f"a JaggedArray reduces over its ragged axis, {self._ragged_axis}, not {axis}")
        return self._packed_rows()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__" or ufunc.signature is not None:
            return NotImplemented
        operands = [self._operand(operand) for operand in inputs]
        if "where" in kwargs:
            kwargs["where"] = self._operand(kwargs["where"])
        outs = kwargs.pop("out", (None,) * ufunc.nout)
        if not all(out is None or isinstance(out, JaggedArray) for out in outs):
            raise TypeError("the result is jagged, so it can only be written into a JaggedArray")
        targets = tuple(None if out is None else self._operand(out) for out in outs)
        computed = ufunc(*operands, out=targets, **kwargs)
        results = []
        for out, values in zip(outs, computed if ufunc.nout > 1 else [computed], strict=True):
            if out is None:
                out = self._trusted(values, self._layout.compact, self._ragged_axis)
            elif out._layout.has_gaps:  # The ufunc wrote into a packed copy.
                out._values[out._along(out._layout.rows())] = values
            results.append(out)
        return tuple(results) if ufunc.nout > 1 else results[0]

    def _operand(self, other: Any) -> Any:
        """`other` in a form that broadcasts against this array's packed values."""
        if isinstance(other, JaggedArray):
            self._require_same_structure(other)
            return other._packed_values()
        dense = np.asarray(other)
        if dense.ndim == 0:
            return other  # A Python scalar must stay one, or it would widen the dtype.
        shape = (1,) * (self.ndim - dense.ndim) + dense.shape
        if len(shape) > self.ndim or shape[self._ragged_axis] != 1 or shape[0] not in (1, len(self)):
            raise ValueError(
                f"cannot broadcast shape {dense.shape} against {self.shape}: "
                f"it must fit {self._shape_with(1)}, with length 1 on the ragged axis"
            )
        by_item = dense.reshape(shape).swapaxes(0, self._ragged_axis)[0]
        # The axis of items now stands where the values have their ragged axis.
        return by_item if shape[0] == 1 else np.repeat(by_item, self.lengths, self._ragged_axis - 1)

    def _require_same_structure(self, other: JaggedArray) -> None:
        if (len(self), self.ndim, self._ragged_axis) != (len(other), other.ndim, other._ragged_axis):
            raise ValueError(f"cannot combine jagged arrays of shapes {self.shape} and {other.shape}")
        if other._layout is not self._layout and (item := first(self.lengths != other.lengths)) is not None:
            raise ValueError(
                f"cannot combine jagged arrays whose item {item} has lengths "
                f"{self.lengths[item]} and {other.lengths[item]}"
            )

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise TypeError("a JaggedArray is not one dense array; use to_padded() or values")

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> NoReturn:
        raise TypeError(
            f"numpy.{function.__name__} does not take a JaggedArray; use its methods, to_padded() or values"
        )

    def __bool__(self) -> NoReturn:
        raise ValueError("the truth value of a JaggedArray is ambiguous; use len(j) or j.contiguous().values")

    def __reduce__(self) -> tuple[Any, ...]:
        # Only the public constructor's arguments, so that later releases can load it.
        lengths = self.lengths if self._layout.has_gaps else None
        return JaggedArray, (self._values, self.offsets, lengths, self._ragged_axis)

    def __repr__(self) -> str:
        lengths = np.array2string(self.lengths, separator=", ", threshold=12)
        return f"JaggedArray(shape={self.shape}, dtype={self.dtype}, lengths={lengths})"


def _is_integer(key: Any) -> bool:
    if isinstance(key, np.ndarray):
        return key.ndim == 0 and key.dtype.kind in "iu"
    return isinstance(key, int | np.integer) and not isinstance(key, bool)


def _checked_fill(fill: Any, dtype: np.dtype[Any]) -> Any:
    """NumPy would turn NaN, 0.5 or -1 into some other integer without a word."""
    if dtype.kind in "biu":
        with np.errstate(invalid="ignore"):
            if not np.array_equal(np.asarray(fill).astype(dtype), fill):
                raise ValueError(f"{fill!r} is not a value of dtype {dtype}")
    return fill

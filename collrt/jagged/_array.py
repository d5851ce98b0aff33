"""The jagged array."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .._api.arrays import to_ndarray
from .._ndarray.functions import Functions
from .._ndarray.methods import ArrayMethods
from . import _interop
from ._building import checked_fill, checked_ragged_axis, concatenated, narrowed, unpadded
from ._layout import Indices, Layout, first
from ._size import RaggedSize

FUNCTIONS = Functions()
implements, implements_each = FUNCTIONS.implements, FUNCTIONS.implements_each


class JaggedArray(ArrayMethods):
    """A batch of arrays that differ in length along one axis, in one buffer.

    Item i is `values[offsets[i]:offsets[i + 1]]` or, with `lengths`, the first `lengths[i]` rows of that.
    Axis 0 of the batch counts the items, so they lie along axis `ragged_axis - 1` of `values`.
    `values` is not copied.
    """

    __module__ = "collrt.jagged"  # Stored pickles name this path.

    def __init__(
        self, values: ArrayLike, offsets: ArrayLike, lengths: ArrayLike | None = None, ragged_axis: int = 1
    ) -> None:
        values = to_ndarray(values, "values")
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

    @classmethod
    def from_torch(cls, nested: Any) -> JaggedArray:
        """View a `torch.nested` tensor of the jagged layout, or copy one of the strided layout."""
        parts = _interop.parts_of_nested(nested)
        return cls.from_list(nested.unbind()) if parts is None else cls(*parts)

    def to_torch(self) -> Any:
        """A `torch.nested` tensor of the jagged layout, which shares the values if PyTorch can."""
        batch = self if self._layout.has_gaps else self._like(self._packed_values())
        return _interop.nested_tensor(batch._values, batch._layout, self._ragged_axis)

    @classmethod
    def from_arrow(cls, lists: Any) -> JaggedArray:
        """View an Arrow array of lists, read-only. Fixed-size lists inside become further axes."""
        values, lengths = _interop.parts_of_arrow(lists)
        return cls._trusted(values, Layout.packed(lengths), 1)

    def to_arrow(self) -> Any:
        """A `pyarrow.LargeListArray`, which shares the values if they are contiguous."""
        if self._ragged_axis != 1:
            raise ValueError(f"Arrow's lists need ragged axis 1, not {self._ragged_axis}; transpose first")
        return _interop.list_array(self._packed_values(), self._layout.compact)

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

    def _like(self, values: NDArray[Any], ragged_axis: int | None = None) -> JaggedArray:
        """A batch of the same lengths, from packed values."""
        return self._trusted(values, self._layout.compact, ragged_axis or self._ragged_axis)

    def _from_rows(self, rows: NDArray[Any], layout: Layout) -> JaggedArray:
        """A batch with the same ragged axis, from packed values that have it first."""
        return self._trusted(np.moveaxis(rows, 0, self._ragged_axis - 1), layout, self._ragged_axis)

    def __len__(self) -> int:
        return self._layout.count

    def __iter__(self) -> Iterator[NDArray[Any]]:
        return map(self._item, range(len(self)))

    def _item(self, key: Any) -> NDArray[Any]:
        index = operator.index(key)
        if not -len(self) <= index < len(self):
            raise IndexError(f"item {index} is out of range for {len(self)} items")
        index %= len(self)
        start = int(self.offsets[index])
        item: NDArray[Any] = self._values[self._along(slice(start, start + int(self.lengths[index])))]
        return item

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
            padded[...] = checked_fill(fill, self.dtype)
        mask = self._layout.padding_mask(self.max_length)
        np.moveaxis(padded, self._ragged_axis, 1)[mask] = self._packed_rows()
        return padded

    def astype(self, dtype: DTypeLike, *, casting: Any = "unsafe", copy: bool = True) -> JaggedArray:
        """A copy with another dtype, and without gaps."""
        if np.dtype(dtype).subdtype:
            raise TypeError(f"dtype {dtype!r} is an array itself, and would add axes")
        if np.dtype(dtype) == self.dtype and not copy:
            return self
        return self._like(self._packed_values().astype(dtype, casting=casting))

    def _call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if function not in FUNCTIONS or kwargs.get("out") is not None:
            raise TypeError(
                f"numpy.{function.__name__}{' with out' * ('out' in kwargs)} does not take a JaggedArray; "
                "use to_padded() or contiguous().values"
            )
        return FUNCTIONS[function](*args, **{name: x for name, x in kwargs.items() if name != "out"})

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__" or ufunc.signature is not None:
            key = ufunc if method == "__call__" else method
            if key not in FUNCTIONS or "out" in kwargs:
                return NotImplemented
            return FUNCTIONS[key](*([] if key is ufunc else [ufunc]), *inputs, **kwargs)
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
                out = self._like(values)
            elif out._layout.has_gaps:  # The ufunc wrote into a packed copy.
                out._values[out._along(out._layout.rows())] = values
            results.append(out)
        return tuple(results) if ufunc.nout > 1 else results[0]

    def _operand(self, other: Any) -> Any:
        """`other` in a form that broadcasts against this array's packed values."""
        if isinstance(other, JaggedArray):
            self._require_same_structure(other)
            return other._packed_values()
        dense = np.asarray(other) if isinstance(other, bytes) else to_ndarray(other, "an operand")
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

    def __bool__(self) -> NoReturn:
        raise ValueError("the truth value of a JaggedArray is ambiguous; use len(j) or j.contiguous().values")

    def __reduce__(self) -> tuple[Any, ...]:
        # Only the public constructor's arguments, so that later releases can load it.
        lengths = self.lengths if self._layout.has_gaps else None
        return JaggedArray, (self._values, self.offsets, lengths, self._ragged_axis)

    def __repr__(self) -> str:
        lengths = np.array2string(self.lengths, separator=", ", threshold=12)
        return f"JaggedArray(shape={self.shape}, dtype={self.dtype}, lengths={lengths})"

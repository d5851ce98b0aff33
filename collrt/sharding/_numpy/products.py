"""Products and contractions.

Each mesh axis is given to one index of the product, the first operand choosing first. The operands move to
match, and each rank multiplies its pieces. A mesh axis on a contracted index leaves a partial sum, so the
caller can choose between all-reduce and reduce-scatter.
"""

from __future__ import annotations

import functools
import string
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from ..._ndarray.arguments import Array, as_array, as_axes, is_half
from .._array import ShardedArray, wrap
from .._dispatch import implements, implements_each, unsupported
from .._geometry import Geometry, standard
from .._layout import Layout, MeshAxes
from .._placements import is_reducible
from .indexing import diagonal
from .operands import all_sharded, shard
from .reshaping import flat
from .views import moveaxis

Labels = Sequence[Hashable]  # the index of each axis; None for one that broadcasting stretches

PANEL = 1 << 17  # elements of an operand that a rank may always fetch at once


def contract(
    function: Callable[..., Any], operands: list[ShardedArray], labels: list[Labels], output: Labels
) -> Any:
    """`function` multiplies local pieces, and sums over the labels that are not in `output`."""
    lengths: dict[Hashable, int] = {}
    for x, own in zip(operands, labels, strict=True):
        for label, length in zip(own, x.shape, strict=True):
            if 1 not in (length, known := lengths.setdefault(label, length)) and length != known:
                raise ValueError(
                    f"shapes {[x.shape for x in operands]} do not multiply: lengths {known} and {length} meet"
                )
            lengths[label] = known if length == 1 else length
    labels = [
        [label if length == lengths[label] else None for label, length in zip(own, x.shape, strict=True)]
        for x, own in zip(operands, labels, strict=True)
    ]
    dtype = as_array(function(*(np.zeros((1,) * x.ndim, x.dtype) for x in operands)), "the product").dtype
    lead = next((x._geometry for x in operands if x._geometry.layout.cutting), operands[0]._geometry)
    summed = [label for label in lengths if label not in output]
    cuts = _assign_mesh_axes(operands, labels, lead, [] if is_reducible(dtype, "sum") else summed)
    partial = tuple(sorted(axis for label in summed for axis in cuts.get(label, ())))
    kept = tuple(cuts.get(label, ()) for label in output)
    layout = Layout(lead.layout.mesh, kept, partial, uneven=lead.layout.uneven)
    geometry = standard(tuple(lengths[label] for label in output), layout, lead.rank)

    def needed(x: ShardedArray, own: Labels) -> Geometry:
        return lead.like(x.shape, (cuts.get(label, ()) for label in own))

    def product(panel: dict[Hashable, slice]) -> Array:
        pieces = []
        for x, own in zip(operands, labels, strict=True):
            x = x[(*(panel.get(label, slice(None)) for label in own), ...)] if panel else x
            piece = x._shard_under(needed(x, own))
            pieces.append(piece.astype(np.float32) if is_half(dtype) else piece)
        local = np.asarray(function(*pieces))
        return local.copy() if len(pieces) == 1 else local  # einsum may return a view

    # An operand that a rank needs far more of than it holds comes in panels, as in SUMMA.
    limit = max(PANEL, geometry.largest, *(x._geometry.largest for x in operands))
    sizes = [needed(x, own).largest for x, own in zip(operands, labels, strict=True)]
    size, own = max(sizes), labels[sizes.index(max(sizes))]
    label = max((x for x in own if x in summed and x not in cuts), key=lengths.__getitem__, default=None)
    if size <= 2 * limit or label is None:
        local = product({})
    else:
        step = max(1, lengths[label] * limit // size)
        local = product({label: slice(step)})
        for start in range(step, lengths[label], step):
            local += product({label: slice(start, start + step)})
    result = wrap(local, geometry)
    if is_half(dtype):  # the terms of a sum can overflow where the sum does not
        result = result.astype(dtype)
    return result if output else shard(result)[0][()]


def _assign_mesh_axes(
    operands: list[ShardedArray], labels: list[Labels], lead: Geometry, whole: Labels
) -> dict[Hashable, MeshAxes]:
    cuts: dict[Hashable, MeshAxes] = {}
    for x, own in zip(operands, labels, strict=True):
        if x._geometry.layout.mesh == lead.layout.mesh:
            for label, axes in zip(own, x._geometry.layout.cuts, strict=True):
                free = tuple(axis for axis in axes if not any(axis in taken for taken in cuts.values()))
                if free and label is not None and label not in whole:
                    cuts.setdefault(label, free)
    return cuts


@implements("matmul linalg.matmul")
def matmul(x1: Any, x2: Any) -> Any:
    left, right = all_sharded(x1, x2)
    if not left.ndim or not right.ndim:
        raise ValueError(
            f"a matrix product needs an axis on each side, but the shapes are {left.shape} and {right.shape}"
        )
    if left.shape[-1] != (inner := right.shape[-2:][0]):
        raise ValueError(
            f"shapes {left.shape} and {right.shape} do not multiply: {left.shape[-1]} columns, {inner} rows"
        )
    rows, columns = ["rows"] * (left.ndim > 1), ["columns"] * (right.ndim > 1)
    first, second = range(2 - left.ndim, 0), range(2 - right.ndim, 0)  # from the end, as they broadcast
    labels: list[Labels] = [[*first, *rows, "inner"], [*second, "inner", *columns]]
    return contract(np.matmul, [left, right], labels, [*max(first, second, key=len), *rows, *columns])


@implements("tensordot linalg.tensordot")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = all_sharded(a, b)
    first, second = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    first, second = as_axes(first, a.ndim), as_axes(second, b.ndim)
    if [a.shape[axis] for axis in first] != [b.shape[axis] for axis in second]:
        raise ValueError(f"axes {first} of shape {a.shape} do not match axes {second} of shape {b.shape}")
    left = list(range(a.ndim))
    right = [first[second.index(axis)] if axis in second else a.ndim + axis for axis in range(b.ndim)]
    output = [label for label in left + right if label not in first]
    return contract(functools.partial(np.tensordot, axes=(first, second)), [a, b], [left, right], output)


@implements_each("dot inner")
def dot(function: Any, a: Any, b: Any) -> Any:
    a, b = all_sharded(a, b)
    if not a.ndim or not b.ndim:
        return np.multiply(a, b, dtype=np.result_type(a.dtype, b.dtype).type)
    return tensordot(a, b, (-1, max(0, b.ndim - 2) if function is np.dot else -1))


@implements("vdot")
def vdot(a: Any, b: Any) -> Any:
    a, b = all_sharded(a, b)
    a, b = (a, b) if a.shape == b.shape else (flat(a), flat(b))
    if a.shape != b.shape:
        raise ValueError(f"vectors of lengths {len(a)} and {len(b)} do not multiply")
    return contract(np.vdot, [a, b], [range(a.ndim)] * 2, [])


@implements("vecdot linalg.vecdot")
def vecdot(x1: Any, x2: Any, *, axis: int = -1) -> Any:
    left, right = (moveaxis(x, axis, -1) for x in all_sharded(x1, x2))
    return matmul(left.conj()[..., None, :], right[..., None])[..., 0, 0]


implements("matvec")(lambda x1, x2: matmul(x1, np.expand_dims(x2, -1))[..., 0])
implements("vecmat")(lambda x1, x2: matmul(np.expand_dims(np.conj(x1), -2), x2)[..., 0, :])


@implements("outer linalg.outer")
def outer(a: Any, b: Any) -> Any:
    a, b = all_sharded(a, b)
    return flat(a)[:, None] * flat(b)


@implements("trace")
def trace(a: ShardedArray, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return diagonal(a, offset, axis1, axis2).sum(-1 if a.ndim > 2 else None, dtype)


@implements("einsum")
def einsum(
    subscripts: Any, *operands: Any, optimize: Any = False, dtype: Any = None, casting: Any = "safe"
) -> Any:
    if not isinstance(subscripts, str):
        unsupported("einsum with lists of labels", "pass the subscripts as a string")
    arrays = all_sharded(*operands)
    np.einsum(subscripts, *(np.zeros((1,) * x.ndim) for x in arrays))  # NumPy checks the subscripts
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    widths = [x.ndim - len(term.replace("...", "")) for x, term in zip(arrays, terms, strict=True)]
    batch = "".join(letter for letter in string.ascii_letters if letter not in subscripts)[: max(widths)]
    if not arrow:
        output = "..." + "".join(sorted(x for x in inputs if inputs.count(x) == 1 and x.isalpha()))
    output = output.replace("...", batch)
    for index, (term, width) in enumerate(zip(terms, widths, strict=True)):
        labels = term.replace("...", batch[len(batch) - width :])
        arrays[index], terms[index] = _without_repeats(arrays[index], labels)
    if dtype is not None:
        arrays = [x.astype(dtype, casting=casting, copy=False) for x in arrays]

    def local(*pieces: Array) -> Any:
        is_whole = all(piece.size for piece in pieces)
        return np.einsum(f"{','.join(terms)}->{output}", *pieces, optimize=is_whole and optimize)

    result = contract(local, arrays, [list(term) for term in terms], list(output))
    is_view = len(arrays) == 1 and output and set(output) == set(terms[0]) and dtype is None  # in NumPy
    return operands[0]._alias(result, is_copy=True) if is_view else result


def _without_repeats(a: ShardedArray, term: str) -> tuple[ShardedArray, str]:
    """A label that one operand has twice selects a diagonal."""
    for label in dict.fromkeys(term):
        while term.count(label) > 1:
            first, second = term.index(label), term.rindex(label)
            if a.shape[first] != a.shape[second]:
                raise ValueError(f"label {label!r} stands for lengths {a.shape[first]} and {a.shape[second]}")
            a = diagonal(a, 0, first, second)
            term = term[:first] + term[first + 1 : second] + term[second + 1 :] + label
    return a, term

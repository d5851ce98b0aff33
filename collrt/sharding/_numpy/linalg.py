"""Factorizations of tall matrices, by TSQR (Demmel, Grigori, Hoemmen and Langou, 2012).

Each block of rows is replaced by the R of its QR factorization, and so on until few rows are left. That small
matrix differs from the tall one by an orthogonal factor, so NumPy's own function can finish the work, as
accurately as on the whole.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._ndarray.arguments import Array
from .. import _comm
from .._array import ShardedArray, wrap
from .._dispatch import implements, implements_each, unsupported
from .._geometry import Geometry
from .operands import all_sharded, empty, lead_among, sharded

BLOCK = 1 << 15  # elements that stay in the cache while LAPACK passes over them once for each column
_LEAST_SHRINKING = 8  # a block has this many times as many rows as its R, at least
_qr: Any = np.linalg.qr


def _by_rows(name: str, *matrices: ShardedArray) -> tuple[list[Array], Geometry]:
    """The rank's whole rows of each matrix, and the geometry of the matrices side by side."""
    lead = lead_among(matrices)
    if not lead.layout.cutting or any(x.ndim != 2 or len(x) != len(matrices[0]) for x in matrices):
        unsupported(f"{name} of shapes {[x.shape for x in matrices]}")
    cuts = lead.layout.cutting, ()
    rows = [x._shard_under(lead.like(x.shape, cuts)) for x in matrices]
    return rows, lead.like((len(matrices[0]), sum(x.shape[1] for x in matrices)), cuts)


def _condensed(
    parts: list[Array], geometry: Geometry, with_q: bool = False
) -> tuple[Array, Callable[[Array], ShardedArray]]:
    """A small matrix S, the same on all ranks, such that the tall one is Q @ S; and X -> Q @ X."""
    (length, width), (start, stop) = geometry.shape, geometry.span[0]
    dtype = _qr(np.hstack([part[:0] for part in parts]), "r").dtype  # NumPy checks the types
    block = max(BLOCK // max(1, width), _LEAST_SHRINKING * width)

    def result_of(columns: int) -> ShardedArray:
        return empty(geometry.like((length, columns), geometry.layout.cuts), dtype)

    if length <= block or not width:
        whole = wrap(np.hstack(parts, dtype=np.result_type(dtype, float)), geometry).full()

        def own_rows(x: Array) -> ShardedArray:
            result = result_of(x.shape[1])
            result._local[...] = x[start:stop]
            return result

        return whole, own_rows
    # The top square is left as it is. LAPACK then meets the same pivots as in the whole, and picks its signs.
    top = min(max(width - start, 0), held := stop - start)
    blocks = [*itertools.starmap(slice, itertools.pairwise([0, *range(top, held, block), held]))]
    qs, rs = [], []
    for rows in blocks:
        values = np.hstack([part[rows] for part in parts], dtype=np.result_type(dtype, float))
        is_top = rows is blocks[0]
        q, r = (np.eye(top), values) if is_top else _qr(values) if with_q else (np.eye(0), _qr(values, "r"))
        qs.append(q)
        rs.append(r)
    members, local = geometry.ordered_peers(0), np.vstack(rs)
    stack = wrap(local, geometry.with_pieces(0, _comm.stacked(np.array(len(local)), members)))
    # On fewer ranks, if each would have less than a block.
    share = max(block, -(-len(stack) // len(members)))
    fewer = geometry.with_pieces(0, np.diff(np.minimum(np.arange(len(members) + 1) * share, len(stack))))
    small, expand_stack = _condensed([stack._shard_under(fewer)], fewer, with_q)

    def expand(x: Array) -> ShardedArray:
        stacked = stack._geometry.like((len(stack), x.shape[1]), fewer.layout.cuts)
        inner = expand_stack(x)._shard_under(stacked)
        result = result_of(x.shape[1])
        for rows, q, piece in zip(blocks, qs, np.split(inner, np.cumsum([len(r) for r in rs])), strict=False):
            np.matmul(q, piece, out=result._local[rows], casting="same_kind")
        return result

    return small, expand


def _replicated(result: Any, rows: list[Array], like: Geometry) -> Any:
    """LAPACK's work is in double precision, and its results have the precision of its inputs."""
    if all(part.dtype.char in "fF" for part in rows) and result.dtype.char in "dD":
        result = result.astype(np.float32 if result.dtype.char == "d" else np.complex64)
    return sharded(result, like) if isinstance(result, np.ndarray) else result


def _factored(function: Any, a: ShardedArray, with_left: bool, *args: Any) -> Any:
    rows, geometry = _by_rows(function.__name__, a)
    small, expand = _condensed(rows, geometry, with_left)
    with _comm.checked_alike():
        factors = function(small, *args)
    if not with_left:
        return _replicated(factors, rows, geometry)
    return factors._make([expand(factors[0]), *(_replicated(x, rows, geometry) for x in factors[1:])])


@implements("linalg.qr")
def qr(a: ShardedArray, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "r"):
        unsupported(f"qr with mode={mode!r}", 'pass "reduced" or "r"')
    return _factored(np.linalg.qr, a, mode == "reduced", mode)


@implements("linalg.svd")
def svd(a: ShardedArray, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    if full_matrices and compute_uv:
        unsupported("svd with full_matrices, whose U is square,", "pass full_matrices=False")
    return _factored(np.linalg.svd, a, compute_uv, False, compute_uv)


@implements_each("linalg.svdvals linalg.cond")
def of_singular_values(function: Any, x: ShardedArray) -> Any:
    return _factored(function, x, False)


@implements("linalg.lstsq")
def lstsq(a: Any, b: Any, rcond: float | None = None) -> Any:
    a, b = all_sharded(a, b)
    rows, geometry = _by_rows("lstsq", a, b[:, None] if b.ndim == 1 else b)
    left, right = np.hsplit(_condensed(rows, geometry)[0], [a.shape[1]])
    rcond = np.finfo(float).eps * max(a.shape) if rcond is None else rcond
    with _comm.checked_alike():
        answers = np.linalg.lstsq(left, right[:, 0] if b.ndim == 1 else right, rcond)
    return tuple(_replicated(each, rows, geometry) for each in answers)

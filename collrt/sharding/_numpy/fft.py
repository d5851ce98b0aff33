"""Fourier transforms, one axis at a time.

An axis is made whole if the others can take the cut. A lane that is too long for that is transformed as a
matrix, by columns and then by rows (the four-step algorithm). A length without such factors first becomes
a convolution of a length that has them (Bluestein's algorithm).
"""

import math
from typing import Any

import numpy as np

from ..._ndarray.arguments import as_axis
from .._array import wrap
from .._dispatch import implements_each
from .operands import axes_of, can_uncut, map_lanes, positions, uncut
from .reshaping import reshape
from .views import moveaxis


@implements_each("fft.fft fft.ifft fft.rfft fft.irfft fft.hfft fft.ihfft")
def _transform(function: Any, a: Any, n: int | None = None, axis: int = -1, norm: Any = None) -> Any:
    name, axis = function.__name__, as_axis(axis, a.ndim)
    is_real_output = name in ("irfft", "hfft")
    if n is None:
        n = 2 * (a.shape[axis] - 1) if is_real_output else a.shape[axis]
    dtype = function(np.zeros(2, a.dtype), min(n, 2), norm=norm).dtype  # NumPy checks the arguments
    if can_uncut(a, [axis]):
        return map_lanes(lambda local: function(local, n, axis, norm), a, axis)
    x = _resized(moveaxis(a, axis, -1), n // 2 + 1 if is_real_output else n)
    if is_real_output:
        x = np.concatenate([x, x[..., (n - 1) // 2 : 0 : -1].conj()], axis=-1)
    is_inverse = name.startswith("i")
    x = _long(x, n, 1 if is_inverse else -1, np.result_type(dtype, np.complex64))
    if norm == "ortho" or is_inverse != (norm == "forward"):
        x /= math.sqrt(n) if norm == "ortho" else n
    x = x.real.astype(dtype) if is_real_output else x[..., : n // 2 + 1] if name in ("rfft", "ihfft") else x
    target = a._geometry.like(moveaxis(x, -1, axis).shape, a._geometry.layout.cuts)
    return wrap(moveaxis(x, -1, axis)._shard_under(target), target)


def _resized(x: Any, n: int) -> Any:
    missing = n - x.shape[-1]
    return x[..., :n] if missing <= 0 else np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, missing)])


def _long(x: Any, n: int, sign: int, dtype: Any) -> Any:
    """The unscaled transform along the last axis, with `sign` in the exponent."""
    rows = next(each for each in range(math.isqrt(n), 0, -1) if n % each == 0)
    if rows >= min(len(x._geometry.peers()), math.isqrt(n)):
        return _four_step(x.astype(dtype, copy=False), rows, sign)
    rows = 1 << (2 * n).bit_length() // 2
    length = -(-2 * n // rows) * rows
    k = positions(x._geometry, n, x._geometry.layout.cuts[-1])
    chirp = np.exp(sign * 1j * np.pi / n * (k * k % (2 * n))).astype(dtype, copy=False)
    kernel = _resized(chirp.conj(), length)
    kernel[:-n:-1] = kernel[1:n]
    kernel = _four_step(kernel, rows, -1)
    x = _four_step(_resized(x * chirp, length).astype(dtype, copy=False), rows, -1)
    x *= kernel
    del kernel
    return _four_step(x, rows, 1)[..., :n] * (chirp / length)


def _four_step(x: Any, rows: int, sign: int) -> Any:
    shape, n, dtype = x.shape, x.shape[-1], x.dtype
    x = reshape(x, (*shape[:-1], rows, n // rows))
    for axis in x.ndim - 2, x.ndim - 1:
        geometry = uncut(x._geometry, [axis])
        local = x._shard_under(geometry)
        local = np.fft.fft(local, axis=axis) if sign < 0 else np.fft.ifft(local, axis=axis, norm="forward")
        if axis == x.ndim - 2:
            *_, row, column = geometry.coordinates()
            step = row.size // 8 + 1  # a few rows at a time, to save memory
            for rows_at in (np.s_[..., start : start + step, :] for start in range(0, row.size, step)):
                local[rows_at] *= np.exp(row[rows_at] * column * (sign * 2j * np.pi / n))
        x = wrap(local.astype(dtype, copy=False), geometry)
    return reshape(x.mT, shape, copy=True)


@implements_each("fft.fftn fft.ifftn fft.rfftn fft.irfftn fft.fft2 fft.ifft2 fft.rfft2 fft.irfft2")
def _transform_axes(function: Any, a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
    name, is_plane = function.__name__[:-1], function.__name__.endswith("2")
    if axes is None:
        axes = range(-(2 if is_plane else a.ndim if s is None else len(s)), 0)
    if s is not None and len(s) != len(axes):
        raise ValueError(f"s has {len(s)} lengths for {len(axes)} axes")
    given = [None] * len(axes) if s is None else s
    lengths = [a.shape[axis] if n == -1 else n for n, axis in zip(given, axes, strict=True)]
    # Only the last axis has a real side, so it comes first going forward and last going back.
    steps = [(name.replace("r", ""), n, axis) for n, axis in zip(lengths, axes, strict=True)]
    steps[-1:] = [(name, n, axis) for _, n, axis in steps[-1:]]
    for step, n, axis in steps if name == "irfft" else steps[::-1]:
        a = _transform(getattr(np.fft, step), a, n, axis, norm)
    return a


@implements_each("fft.fftshift fft.ifftshift")
def _shift(function: Any, x: Any, axes: Any = None) -> Any:
    axes, sign = axes_of(axes, x.ndim), 1 if function is np.fft.fftshift else -1
    return np.roll(x, [sign * (x.shape[axis] // 2) for axis in axes], axes)

"""Seeded values, and what NumPy says that a reduction of them gives."""

import functools

import ml_dtypes
import numpy as np

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
INTEGERS = [np.dtype(f"{kind}{size}") for size in (1, 2, 4, 8) for kind in "iu"]
FLOATS = [np.dtype("f2"), BFLOAT16, np.dtype("f4"), np.dtype("f8")]
COMPLEX = [np.dtype("c8"), np.dtype("c16")]
REDUCIBLE = [np.dtype(bool), *INTEGERS, *FLOATS, *COMPLEX]
ONLY_MOVABLE = [
    *map(np.dtype, ["M8[ns]", "m8[s]", "S5", "U3", "V7", np.longdouble, ml_dtypes.float8_e5m2]),
    np.dtype([("id", "i2"), ("place", "f4", (3,)), ("name", "S3")]),
]
REDUCTIONS = ["sum", "avg", "prod", "min", "max", "band", "bor", "bxor"]

_PERIOD = 65521  # a prime, so that no piece that lands a power of two astray still looks right
_SLACK = 4096


def reductions_of(dtype):
    if dtype in COMPLEX:
        return ["sum", "avg", "prod"]
    return REDUCTIONS[:5] if dtype in FLOATS else [op for op in REDUCTIONS if op != "avg"]


def _generate(dtype, count, exact):
    rng = np.random.default_rng(count)
    if dtype.kind == "b":
        return rng.random(count) < np.resize(np.repeat([0.1, 0.5, 0.9], 3), count)
    if dtype in COMPLEX:
        return _generate(np.dtype(f"f{dtype.itemsize // 2}"), 2 * count, exact).view(dtype)
    if dtype in FLOATS and exact:
        return rng.choice([-2, -1, -0.5, 0.5, 1, 2], count).astype(dtype)
    if dtype in FLOATS:  # of many magnitudes, so that another order of additions rounds differently
        return (rng.standard_normal(count) * 2.0 ** rng.integers(-5, 4, count)).astype(dtype)
    if dtype.kind == "U":
        return rng.integers(1, 0xD000, count * dtype.itemsize // 4, np.uint32).view(dtype)
    return np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)


@functools.lru_cache(128)
def _pool(dtype, count, exact):
    pool = np.resize(_generate(dtype, min(count, _PERIOD), exact), count)
    pool.flags.writeable = False
    return pool


def draw(rng, dtype, shape, exact=False):
    """A read-only array. With `exact`, its sums and products do not depend on their order."""
    count = 1
    for length in shape:
        count *= length
    start = rng.randrange(_SLACK)
    pool = _pool(np.dtype(dtype), _SLACK + max(_SLACK, 1 << count.bit_length()), exact)
    return pool[start : start + count].reshape(shape)


def _multiply_unfused(x, y):
    product = np.empty_like(x)
    product.real = x.real * y.real - x.imag * y.imag
    product.imag = x.real * y.imag + x.imag * y.real
    return product


STEPS = {
    "sum": np.add,
    "avg": np.add,
    "prod": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "band": np.bitwise_and,
    "bor": np.bitwise_or,
    "bxor": np.bitwise_xor,
}


def identity(dtype, op):
    if op in ("min", "max") and dtype.kind != "b":
        limits = (-np.inf, np.inf) if dtype in FLOATS else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return limits[op == "min"]
    return ~np.zeros((), dtype) if op == "band" else op in ("prod", "min")


def fold(arrays, op="sum"):
    dtype, shape = arrays[0].dtype, arrays[0].shape
    wide = np.float32 if dtype.itemsize == 2 and dtype in FLOATS else dtype
    step = _multiply_unfused if op == "prod" and dtype.kind == "c" else STEPS[op]
    with np.errstate(all="ignore"):
        total = functools.reduce(step, [array.reshape(-1).astype(wide) for array in arrays])
        if op == "avg":
            parts = total.view(total.real.dtype)
            parts /= parts.dtype.type(len(arrays))
        return total.astype(dtype).reshape(shape)


def assert_same(actual, expected, any_zero=False):
    """The same bits, but for the payload of a NaN and, with `any_zero`, the sign of a zero."""
    assert actual.shape == expected.shape, f"shape {actual.shape}, not {expected.shape}"
    if actual.dtype != expected.dtype:
        actual = actual.byteswap().view(actual.dtype.newbyteorder())
    assert actual.dtype == expected.dtype, f"dtype {actual.dtype}, not {expected.dtype}"
    if actual.tobytes() == expected.tobytes():
        return
    actual, expected = actual.flatten(), expected.flatten()
    if actual.dtype in COMPLEX:
        actual, expected = actual.view(actual.real.dtype), expected.view(actual.real.dtype)
    wrong = (actual.view(np.uint8) != expected.view(np.uint8)).reshape(len(actual), -1).any(axis=1)
    if actual.dtype in FLOATS:
        with np.errstate(all="ignore"):
            wrong &= ~(np.isnan(actual) & np.isnan(expected))
            if any_zero:
                wrong &= actual != expected
    places = np.flatnonzero(wrong)
    assert not len(places), (
        f"{len(places)} of {len(actual)} are wrong, from {places[:4]} to {places[-1]}: "
        f"{actual[places[:4]]}, not {expected[places[:4]]}"
    )

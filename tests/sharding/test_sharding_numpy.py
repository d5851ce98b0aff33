"""Every operation against NumPy, in shape, dtype and values, over seeded random shardings."""

import copy
import random
import re
import warnings

import numpy as np
import pytest
from sharding import expressions
from sharding.sharding_cases import MESH_SHAPES, shard_of

import collrt
from collrt.sharding import Mesh, Partial, Replicate, Shard, ShardedArray, Sharding, _dispatch
from collrt.sharding._numpy import (
    linalg,
    operands,
    products,
    reductions,
    routing,
    sorting,
    splitters,
    tiles,
    ufuncs,
)

FAMILIES = ["ELEMENTWISE", "INDEXING", "ASSIGNING", "REDUCING", "SHAPING", "MULTIPLYING", "SORTING"]
FAMILIES += ["NUMPY_2"] * (not np.__version__.startswith("1."))
LINES = [line for name in FAMILIES for line in getattr(expressions, name).strip().splitlines()]
LINES += ["np.matvec(np.outer(v, w), v), np.vecmat(v, np.outer(v, w))"] * hasattr(np, "matvec")
LINES += ["np.trapz(a, b, axis=k)"] * hasattr(np, "trapz")
STEPS = expressions.STEPS.strip().splitlines()
STATEMENTS = expressions.ASSIGNING.splitlines()
REFUSALS = (TypeError, ValueError, IndexError, ZeroDivisionError)


@pytest.fixture(params=["as large", "as small"])
def sizes(request, monkeypatch):
    """Tiny arrays take the paths of large ones if the thresholds are lowered."""
    if request.param == "as large":
        for module, name in [
            (operands, "SMALL"),
            (tiles, "WORTHWHILE"),
            (products, "PANEL"),
            (routing, "ROUND"),
            (ufuncs, "_POOLED"),
            (linalg, "BLOCK"),
            (sorting, "PACKED"),
            (sorting, "GATHERED"),
            (splitters, "PARTITIONED"),
            (reductions, "_GATHERED"),
        ]:
            monkeypatch.setattr(module, name, 1)
    return request.param


def random_values(rng, shape, dtype):
    generator = np.random.default_rng(rng.getrandbits(32))
    x = generator.integers(-2, 10, shape).astype(dtype)
    if x.dtype.kind == "c":
        x += 1j * generator.integers(0, 3, shape)
    if x.dtype.kind == "f" and rng.random() < 0.3:
        x[generator.random(shape) < 0.15] = np.nan
    return x


def random_mesh(rng, size):
    shape = rng.choice(MESH_SHAPES[size])
    return Mesh(shape, tuple("xyz"[: len(shape)]), rng.sample(range(size), size))


def randomly_sharded(rng, x, mesh):
    """Cut in any way, perhaps unevenly or as terms of a sum, perhaps as a shifted view of a larger array."""
    key = (...,)
    if rng.random() < 0.3:
        key = tuple(rng.choice([slice(None), slice(2, -1), slice(None, None, -1)]) for _ in x.shape)
        larger = np.zeros([n + 3 * (s.start == 2) for n, s in zip(x.shape, key, strict=True)] + [2], x.dtype)
        larger[(*key, 1)] = x
        x, key = larger, (*key, 1, ...)
    choices = [Shard(dim) for dim in range(x.ndim)] * 2 + [Replicate(), Partial()]
    placements = [rng.choice(choices) for _ in mesh.shape]
    sharding = Sharding(mesh, placements, rng.sample(mesh.axis_names, len(mesh.shape)))
    a = ShardedArray.distribute(x, sharding, src=None)
    if x.ndim and Partial() not in placements and rng.random() < 0.3:
        a = a.partition_by(sorted(rng.choices(range(3), k=len(x))))
    for size, place, placement in zip(
        mesh.shape, mesh.coordinates(collrt.get_rank()), placements, strict=True
    ):
        if placement == Partial():
            a.local += size - 1 if place else -((size - 1) ** 2)
    return a if key == (...,) else a[key]


def random_key(rng, shape):
    key, axis, count = [], 0, rng.choice([0, 1, 3, 6])
    generator = np.random.default_rng(rng.getrandbits(32))
    while axis < len(shape) and rng.random() < 0.9:
        length = shape[axis]
        kind = rng.choice(["slice"] * 4 + ["integer", "array", "array", "mask", "new", "dots"])
        if kind == "slice" or (not length and kind in ("integer", "array")):
            ends = [rng.choice([None, rng.randint(-length - 1, length + 1)]) for _ in range(2)]
            key.append(slice(*ends, rng.choice([None, None, 2, -1, -3])))
        elif kind == "integer":
            key.append(rng.randrange(-length, length))
        elif kind == "array":
            key.append(generator.integers(-length, length, rng.choice([(count,), (2, count), (2, 1)])))
        elif kind == "mask":
            key.append(generator.random(shape[axis : axis + rng.randint(1, 2)]) < 0.6)
            axis += key[-1].ndim - 1
        elif kind == "new":
            key.append(rng.choice([None, None, True]))
            axis -= 1
        else:
            return (*key, ..., rng.choice([-1, [0], slice(1, None)]))
        axis += 1
    return tuple(key)


def factors(rng, size):
    shape = []
    for _ in range(rng.randint(0, 3)):
        shape.append(rng.choice([n for n in range(1, size + 1) if size % n == 0] or [2]))
        size //= shape[-1]
    return (*shape, size)


def names_for(seed, arrays):
    rng, ndim = random.Random(seed), arrays["a"].ndim
    k, j = rng.sample(range(ndim), 2) if ndim > 1 else (0, 0)
    return arrays | {
        "np": np,
        "copy": copy,
        "METHODS": expressions.METHODS,
        "k": rng.choice([k, k - ndim]),
        "j": j,
        "n": rng.randrange(5),
        "axes": rng.choice([None, k, k, (k, j)[:ndim]]),
        "key": lambda: random_key(rng, arrays["a"].shape),
        "factors": lambda size: factors(rng, size),
    }


def run(line, names, is_statement):
    if is_statement:
        exec(line, names)
        return [names[name] for name in "abvw"]
    return eval(line, names)


def assert_matches(actual, expected):
    if isinstance(expected, (tuple, list)):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_matches(*pair)
        return
    if isinstance(actual, ShardedArray):
        sharded, actual = actual, actual.full()
        assert (sharded.shape, sharded.dtype) == (actual.shape, actual.dtype)
        if not sharded._geometry.layout.partial and not sharded._geometry.layout.uneven:
            np.testing.assert_array_equal(
                sharded.local, shard_of(actual, sharded.sharding, collrt.get_rank()), strict=True
            )
    elif not isinstance(expected, (np.ndarray, np.generic)):
        assert type(actual) is type(expected) and (actual == expected or expected != expected)
        return
    assert (np.shape(actual), actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "fc":
        tolerance = 200 * np.finfo(expected.dtype).eps
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * scale)
    else:
        np.testing.assert_array_equal(actual, expected)


def draw_arrays(rng, dtypes):
    shape = tuple(rng.choice([5, 7, 4, 2, 9, 3, 6, 1] * 3 + [0]) for _ in range(rng.choice([1, 2, 2, 2, 3])))
    dtype, length = rng.choice(dtypes), rng.choice([1, 5, 12, 23, 36])
    shapes = {"a": shape, "b": shape, "v": (length,), "w": (length,)}
    return {name: random_values(rng, shape, dtype) for name, shape in shapes.items()}


def check_line(line, seed):
    """NumPy refuses some lines for some shapes and dtypes, so this draws until it accepts."""
    for attempt in range(200):
        rng = random.Random(f"{line} {seed} {attempt}")
        plain = draw_arrays(rng, ["i8", "f8", "f8", "f4", "i2", "c16"])
        shared = {"x": plain["b"].copy()}
        oracle = line.replace("np.argsort(", "stable_argsort(")
        names = names_for(attempt + seed, copy.deepcopy(plain) | shared)
        names["stable_argsort"] = lambda x, axis=-1, kind=None: np.argsort(x, axis, "stable")
        try:
            expected = run(oracle, names, line in STATEMENTS)
        except (*REFUSALS, AttributeError):
            continue
        meshes = [random_mesh(rng, collrt.get_world_size()) for _ in range(2)]
        arrays = {name: randomly_sharded(rng, x, rng.choices(meshes, [5, 1])[0]) for name, x in plain.items()}
        context = f"{line} with seed {seed}, {arrays}"
        try:
            assert_matches(
                run(line, names_for(attempt + seed, arrays | shared), line in STATEMENTS), expected
            )
        except Exception as error:
            raise AssertionError(context) from error
        return
    raise AssertionError(f"NumPy never accepted {line}")


def check_chain(seed):
    rng = random.Random(seed)
    x = draw_arrays(rng, ["i8"])["a"]
    a, done = randomly_sharded(rng, x, random_mesh(rng, collrt.get_world_size())), []
    for step in range(6):
        line = rng.choice(STEPS)
        if x.size == 0 or x.size > 2000 or x.ndim > 4:
            break
        done.append(line)
        a, x = (eval(line, names_for(seed + step, {"a": each})) for each in (a, x))
    try:
        assert_matches(a, x)
    except AssertionError as error:
        raise AssertionError(f"seed {seed}: {done}") from error


def check_all(lines, seeds, chains):
    with np.errstate(all="ignore"):
        for seed in seeds:
            for line in lines:
                check_line(line, seed)
        for seed in chains:
            check_chain(seed)


@pytest.fixture(autouse=True)
def no_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        yield


def test_some_operations_and_chains(sizes):
    collrt.spawn(check_all, 3, (LINES[::4] if sizes == "as large" else LINES[1::16], [0], range(8)))


@pytest.mark.slow
@pytest.mark.timeout(180)
@pytest.mark.parametrize("ranks", [1, 3, 4, 6])
def test_every_operation_and_chains(sizes, ranks):
    seeds = range(10 * ranks, 10 * ranks + (2 if sizes == "as large" and ranks < 6 else 1))
    collrt.spawn(check_all, ranks, (LINES, seeds, range(100 * ranks, 100 * ranks + 60)))


def test_every_registered_function_has_a_line():
    words = set(re.findall(r"\w+", "\n".join(LINES)))
    names = {function.__name__ for function in _dispatch.FUNCTIONS if not isinstance(function, str)}
    assert names - words == set()

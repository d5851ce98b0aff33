"""Random meshes and shardings, and a NumPy oracle that shares no code with the library."""

import functools
import math

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

import collrt
from collrt.sharding import Mesh, Partial, Replicate, Shard, ShardedArray, Sharding

MESH_SHAPES = {
    1: [(1,), (1, 1)],
    2: [(2,), (2, 1)],
    3: [(3,), (1, 3)],
    4: [(4,), (2, 2), (2, 1, 2)],
    5: [(5,)],
    6: [(6,), (2, 3), (3, 2)],
    8: [(2, 2, 2), (4, 2)],
}
LINE = Mesh((3,), ("x",))
ROWS, COLUMNS = Sharding(LINE, [Shard(0)]), Sharding(LINE, [Shard(1)])
COPIES, TERMS = Sharding(LINE, [Replicate()]), Sharding(LINE, [Partial()])

world_sizes = st.sampled_from([6, 4, 3, 8, 5, 1])
lengths = st.sampled_from([5, 7, 4, 2, 9, 3, 1, 0])


def quick(examples):
    return settings(
        max_examples=examples, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
    )


def shapes(min_ndim=0):
    return st.sampled_from([n for n in (2, 3, 1, 0) if n >= min_ndim]).flatmap(
        lambda ndim: st.tuples(*[lengths] * ndim)
    )


@st.composite
def meshes(draw, size):
    shape = draw(st.sampled_from(MESH_SHAPES[size]))
    return Mesh(shape, tuple("xyz"[: len(shape)]), draw(st.permutations(range(size))))


@st.composite
def shardings(draw, mesh, ndim, op=None):
    choices = [Shard(dim) for dim in range(ndim)] + [Replicate()] + ([Partial(op)] if op else [])
    placements = [draw(st.sampled_from(choices)) for _ in mesh.shape]
    return Sharding(mesh, placements, draw(st.permutations(mesh.axis_names)))


@st.composite
def sharding_pairs(draw, first_ndim, second_ndim, ops=(None, None)):
    size = draw(world_sizes)
    mesh = draw(meshes(size))
    other = mesh if draw(st.integers(0, 2)) < 2 else draw(meshes(size))
    return draw(shardings(mesh, first_ndim, ops[0])), draw(shardings(other, second_ndim, ops[1]))


def distinct(shape, dtype=np.int64, seed=0):
    return (np.random.default_rng(seed).permutation(math.prod(shape)) + 1).astype(dtype).reshape(shape)


def position(mesh, rank):
    return np.unravel_index(mesh.ranks.index(rank), mesh.shape)


def shard_of(x, sharding, rank):
    mesh = sharding.mesh
    for axis in map(mesh.axis_names.index, sharding.cut_order):
        if isinstance(placement := sharding.placements[axis], Shard):
            step = math.ceil(x.shape[placement.dim] / mesh.shape[axis])
            start = position(mesh, rank)[axis] * step
            x = x[(slice(None),) * (placement.dim % x.ndim) + (slice(start, start + step),)]
    return x


def from_terms(shape, sharding, make_term, combine):
    """A sharded array whose partial ranks hold different terms, and the array that it stands for."""
    mesh = sharding.mesh
    axes = [axis for axis, placement in enumerate(sharding.placements) if isinstance(placement, Partial)]
    terms = {
        key: make_term(shape, seed) for seed, key in enumerate(np.ndindex(*(mesh.shape[a] for a in axes)))
    }
    own = terms[tuple(position(mesh, collrt.get_rank())[axis] for axis in axes)]
    array = ShardedArray.from_local(shard_of(own, sharding, collrt.get_rank()), sharding)
    return array, np.asarray(functools.reduce(combine, terms.values()))


def same(actual, expected):
    assert isinstance(actual, np.ndarray)
    np.testing.assert_array_equal(actual, np.asarray(expected), strict=True)


def check(array, expected):
    """The array's metadata, its shard and its gathered value all match."""
    expected = np.asarray(expected)
    assert (array.shape, array.dtype) == (expected.shape, expected.dtype)
    shard = shard_of(expected, array.sharding, collrt.get_rank())
    assert array.local.shape == shard.shape
    if not any(isinstance(placement, Partial) for placement in array.sharding.placements):
        same(array.local, shard)
    same(array.full(), expected)


def on_ranks(count):
    """Runs the decorated function at once, on that many simulated ranks."""
    return lambda body: collrt.simulate(lambda: body(collrt.get_rank()), count)

"""An ordinary multi-process JAX program that compares its results with NumPy's."""

import itertools
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

DTYPES = (
    "float32",
    "float64",
    "float16",
    "bfloat16",
    "float8_e4m3fn",
    "int4",
    "uint16",
    "int64",
    "complex64",
)

jax.config.update("jax_enable_x64", True)
jax.distributed.initialize()
rank, size, devices = jax.process_index(), jax.process_count(), np.array(jax.devices())
line = Mesh(devices, ("x",))
random = np.random.default_rng(0)


def spread(whole, mesh, *spec):
    sharding = NamedSharding(mesh, P(*spec))
    return jax.make_array_from_callback(whole.shape, sharding, whole.__getitem__, dtype=whole.dtype)


def check(array, whole):
    assert array.shape == whole.shape and array.dtype == whole.dtype, (array, whole)
    for shard in array.addressable_shards:
        np.testing.assert_array_equal(
            np.asarray(shard.data).astype(complex), whole[shard.index].astype(complex)
        )


def every_collective(dtype):
    """The values are small, so that their sums are exact in every type."""
    whole = random.integers(0, 2 if "8" in dtype or "4" in dtype else 9, (size, 3 * size)).astype(
        jnp.dtype(dtype)
    )
    ordered = "complex" not in dtype

    def body(x):
        return (
            lax.psum((x, x[:, ::-1]), "x"),
            (lax.pmax(x, "x"), lax.pmin(x, "x")) if ordered else (),
            lax.psum_scatter(x, "x", scatter_dimension=1, tiled=True),
            lax.all_gather(x, "x", axis=1, tiled=True),
            lax.all_to_all(x, "x", 1, 1, tiled=True),
            lax.ppermute(x, "x", [(place, (place + 1) % size) for place in range(size)]),
        )

    got = jax.jit(jax.shard_map(body, mesh=line, in_specs=P("x"), out_specs=P("x")))(spread(whole, line, "x"))
    exact = whole.astype(float if ordered else complex)
    total = exact.sum(0)
    wanted = [
        np.tile(row, (size, 1)) for row in [total, total[::-1], *[exact.max(0), exact.min(0)] * ordered]
    ]
    wanted += [total.reshape(size, 3), np.tile(exact.ravel(), (size, 1))]
    wanted += [exact.reshape(size, size, 3).swapaxes(0, 1).reshape(whole.shape), np.roll(exact, 1, 0)]
    for array, values in zip(jax.tree.leaves(got), wanted, strict=True):
        check(array, values.astype(whole.dtype))


def partitioned_by_the_compiler(mesh, dtype):
    whole = random.integers(0, 4, (8, 8)).astype(dtype)
    constant = random.integers(0, 2, (8, 8)).astype(dtype)  # too large for XLA to print by default

    def compute(x):
        return (x.T @ x) * constant, x.sum(0), lax.fori_loop(0, 2, lambda _, y: y + y.max(), x), x.T

    for spec in P(*mesh.axis_names), P(mesh.axis_names[::-1]):
        outputs = tuple(NamedSharding(mesh, each) for each in (P(), P(), spec, spec))
        got = jax.jit(compute, out_shardings=outputs)(spread(whole, mesh, *spec))
        wanted = (whole.T @ whole) * constant, whole.sum(0), whole + 3 * whole.max(), whole.T
        for array, values in zip(got, wanted, strict=True):
            check(array, values)


for dtype in sys.argv[1:] or DTYPES:
    every_collective(dtype)

flags = np.arange(size * size).reshape(size, size) % 3 == 0
got = jax.jit(lambda x: (x.any(0), x.all(0)), out_shardings=NamedSharding(line, P()))(
    spread(flags, line, "x")
)
check(got[0], flags.any(0))
check(got[1], flags.all(0))

# The second order shares some of its groups with the first, so only some ranks need a new one.
orders = [devices, devices[[*range(size - 2), size - 1, size - 2]]]
for order, dtype in zip(orders, [np.float32, np.float16], strict=True):
    partitioned_by_the_compiler(Mesh(order.reshape(2, -1), ("x", "y")), dtype)

# Meshes of some ranks, while the others go ahead.
for pair in itertools.islice(itertools.permutations(range(size), 2), 1, 5):
    if rank in pair:
        mesh, whole = Mesh(devices[list(pair)], ("x",)), np.array(pair, np.float32) + 1
        with jax.set_mesh(mesh):
            check(jax.jit(jnp.sum)(spread(whole, mesh, "x")), np.array(whole.sum()))

if rank == 0:  # compiling waits for nobody
    backwards = NamedSharding(Mesh(np.roll(devices, 1), ("x",)), P("x"))
    jax.jit(jnp.sum).lower(jax.ShapeDtypeStruct((size,), np.float32, sharding=backwards)).compile()

assert multihost_utils.process_allgather(np.int32(rank)).tolist() == list(range(size))
assert multihost_utils.broadcast_one_to_all(np.float16(rank + 5)) == 5
multihost_utils.sync_global_devices("the end")
print(f"rank {rank} of {size} passed")

# Nobody waits for this result before the program ends.
slow = jax.jit(lambda x: lax.fori_loop(0, 2000, lambda _, y: y / y.sum(), x))
slow(spread(np.ones(size), line, "x"))

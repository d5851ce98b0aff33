"""JAX's collectives, each as a jitted call. The size is that of a rank's larger buffer."""

import functools
import os
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.experimental import multihost_utils
from jaxlib import _jax

from . import Program


def use_gloo() -> None:
    """Make `jax.distributed.initialize()` work under collrt-launch without --jax, on loopback only."""
    address = "{MASTER_ADDR}:{MASTER_PORT}".format(**os.environ)
    place = address, int(os.environ["WORLD_SIZE"]), int(os.environ["RANK"])
    usual = jax.distributed.initialize
    jax.distributed.initialize = functools.partial(usual, *place, coordinator_bind_address=address)
    _jax.make_gloo_tcp_collectives = functools.partial(_jax.make_gloo_tcp_collectives, interface="lo")


class Job:
    version = f"JAX {jax.__version__}"

    def __init__(self) -> None:
        jax.distributed.initialize()
        self.rank = jax.process_index()

    def barrier(self) -> None:
        self.maximum(0)

    def maximum(self, value: float) -> float:
        return float(multihost_utils.process_allgather(np.float32(value)).max())


def programs(library: str, ranks: int, sizes: Iterable[int]) -> Iterator[Program]:
    if library == "jax-gloo":
        use_gloo()
    job: Any = Job()
    mesh, spec = jax.sharding.Mesh(np.array(jax.devices()), ("x",)), jax.P("x")
    ring, values = [(rank, (rank + 1) % ranks) for rank in range(ranks)], np.arange(1.0, ranks + 1)
    cases: dict[str, tuple[Any, Any]] = {  # with what each row of the result must hold
        "psum": (lambda x: lax.psum(x, "x"), values.sum()),
        "psum_scatter": (lambda x: lax.psum_scatter(x, "x", tiled=True), values.sum()),
        "all_gather": (lambda x: lax.all_gather(x, "x", tiled=True), values),
        "all_to_all": (lambda x: lax.all_to_all(x, "x", 0, 0, tiled=True), values),
        "ppermute": (lambda x: lax.ppermute(x, "x", ring), values[job.rank - 1]),
    }
    for name, (body, expected) in cases.items():
        function = jax.jit(jax.shard_map(body, mesh=mesh, in_specs=spec, out_specs=spec))
        for size in sizes:
            shape = 1 if name == "all_gather" else ranks, -(-size // (4 * ranks))
            own = np.full(shape, job.rank + 1, np.float32)
            x = jax.make_array_from_process_local_data(jax.NamedSharding(mesh, spec), own)
            correct = bool((expected == np.asarray(function(x).addressable_data(0)).T).all())
            yield Program(name, size, lambda f=function, x=x: f(x).block_until_ready(), correct, job)  # type: ignore[misc]

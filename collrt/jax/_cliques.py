"""Finds a compiled program's groups of ranks, and has XLA make them; see native/mpi/trampoline."""

import ctypes
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax._src.interpreters.pxla import UnloadedMeshExecutable
from jax.sharding import Mesh, PartitionSpec

from ._hlo import COLLECTIVE, check_length, group_of

_library = ctypes.CDLL(os.environ["MPITRAMPOLINE_LIB"])
_lock = threading.Lock()
_made: dict[tuple[Any, ...], tuple[int, Callable[[], Any]]] = {}  # the communicator, and an idle program


def _make(devices: tuple[Any, ...]) -> None:
    """XLA makes a clique for a permutation that moves nothing too, and then calls no other rank."""
    pairs = [(place, place) for place in range(len(devices))]
    mesh, spec = Mesh(np.array(devices), ("all",)), PartitionSpec("all")
    idle = jax.shard_map(
        lambda: jax.lax.ppermute(jax.lax.axis_index("all")[None], "all", pairs),
        mesh=mesh,
        in_specs=(),
        out_specs=spec,
    )
    ranks = (ctypes.c_int * len(devices))(*(device.process_index for device in devices))
    _made[devices] = _library.collrt_expect_clique(ranks, len(devices)), jax.jit(idle)
    _made[devices][1]().block_until_ready()


def _prepare(program: Any) -> None:
    devices = tuple(program.device_list)
    own = [place for place, device in enumerate(devices) if device.process_index == jax.process_index()]
    if len(devices) == 1 or not own or program.backend.platform != "cpu":
        return
    for result, name, attributes in COLLECTIVE.findall(program.xla_executable.get_hlo_text()):
        if len(own) > 1:
            raise RuntimeError(
                f"collectives under --jax need one CPU device in each process, and this one uses {len(own)}; "
                "start more ranks, and do not set jax_num_cpu_devices or xla_force_host_platform_device_count"
            )
        clique = tuple(devices[place] for place in group_of(own[0], len(devices), attributes))
        check_length(result, name, len(clique) or 1)
        if clique and not threading.current_thread().name.startswith(__name__):
            with _lock:
                if clique not in _made:
                    # A new thread is outside the caller's meshes, traces and guards.
                    with ThreadPoolExecutor(1, __name__) as thread:
                        thread.submit(_make, clique).result()


def install() -> None:
    """Every program is loaded here, whether it was compiled, cached or deserialized."""
    load = UnloadedMeshExecutable.load

    def prepare_and_load(program: Any) -> Any:
        _prepare(program)
        return load(program)

    UnloadedMeshExecutable.load = prepare_and_load  # type: ignore[assignment,method-assign]


def leave() -> None:
    """XLA runs programs with collectives in order, so an idle one waits for all that were started."""
    if _made:
        comms, programs = zip(*_made.values(), strict=True)
        programs[0]().block_until_ready()
        _made.clear()
        _library.collrt_leave_cliques((ctypes.c_int * len(comms))(*comms), len(comms))

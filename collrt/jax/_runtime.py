"""What `jax.distributed.initialize` and `shutdown` do under `collrt-launch --jax`."""

import atexit
import ctypes
import inspect
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

import jax
from jax._src import api, xla_bridge

from .. import _system
from .._platform.lifetime import is_failure

_OLDEST = (0, 10, 2)
_NO_PROXY = "no_grpc_proxy"


def initialize(usual: Callable[..., None], state: Any, *args: Any, **options: Any) -> None:
    if jax.version.__version_info__ < _OLDEST:
        raise RuntimeError(f"--jax needs a newer JAX than {jax.__version__}: pip install 'collrt[jax]'")
    from . import _cliques, _float16

    given = inspect.signature(usual).bind(state, *args, **options).arguments
    rank, size = _system.inherited_place()
    for name, value in ("process_id", rank), ("num_processes", size):
        if given.get(name) not in (None, value):
            raise ValueError(f"{name} is {given[name]}, but collrt-launch has made it {value}; leave it out")
        given[name] = value
    given["coordinator_address"] = given["coordinator_bind_address"] = os.environ["JAX_COORDINATOR_ADDRESS"]
    given["cluster_detection_method"] = "deactivate"
    exempt = os.environ.get(_NO_PROXY) or os.environ.get("no_proxy", "")
    os.environ[_NO_PROXY] = f"127.0.0.1,{exempt}"
    os.environ.setdefault("PJRT_NPROC", os.environ.get("OMP_NUM_THREADS", ""))
    jax.config.update("jax_check_proxy_envs", False)
    jax.config.update("jax_cpu_collectives_implementation", "mpi")
    usual(**given)
    if threading.current_thread() is threading.main_thread():
        # JAX takes SIGTERM for a notice and goes on, but the launcher ends a failed job with it.
        signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGTERM) or signal.SIG_DFL)
    _cliques.install()
    _float16.install()
    shutdown = type(state).shutdown

    def leave() -> None:
        # JAX's shutdown and destructors wait for the peers, which may be waiting for a rank that fails.
        if _system.exit_is_failure() or is_failure(sys.exc_info()[1] or getattr(sys, "last_value", None)):
            atexit.unregister(api.clean_up)
            kept = [*vars(state).values(), *xla_bridge._backends.values()]
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))
        else:
            _cliques.leave()
            shutdown(state)

    _system.watch_exit_status()
    state.shutdown = leave
    atexit.register(leave)

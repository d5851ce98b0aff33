"""Joining a job that its launcher has placed over several machines."""

import atexit
import contextlib
import datetime
import importlib
import os
import stat

from ..._diagnostics.errors import CollectiveError
from ..._platform.environment import HostsPlacement
from ..interface import Backend
from ..shm import ShmBackend
from . import discovery
from .store import join_through_store

_LONGEST_WAIT = 1e8


def _require(module: str, extra: str, launcher: str) -> None:
    try:
        importlib.import_module(module)
    except (ImportError, RuntimeError) as error:  # mpi4py raises the latter if it finds no MPI library
        raise ImportError(
            f"{launcher} has placed this job over several hosts, and between hosts collrt needs {module}: "
            f"pip install 'collrt[{extra}]' on every host. Importing it failed: {error}"
        ) from None


def _join_through_gloo(placement: HostsPlacement, timeout: float) -> Backend:
    _require("torch.distributed", "torch", placement.launcher)
    from torch.distributed import DistError
    from torch.distributed.rendezvous import rendezvous

    limit = datetime.timedelta(seconds=min(timeout, _LONGEST_WAIT))
    try:
        store, _, _ = next(rendezvous("env://", placement.rank, placement.size, timeout=limit))
    except DistError as error:
        raise CollectiveError(f"init could not reach torchrun's store: {error}") from None
    return join_through_store(store, placement.rank, placement.size, timeout)


def _abort_mpich_job() -> None:
    """MPICH's mpiexec ignores a rank that exits before MPI_Init, and the others would wait there for ever."""
    with contextlib.suppress(KeyError, ValueError, OSError):
        fd = int(os.environ["PMI_FD"])
        if stat.S_ISSOCK(os.fstat(fd).st_mode):
            os.write(fd, b"cmd=abort exitcode=1\n")


def _join_through_mpi(placement: HostsPlacement, timeout: float) -> Backend:
    try:
        _require("mpi4py.MPI", "mpi", placement.launcher)
    except ImportError:
        atexit.register(_abort_mpich_job)
        raise
    from .mpi import MpiLink

    link = MpiLink(placement.rank, placement.size, timeout)
    try:
        backend = discovery.join(placement.rank, placement.size, timeout, link.swap, lambda: link)
    except BaseException:
        link.close(abort=True)
        raise
    if isinstance(backend, ShmBackend):  # the ranks share memory after all
        link.close(abort=False)
    else:
        link.before_finalize(lambda: backend.close_world())
    return backend


def join(placement: HostsPlacement, timeout: float) -> Backend:
    return (_join_through_gloo if placement.launcher == "torchrun" else _join_through_mpi)(placement, timeout)

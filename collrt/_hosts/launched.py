"""Joining a job that its launcher has spread over several machines."""

from __future__ import annotations

import datetime
import importlib

from .._core.environment import Spread
from .._core.errors import CollectiveError
from .._core.group import World
from . import discovery
from .store import world_from_store

_LONGEST_WAIT = 1e8


def _require(module: str, extra: str, launcher: str) -> None:
    try:
        importlib.import_module(module)
    except (ImportError, RuntimeError) as error:  # mpi4py raises the latter if it finds no MPI library
        raise ImportError(
            f"{launcher} has spread this job over several hosts, and between hosts collrt needs {module}: "
            f"pip install 'collrt[{extra}]' on every host. Importing it failed: {error}"
        ) from None


def _join_through_gloo(spread: Spread, timeout: float) -> World:
    _require("torch.distributed", "torch", spread.launcher)
    from torch.distributed import DistError
    from torch.distributed.rendezvous import rendezvous

    limit = datetime.timedelta(seconds=min(timeout, _LONGEST_WAIT))
    try:
        store, _, _ = next(rendezvous("env://", spread.rank, spread.size, timeout=limit))
    except DistError as error:
        raise CollectiveError(f"init could not reach torchrun's store: {error}") from None
    return world_from_store(store, spread.rank, spread.size, timeout)


def _join_through_mpi(spread: Spread, timeout: float) -> World:
    _require("mpi4py.MPI", "mpi", spread.launcher)
    from .mpi import MpiLink

    link = MpiLink(spread.rank, spread.size, timeout)
    try:
        world = discovery.join(spread.rank, spread.size, timeout, link.swap, lambda: link)
    except BaseException:
        link.close(abort=True)
        raise
    if type(world) is World:  # the ranks share memory after all
        link.close(abort=False)
    else:
        link.before_finalize(world.close)
    return world


def join(spread: Spread, timeout: float) -> World:
    return (_join_through_gloo if spread.launcher == "torchrun" else _join_through_mpi)(spread, timeout)

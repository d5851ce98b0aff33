"""Joining through a torch.distributed Store."""

from __future__ import annotations

from typing import Any

from .._core.environment import Seat, fresh_job_name
from .._core.group import World
from .._core.membership import Membership


def world_from_store(store: Any, rank: int, size: int, timeout: float) -> World:
    """The world of the `size` ranks that call this with one store. It does not become the current world."""
    key = f"collrt/{store.add(f'collrt/joins/{rank}', 1)}/job"  # a store may outlive several worlds
    if rank == 0:
        store.set(key, fresh_job_name())
    return World(rank, size, timeout, Membership(Seat(store.get(key).decode(), rank, size), timeout))

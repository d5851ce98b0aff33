"""Collectives that leave their input alone, start at once and return an `AsyncArray`."""

from ._async_array import AsyncArray
from ._collectives import (
    all_gather,
    all_gather_coalesced,
    all_reduce,
    all_reduce_coalesced,
    all_to_all_single,
    broadcast,
    gather,
    permute,
    reduce_scatter,
    reduce_scatter_coalesced,
    scatter,
)

__all__ = ["AsyncArray", "all_gather", "all_reduce", "all_to_all_single", "permute", "reduce_scatter"]
__all__ += ["broadcast", "gather", "scatter"]
__all__ += ["all_gather_coalesced", "all_reduce_coalesced", "reduce_scatter_coalesced"]

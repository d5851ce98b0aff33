"""Batches of arrays that differ in length along one axis, and collectives on them."""

from . import _functions, _indexing, _products, _reductions, _scans  # noqa: F401 (they register functions)
from ._array import JaggedArray
from ._collectives import all_gather, all_reduce, all_to_all, broadcast, rebalance

from_list = JaggedArray.from_list
from_padded = JaggedArray.from_padded
narrow = JaggedArray.narrow

__all__ = ["JaggedArray", "from_list", "from_padded", "narrow"]
__all__ += ["all_gather", "all_reduce", "all_to_all", "broadcast", "rebalance"]

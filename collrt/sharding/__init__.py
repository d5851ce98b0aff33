"""Arrays of any length, cut over a mesh of ranks."""

from . import _numpy  # noqa: F401 (it fills the table of NumPy's functions)
from ._array import ShardedArray
from ._factories import arange, full, ones, random, zeros
from ._mesh import Mesh
from ._placements import Partial, Replicate, Shard
from ._sharding import Sharding

__all__ = ["Mesh", "Partial", "Replicate", "Shard", "ShardedArray", "Sharding"]
__all__ += ["arange", "full", "ones", "random", "zeros"]

# Pickles record a class's module, and only the public path is kept from release to release.
for _name in __all__:
    globals()[_name].__module__ = __name__

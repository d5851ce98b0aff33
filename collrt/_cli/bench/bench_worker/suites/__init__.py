"""Suites of whole programs. Each is a module with a function `programs(library, ranks, sizes)`.

Every rank calls it with the name of the library to use. It is a generator: for each program it prepares
the data, runs the program once, checks the result, and yields a `Program` to be timed.
"""

from typing import NamedTuple

from ..adapters import Adapter
from ..data import Call


class Program(NamedTuple):
    name: str
    size: int
    call: Call
    correct: bool
    library: Adapter  # for its `rank`, `version`, `barrier` and `maximum`


class Suite(NamedTuple):
    libraries: tuple[str, ...]  # the first is the default subject
    sizes: str


_MPIS = ("openmpi", "mpich", "intelmpi", "mpi")
SUITES = {
    "analysis": Suite(("pool", "numpy", "dask"), "128M"),
    "jax": Suite(("jax-collrt", "jax-gloo"), "64,4K,64K,1M,16M"),
    "patterns": Suite(("mpi-collrt", *_MPIS), "1600"),
    "requests": Suite(("collrt", "mpi-collrt", *_MPIS), "1600"),
}

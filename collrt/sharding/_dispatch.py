"""The table of NumPy's functions that have a sharded form."""

from typing import NoReturn

from .._ndarray.functions import Functions

# Not map_shards: a function of the shards is seldom the function of the whole.
HINT = "use .full() to gather the whole array"
FUNCTIONS = Functions()
implements, implements_each = FUNCTIONS.implements, FUNCTIONS.implements_each


class Unsupported(TypeError):
    """The call has no form for arrays that are cut. On replicas, NumPy's own can still run."""


def unsupported(what: str, hint: str = HINT) -> NoReturn:
    raise Unsupported(f"NumPy's {what} does not support ShardedArray; {hint}")

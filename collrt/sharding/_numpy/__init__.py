"""NumPy's functions on sharded arrays. Importing a module registers its functions.

Most are written in terms of a few others: an elementwise rule, a view, an assignment, a reduction with a
combining step, and a local function along axes that are first made whole.
"""

from . import (  # noqa: F401
    derived,
    elementwise,
    fft,
    histograms,
    indexing,
    joining,
    products,
    quantiles,
    reductions,
    reshaping,
    scans,
    sorting,
    statistics,
    ufuncs,
    views,
)

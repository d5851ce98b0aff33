"""NumPy's functions on sharded arrays. Importing a module registers its functions.

Most are written in terms of a few others: an elementwise rule, a view, an assignment, a reduction with a
combining step, and a local function along axes that are first made whole.
"""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

"""The BLAS and OpenMP libraries that this process has loaded, and their numbers of threads."""

import ctypes
import os
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

_OPENBLAS = [f"{head}openblas_%s_num_threads{end}" for head in ("", "scipy_") for end in ("", "64_", "_64")]
# The start of a file's name, the variable that the library reads, and its getters and setters.
_KINDS = [
    (r"lib(scipy_)?openblas|libblas", "OPENBLAS_NUM_THREADS", [(n % "get", n % "set") for n in _OPENBLAS]),
    (r"libmkl_rt", "MKL_NUM_THREADS", [("MKL_Get_Max_Threads", "MKL_Set_Num_Threads")]),
    (r"libblis", "BLIS_NUM_THREADS", [("bli_thread_get_num_threads", "bli_thread_set_num_threads")]),
    (r"lib[gi]?omp", "OMP_NUM_THREADS", [("omp_get_max_threads", "omp_set_num_threads")]),
]


class ThreadPool(NamedTuple):
    file_name: str
    library: ctypes.CDLL
    variable: str
    get_size: Callable[[], int]
    set_size: Callable[[int], object]


def loaded() -> Iterator[ThreadPool]:
    with open("/proc/self/maps", "rb") as maps:
        paths = {*re.findall(r"(?m) (/.*\.so[.\d]*)$", os.fsdecode(maps.read()))}
    for path in sorted(paths):
        for start, variable, functions in _KINDS:
            if re.match(start, name := os.path.basename(path)):
                library = ctypes.CDLL(path, os.RTLD_NOLOAD)
                for getter, setter in functions:
                    if hasattr(library, getter):
                        yield ThreadPool(name, library, variable, library[getter], library[setter])
                        break

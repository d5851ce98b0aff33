"""Writes every file that follows from functions.txt into the folder that is given."""

import sys
from pathlib import Path

import for_c
import for_fortran
import for_jax
import table

functions, constants = table.functions(), table.constants()
files = {
    "include/mpi.h": for_c.header(functions),
    "profiling.ld": for_c.profiling_names(functions),
    "refusals.c": for_c.refusals(functions),
    "include/mpif.h": for_fortran.header(constants),
    "fortran.c": for_fortran.procedures(functions),
    "fortran.ld": for_fortran.other_names(functions),
    "trampoline.c": for_jax.names(functions, constants),
    # A wheel cannot hold the links by which a linker finds a library.
    "link/libmpi.so": "INPUT(../libmpi.so.12)\n",
    "link/libmpifort.so": "INPUT(../libmpifort.so.12)\n",
}
for name, text in files.items():
    path = Path(sys.argv[1], name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists() or path.read_text() != text:  # an unchanged file causes no rebuild
        path.write_text(text)

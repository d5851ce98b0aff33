"""Every name that MPItrampoline looks up when jaxlib is loaded, apart from those in ../trampoline.

There a handle is as wide as a pointer, and a status has another layout. jaxlib is built for little-endian
machines only, so the same word serves for a constant that is an int.
"""

import re

from table import BASE, Function

_HANDLE = re.compile(r"MPI_(Comm|Datatype|Errhandler|Group|Info|Message|Op|Request|Win)$")
_SAME_IN_BOTH = ("void", "char", "int", "MPI_Aint", "MPI_Count", "MPI_Offset")
_UNUSED_CONSTANTS = ("UNWEIGHTED", "WEIGHTS_EMPTY", "F_STATUS_IGNORE", "F_STATUSES_IGNORE")


def _definition(function: Function) -> str:
    name, declarations, arguments = function.name.replace("_", "ABI_", 1), [], []
    for parameter in function.parameters:
        is_handle = _HANDLE.match(parameter.type) and not parameter.depth
        if function.result != "int" or not (is_handle or parameter.type in _SAME_IN_BOTH):
            return f'API void {name}(void) {{ stop("{function.name} is not available to JAX"); }}'
        declarations.append(f"intptr_t {parameter.name}" if is_handle else parameter.declaration)
        arguments.append(f"(int){parameter.name}" if is_handle else parameter.name)
    call = f"{function.name}({', '.join(arguments)})"
    return f"API {function.result} {name}({', '.join(declarations) or 'void'}) {{ return {call}; }}"


def names(functions: list[Function], constants: dict[str, int]) -> str:
    pointers = re.findall(r"(?m)^#define (MPI_\w+)", (BASE / "abi.h").read_text())
    by_hand = re.findall(r"MPIABI_(\w+)\(", (BASE.parent / "trampoline/trampoline.c").read_text())
    lines = ['#include "mpi/trampoline/trampoline.h"']
    lines += [
        f"API const intptr_t {name.replace('_', 'ABI_', 1)} = (intptr_t){name};"
        for name in [*constants, *pointers]
    ]
    lines += [f"API const intptr_t MPIABI_{name} = 0;" for name in _UNUSED_CONSTANTS]
    lines += [_definition(one) for one in functions if one.name[4:] not in by_hand]
    return "\n".join(lines) + "\n"

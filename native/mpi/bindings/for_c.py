"""mpi.h, the profiling names, and what stands in for a function that the library does not define."""

import re

from table import BASE, Function

_HEADER = """\
/* collrt's MPI library, which has the ABI of MPICH. */
#ifndef MPI_INCLUDED
#define MPI_INCLUDED

#include <stdint.h>

#define COLLRT_MPI 1

#ifdef __cplusplus
extern "C" {{
#endif

{definitions}
{prototypes}

#ifdef __cplusplus
}}
#endif

#endif
"""


def header(functions: list[Function]) -> str:
    texts = [(BASE / name).read_text() for name in ("constants.h", "abi.h", "tool_abi.h")]
    definitions = re.sub(r'#include ".*\n', "", "\n".join(texts))
    prototypes = [f"{function.prototype(prefix)};" for prefix in ("", "P") for function in functions]
    return _HEADER.format(definitions=definitions, prototypes="\n".join(prototypes))


def profiling_names(functions: list[Function]) -> str:
    """A linker script. Both names have one address, so neither costs a jump."""
    return "".join(f"P{function.name} = {function.name};\n" for function in functions)


def _refusal(function: Function) -> str:
    if function.name.startswith("MPI_T_"):  # there are no variables or events, so nothing can name one
        first = function.parameters[0].type if function.parameters else ""
        return f"tool_error(MPI_T_ERR_INVALID_{ {'int': 'INDEX', 'char': 'NAME'}.get(first, 'HANDLE') })"
    for parameter in function.parameters:
        if parameter.type == "MPI_File":
            return f"refuse({'FILE_KIND' if parameter.depth else f'file_number({parameter.name})'}, __func__)"
        if parameter.type in ("MPI_Comm", "MPI_Win", "MPI_Session") and not parameter.depth:
            return f"refuse({parameter.name}, __func__)"
    return "refuse(NO_HANDLE, __func__)"


def refusals(functions: list[Function]) -> str:
    """Weak definitions, which the linker drops in favour of real ones."""
    lines = ['#include "mpi/base/objects.h"', '#pragma GCC diagnostic ignored "-Wunused-parameter"']
    lines += [
        f"__attribute__((weak)) API {function.prototype()} {{ return {_refusal(function)}; }}"
        for function in functions
        if function.result == "int"
    ]
    return "\n".join(lines) + "\n"

"""mpif.h, and the procedures of mpif.h and `use mpi`.

Fortran passes every argument by address, then the error code, then the length of each string. Handles,
statuses and logicals are as in C. What needs more than the rules below is written by hand in ../fortran.
"""

import re

from table import FOLDER, Function, Parameter

_ONLY_IN_C = re.compile(r"MPIX_|MPI_T_|.*(_c|c2f|f2c|toint|fromint|c2f08|f082c)$")
_ATTRIBUTES = re.compile(r"MPI_(TAG_UB|HOST|IO|WTIME_IS_GLOBAL|UNIVERSE_SIZE|LASTUSEDCODE|APPNUM)$")
_WINDOW_ATTRIBUTES = re.compile(r"MPI_WIN_(BASE|SIZE|DISP_UNIT|CREATE_FLAVOR|MODEL)$")
_WITH_C_POINTER = ("mpi_alloc_mem", "mpi_win_allocate", "mpi_win_allocate_shared", "mpi_win_shared_query")


def _written_by_hand() -> list[str]:
    source = "".join(path.read_text() for path in sorted(FOLDER.parent.glob("fortran/*.c")))
    return re.findall(r"(?m)^(?:API \w+ |ALIAS\()(mpi_\w+)_[(,]", source)


def _generated(functions: list[Function]) -> list[Function]:
    by_hand = _written_by_hand()
    return [one for one in functions if not _ONLY_IN_C.match(one.name) and one.name.lower() not in by_hand]


def _convert(parameter: Parameter) -> tuple[str, str, str, str]:
    """The Fortran declaration, a statement before the call, the C argument, and a statement after it."""
    name, type = parameter.name, parameter.type
    pointer = f"{type} *{name}"
    if type == "char" and parameter.is_const:
        trim = "stripped" if name in ("key", "value", "filename") else "trimmed"
        return pointer, f"char *c_{name} = {trim}({name}, {name}_length);", f"c_{name}", f"free(c_{name});"
    if type == "char":
        after = f"pad({name}, {name}_length, c_{name});"
        return pointer, f'char c_{name}[MPI_MAX_LIBRARY_VERSION_STRING] = "";', f"c_{name}", after
    if type == "MPI_File" and parameter.depth:
        after = f"*{name} = PMPI_File_c2f(c_{name});"
        return f"int *{name}", f"MPI_File c_{name} = PMPI_File_f2c(*{name});", f"&c_{name}", after
    if type == "MPI_File":
        return f"int *{name}", "", f"PMPI_File_f2c(*{name})", ""
    if not parameter.depth:
        return pointer, "", f"*{name}", ""
    if name == "buffer_addr":  # Fortran has no use for the address
        return f"UNUSED {pointer}", "", "&(void *){NULL}", ""
    if name == "index" and not parameter.is_array:
        return pointer, "", name, "count_from_one(index, *index != MPI_UNDEFINED);"
    if name == "array_of_indices":
        return pointer, "*outcount = 0;", name, f"count_from_one({name}, *outcount);"
    if name.endswith("weights"):
        return pointer, "", f"c_weights({name})", ""
    if type in ("void", "MPI_Status"):
        return pointer, "", f"c_{'buffer' if type == 'void' else 'status'}({name})", ""
    return parameter.declaration, "", name, ""


def _procedure(function: Function) -> str:
    converted = [_convert(parameter) for parameter in function.parameters]
    declarations, before, arguments, after = ([parts[index] for parts in converted] for index in range(4))
    name, call = function.name.lower(), f"{function.name}({', '.join(arguments)})"
    if function.result != "int":
        return f"API {function.result} {name}_({', '.join(declarations) or 'void'}) {{ return {call}; }}"
    lengths = [f"size_t {one.name}_length" for one in function.parameters if one.type == "char"]
    body = "\n    ".join(filter(None, [*before, f"*ierror = {call};", *after]))
    return f"API void {name}_({', '.join([*declarations, 'int *ierror', *lengths])}) {{\n    {body}\n}}"


def procedures(functions: list[Function]) -> str:
    return "\n".join(['#include "mpi/fortran/arguments.h"', *map(_procedure, _generated(functions)), ""])


def other_names(functions: list[Function]) -> str:
    """A linker script with the profiling names, and the spellings of other compilers."""
    targets = {
        name: name for name in [one.name.lower() for one in _generated(functions)] + _written_by_hand()
    }
    targets |= {f"{name}_cptr": name for name in _WITH_C_POINTER}
    return "".join(
        f"{spelling} = {target}_;\n"
        for plain, target in targets.items()
        for name in (plain, f"p{plain}")
        for spelling in (name, f"{name}_", f"{name}__", name.upper())
        if spelling != f"{target}_"
    )


def header(constants: dict[str, int]) -> str:
    """Valid in both fixed and free form."""
    lines = ["! collrt's MPI library, which has the ABI of MPICH."]
    for name, value in constants.items():
        if _ATTRIBUTES.match(name) or _WINDOW_ATTRIBUTES.match(name):
            value += 1
        elif name.startswith("MPI_MAX_"):  # a Fortran string has no final null
            value -= 1
        kind = "(KIND=8)" if name == "MPI_DISPLACEMENT_CURRENT" else ""
        lines += [f"      INTEGER{kind} {name}", f"      PARAMETER ({name}={value})"]
    return "\n".join(lines) + "\n" + (FOLDER.parent / "fortran/declarations.inc").read_text()

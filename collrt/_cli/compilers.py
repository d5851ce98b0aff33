"""collrt-mpicc, collrt-mpicxx and collrt-mpifort: run a compiler with the flags for collrt's MPI library."""

import os
import re
import shlex
import sys
from importlib.metadata import version

from .launch import mpi

_STOPS_BEFORE_LINKING = {"-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"}


def _quoted(word: str) -> str:
    """For a shell and for CMake, which reads only double quotes, and only after the flag."""
    flag = next((flag for flag in ("-I", "-L", "-Wl,") if word.startswith(flag)), "")
    rest = word[len(flag) :]
    return word if shlex.quote(word) == word else flag + '"' + re.sub(r'([\\"$`])', r"\\\1", rest) + '"'


def _run(variable: str, default: str, libraries: list[str]) -> None:
    folder = os.path.dirname(mpi.library())
    compiler = shlex.split(os.environ.get(variable) or default)
    compiling = [f"-I{folder}/include"]
    linking = [f"-L{folder}/link", f"-Wl,-rpath,{folder}", *libraries]
    questions = {  # as build systems put them to MPICH and to Open MPI
        "-showme:compile": compiling,
        "-showme:link": linking,
        "-showme:version": ["collrt", version("collrt")],
        "-showme": None,
        "-show": None,
        "-compile-info": None,
        "-link-info": None,
    }
    spelled = {word: "-" + word.lstrip("-").replace("_", "-") for word in sys.argv[1:] if word[:1] == "-"}
    asked = next((name for name in spelled.values() if name in questions), None)
    words = [word for word in sys.argv[1:] if spelled.get(word) not in questions]
    links = asked != "-compile-info" and not _STOPS_BEFORE_LINKING.intersection(words) and words != ["-v"]
    command = [*compiler, *compiling, *words, *(linking if links else [])]
    if asked:
        print(*map(_quoted, questions[asked] or command))
        return
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"cannot run {command[0]}: {error.strerror}; install it, or name a compiler in {variable}")


def mpicc() -> None:
    _run("COLLRT_CC", "cc", ["-lmpi"])


def mpicxx() -> None:
    _run("COLLRT_CXX", "c++", ["-lmpi"])


def mpifort() -> None:
    # mpif.h declares no interfaces, so one procedure is called with buffers of different types.
    _run("COLLRT_FC", "gfortran -fallow-argument-mismatch", ["-lmpifort", "-lmpi"])

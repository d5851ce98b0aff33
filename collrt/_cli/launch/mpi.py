"""`--mpi`: make collrt's libmpi.so.12 the ranks' MPI library, and warn of a job that needs the flag."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping, Sequence

from .errors import LaunchError
from .loop import Loop

_SHORTEST_PAUSE = 0.01
_WARNING = (
    "warning: the ranks have loaded another MPI library, so each of them is alone in its MPI_COMM_WORLD; "
    "pass --mpi to run them as one MPI job"
)


def _folder_of(module: str) -> str:
    from importlib.util import find_spec

    spec = find_spec(module)
    return os.path.dirname(spec.origin) if spec and spec.origin else ""


def library() -> str:
    """The library's path. An editable install keeps it with the extension, away from the sources."""
    return os.path.join(_folder_of("collrt._native"), "lib", "libmpi.so.12")


def _check_mpi4py() -> None:
    """Only mpi4py's wheels choose their library at run time; any other build is linked to one."""
    folder = _folder_of("mpi4py")
    if folder and not any(name.startswith("MPI.mpich.") for name in os.listdir(folder)):
        raise LaunchError(
            f"--mpi cannot be used with the mpi4py in {folder}, which was built for one particular MPI "
            "library. Install a wheel: pip install --force-reinstall --only-binary mpi4py 'mpi4py>=4.1'"
        )


def with_library(variables: Mapping[str, str], runs_python: bool) -> dict[str, str]:
    """A copy of the ranks' variables, changed so that their MPI library is collrt's."""
    if not os.path.exists(path := library()):
        raise LaunchError(f"--mpi needs {path}, which is missing; reinstall collrt")
    changed = {**variables, "MPI4PY_LIBMPI": path}
    changed.pop("MPI4PY_MPIABI", None)  # with it, mpi4py would not load the named file

    def prepend(name: str, entry: str) -> None:
        changed[name] = f"{entry}:{changed[name]}" if changed.get(name) else entry

    prepend("LD_LIBRARY_PATH", os.path.dirname(path))
    if runs_python:
        _check_mpi4py()
    else:  # an executable's own RPATH comes before LD_LIBRARY_PATH; a space would split the entry
        prepend("LD_PRELOAD", os.path.basename(path) if " " in path else path)
    return changed


def _loaded_another_library(pid: int, runs_python: bool) -> bool:
    try:
        with open(f"/proc/{pid}/maps", "rb") as file:
            mapped = file.read()
    except OSError:
        return False
    # Python packages such as PyTorch may be linked to an MPI that they never start.
    uses_mpi = b"/mpi4py/MPI." in mapped or (not runs_python and b"/libmpi" in mapped)
    return uses_mpi and b"/collrt/lib/libmpi.so" not in mapped


def warn_of_separate_worlds(
    loop: Loop, live_pids: Callable[[], Sequence[int]], runs_python: bool, say: Callable[[str], None]
) -> None:
    """Say once that the ranks have loaded another MPI library. The pauses between looks grow with time."""
    start = time.monotonic()

    def look() -> None:
        pids = live_pids()
        if any(_loaded_another_library(pid, runs_python) for pid in {*pids[:1], *pids[-1:]}):
            say(_WARNING)
        else:
            loop.call_later(max(_SHORTEST_PAUSE, (time.monotonic() - start) / 20), look)

    loop.call_later(_SHORTEST_PAUSE, look)

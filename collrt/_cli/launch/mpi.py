"""Makes collrt's libmpi.so.12 the ranks' MPI library. In any other, each rank would be a world of one."""

import os
import time
from collections.abc import Callable, Sequence

from .errors import BAD_USAGE, LaunchError
from .loop import Loop
from .options import Options

# Programs read these to see whether mpiexec has started them.
RANK_VARIABLES = ("PMI_RANK", "MPI_LOCALRANKID", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK")
_SIZE_VARIABLES = ("PMI_SIZE", "MPI_LOCALNRANKS", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE")
_FILES = ("libmpi.so.12", "libmpifort.so.12")
_NO_DESCRIPTOR = str(2**31 - 1)  # placement.c knows it too
_SHORTEST_PAUSE = 0.01
ANOTHER_LIBRARY = "the ranks use another MPI library, in which each is alone; pass --mpi to use collrt's"


def _folder_of(module: str) -> str:
    from importlib.util import find_spec

    spec = find_spec(module)
    return os.path.dirname(spec.origin) if spec and spec.origin else ""


def library() -> str:
    """The library's path. An editable install keeps it with the extension, away from the sources."""
    return os.path.join(_folder_of("collrt._native"), "lib", _FILES[0])


def _check_mpi4py() -> None:
    """mpi4py's wheels choose their library at run time; any other build is linked to one."""
    folder = _folder_of("mpi4py")
    builds = [name for name in os.listdir(folder) if name.startswith("MPI.")] if folder else []
    for name in builds:
        with open(os.path.join(folder, name), "rb") as build:
            if name.startswith("MPI.mpich.") or b"libmpi.so.12" in build.read(1 << 18):
                return
    if builds:
        raise LaunchError(
            f"--mpi cannot be used with the mpi4py in {folder}, which was built for an MPI without MPICH's "
            "ABI. Install a wheel: pip install --force-reinstall --only-binary mpi4py 'mpi4py>=4.1'"
        )


def prefer_library(variables: dict[str, str]) -> None:
    """Add the library to those of the loader's variables that are there. Only LD_PRELOAD beats an RPATH."""
    folder = os.path.dirname(library())
    preloaded = [name if " " in folder else f"{folder}/{name}" for name in _FILES]  # a space splits an entry
    for name, before, after in ("LD_LIBRARY_PATH", [folder], []), ("LD_PRELOAD", [], preloaded):
        if name in variables:
            entries = [*before, *variables[name].split(":"), *after]
            variables[name] = ":".join(dict.fromkeys(filter(None, entries)))


def choose_library(variables: dict[str, str], options: Options) -> None:
    """Without `--mpi`, mpi4py's wheels still take the library, and MPICH and its kin fail to start."""
    if options.mpi or options.size > 1:
        variables |= {"MPI4PY_LIBMPI": library(), "PMI_FD": _NO_DESCRIPTOR}
        variables.pop("MPI4PY_MPIABI", None)  # with it, mpi4py would not load the named file
    if options.mpi:
        if not os.path.exists(library()):
            raise LaunchError(f"--mpi needs {library()}, which is missing; reinstall collrt")
        if not options.no_python:
            _check_mpi4py()
        variables |= dict.fromkeys(_SIZE_VARIABLES, str(options.size))
        variables |= {name: variables.get(name, "") for name in ("LD_LIBRARY_PATH", "LD_PRELOAD")}
        prefer_library(variables)


def _loaded_another_library(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/maps", "rb") as file:
            mapped = file.read()
    except OSError:
        return False
    # Python packages such as PyTorch may be linked to an MPI that they never start.
    uses_mpi = b"/mpi4py/MPI." in mapped or (b"/libmpi.so" in mapped and b"python" not in mapped)
    return uses_mpi and b"/collrt/lib/libmpi.so" not in mapped


def watch_libraries(loop: Loop, pids: Callable[[], Sequence[int]], stop: Callable[[int, str], None]) -> None:
    """The pauses between looks grow with time."""
    start = time.monotonic()

    def look() -> None:
        # Twice, since a list that is read as the rank loads a library, or exits, may lack some.
        suspects = filter(_loaded_another_library, {*pids()[:1], *pids()[-1:]})
        if any(map(_loaded_another_library, suspects)):
            stop(BAD_USAGE, ANOTHER_LIBRARY)
        else:
            loop.call_later(max(_SHORTEST_PAUSE, (time.monotonic() - start) / 20), look)

    loop.call_later(_SHORTEST_PAUSE, look)

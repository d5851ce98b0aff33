"""The environment variables of the ranks."""

import os

from ..._platform import cpus, rank_variables
from . import mpi
from .errors import BAD_USAGE, LaunchError
from .options import Options

# These would tie the ranks to a job that we are part of.
_OUTER_JOBS = ("TORCHELASTIC_", "PMI_", "PMIX_", "OMPI_COMM_WORLD_", "MPI_LOCAL", "COLLRT_PARENT")
_SKIP_BREAKPOINTS = f"{__package__}.breakpoints.skip"


def _inherited() -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if not name.startswith(_OUTER_JOBS)}
    for name in "RANK", "LOCAL_RANK", "COLLRT_APPNUM":
        variables.pop(name, None)
    if "COLLRT_JOB" in variables:
        variables.pop("COLLRT_TRACE", None)
    if variables.get("PYTHONBREAKPOINT") == _SKIP_BREAKPOINTS:
        del variables["PYTHONBREAKPOINT"]
    return variables


def _jax_variables(python_path: str) -> dict[str, str]:
    """With these, the ranks' JAX loads collrt's MPI library and collrt/jax/_runtime.py."""
    startup = os.path.normpath(os.path.join(__file__, "../../../jax/_startup"))
    coordinator = "{MASTER_ADDR}:{MASTER_PORT}".format(**rank_variables.for_torch())  # on a port of its own
    return {
        "MPITRAMPOLINE_LIB": os.path.join(os.path.dirname(mpi.library()), "libmpiwrapper.so"),
        "JAX_COORDINATOR_ADDRESS": coordinator,
        "PYTHONPATH": ":".join(dict.fromkeys(filter(None, [startup, *python_path.split(":")]))),
    }


class Environment:
    """The variables for one attempt at the job: those that all ranks have, and each rank's own."""

    def __init__(self, options: Options, restarts: int, board: str, trace_folder: str | None) -> None:
        self._options = options
        try:
            self._share = cpus.share(options.size)
        except ValueError as error:
            raise LaunchError(str(error), BAD_USAGE) from None
        inherited = _inherited()
        if (limit := inherited.pop("COLLRT_THREADS", None)) and options.spawned:  # they share their parent's
            self._share = max(1, int(limit) // options.size)
            for name in rank_variables.thread_counts({}, 0):
                if inherited.get(name) == limit:
                    del inherited[name]
        self.common = {
            "PYTHONUNBUFFERED": "1",  # a pipe would make Python hold output back
            **inherited,
            **options.variables,
            **rank_variables.for_torch(),
            "WORLD_SIZE": str(options.size),
            "LOCAL_WORLD_SIZE": str(options.size),
            "COLLRT_JOB": os.urandom(12).hex(),
            "COLLRT_BOARD": board,
            "COLLRT_RESTART_COUNT": str(restarts),
            "TORCHELASTIC_RESTART_COUNT": str(restarts),
        }
        if trace_folder:
            self.common["COLLRT_TRACE"] = trace_folder
        mpi.choose_library(self.common, options)
        if options.jax:
            self.common |= _jax_variables(self.common.get("PYTHONPATH", ""))
        if options.gloo:
            self.common["COLLRT_AS_GLOO"] = "1"

    def thread_counts(self, bound_to: set[int] | None) -> dict[str, str]:
        threads = min(self._share, len(bound_to)) if bound_to else self._share
        counts = rank_variables.thread_counts(self.common, threads)
        return counts and counts | {"COLLRT_THREADS": str(threads)}

    def of_rank(self, rank: int, bound_to: set[int] | None) -> dict[str, str]:
        program = self._options.programs[rank]
        variables = {} if program.variables.get("OMP_NUM_THREADS") else self.thread_counts(bound_to)
        names = ("RANK", "LOCAL_RANK", *(mpi.RANK_VARIABLES if self._options.mpi else ()))
        variables |= program.variables | dict.fromkeys(names, str(rank))
        if rank != self._options.stdin and "PYTHONBREAKPOINT" not in self.common:
            variables["PYTHONBREAKPOINT"] = _SKIP_BREAKPOINTS
        return variables

"""Which job this process belongs to, according to whoever started it."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import NamedTuple

_RANK_VARIABLES = ("RANK", "WORLD_SIZE", "PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_SIZE")
_SLURM_RESERVED_STEPS = 0xFFFFFFF0
_PARENT, _STARTED_AT = 1, 19  # in /proc/pid/stat, after the name


class Seat(NamedTuple):
    """A rank's place in a job of one host."""

    job: str
    rank: int
    size: int
    board: str | None = None  # the address of the launcher's board
    is_thread: bool = False  # its peers share this process, and the GIL

    def as_environment(self) -> dict[str, str]:
        rank, size = str(self.rank), str(self.size)
        return {
            "COLLRT_JOB": self.job,
            "COLLRT_BOARD": self.board or "",
            "RANK": rank,
            "WORLD_SIZE": size,
            "LOCAL_RANK": rank,
            "LOCAL_WORLD_SIZE": size,
        }


class Spread(NamedTuple):
    """A rank's place in a job that its launcher has put on several machines."""

    launcher: str
    rank: int
    size: int


def fresh_job_name() -> str:
    return os.urandom(16).hex()


def find_seat() -> Seat | Spread | None:
    """None under plain `python`. Launchers nest, so the one that is usually innermost comes first."""
    if os.environ.get("COLLRT_JOB"):
        rank, size = _place("collrt-launch", "COLLRT_JOB", "RANK", "WORLD_SIZE")
        return Seat(os.environ["COLLRT_JOB"], rank, size, os.environ.get("COLLRT_BOARD") or None)
    for launcher in _LAUNCHERS:
        if os.environ.get(launcher.mark) and not (launcher.name == "srun" and _is_slurm_shell()):
            rank, size = _place(launcher.name, launcher.mark, launcher.rank, launcher.size)
            if size > 1 and not launcher.on_one_host(size):
                return Spread(launcher.name, rank, size)
            return Seat(f"{launcher.name} {launcher.job()}", rank, size)
    if present := [variable for variable in _RANK_VARIABLES if os.environ.get(variable)]:
        missing = [variable for variable in ("COLLRT_JOB", "RANK", "WORLD_SIZE") if variable not in present]
        raise _half_set(present, missing, "collrt-launch, torchrun, mpiexec or srun")
    return None


def _half_set(present: list[str], missing: list[str], launcher: str) -> RuntimeError:
    return RuntimeError(
        f"the environment is half that of a launched rank: it has {', '.join(present)} but not "
        f"{', '.join(missing)}. Start the program with {launcher}, join with init(name=, rank=, "
        "world_size=), or unset those variables to run alone"
    )


def _place(launcher: str, mark: str, rank_variable: str, size_variable: str) -> tuple[int, int]:
    needed = dict.fromkeys((mark, rank_variable, size_variable))
    if missing := [variable for variable in needed if not os.environ.get(variable)]:
        raise _half_set([variable for variable in needed if variable not in missing], missing, launcher)
    rank, size = os.environ[rank_variable], os.environ[size_variable]
    if not (rank.isdecimal() and size.isdecimal() and int(rank) < int(size)):
        raise RuntimeError(f"{rank_variable}={rank} and {size_variable}={size} do not name a rank of a job")
    return int(rank), int(size)


def _values(*variables: str) -> str:
    return " ".join(os.environ.get(variable, "") for variable in variables)


def _is_slurm_shell() -> bool:
    """A batch script and the shell of salloc have step numbers of their own, and are no ranks."""
    step = os.environ["SLURM_STEP_ID"]
    return not step.isdecimal() or int(step) >= _SLURM_RESERVED_STEPS


def _torchrun_job() -> str:
    # Each attempt of each agent has its own temporary folder, with a folder in it for each rank.
    attempt = os.path.dirname(os.path.dirname(os.environ.get("TORCHELASTIC_ERROR_FILE", "")))
    run = _values("TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_ADDR", "MASTER_PORT")
    return f"{run} {attempt}"


def _open_mpi_job() -> str:
    """The namespace holds mpiexec's process id, and the server's address a port that was free."""
    return _values(
        "PMIX_NAMESPACE",
        "PMIX_SERVER_URI2",
        "OMPI_MCA_ess_base_jobid",
        "OMPI_MCA_orte_precondition_transports",
    )


def _hydra_job() -> str:
    """MPICH's variables name no job, so its proxy does: the nearest ancestor outside this rank."""
    own = {f"{name}={os.environ[name]}".encode() for name in ("PMI_RANK", "MPI_LOCALNRANKS")}
    pid = os.getppid()
    try:
        while True:
            with open(f"/proc/{pid}/stat", "rb") as file:
                fields = file.read().rpartition(b")")[2].split()
            if not own <= _environment_of(pid):
                return f"{os.stat('/proc/self/ns/pid').st_ino} {pid} {int(fields[_STARTED_AT])}"
            pid = int(fields[_PARENT])
    except OSError:
        raise RuntimeError(
            "this rank cannot see mpiexec's process in /proc, so nothing tells its job from others; join "
            "with init(name=, rank=, world_size=)"
        ) from None


def _environment_of(pid: int) -> set[bytes]:
    try:
        with open(f"/proc/{pid}/environ", "rb") as file:
            return set(file.read().split(b"\0"))
    except PermissionError:
        return set()


def _slurm_job() -> str:
    return _values("SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT")


def _all_ranks_in(variable: str) -> Callable[[int], bool]:
    return lambda size: os.environ.get(variable) == str(size)


class _Launcher(NamedTuple):
    name: str
    mark: str  # a variable that only this launcher sets
    rank: str
    size: str
    on_one_host: Callable[[int], bool]
    job: Callable[[], str]  # the same for all ranks on one host, and for no other job or attempt


_LAUNCHERS = (
    _Launcher(
        "torchrun",
        "TORCHELASTIC_RUN_ID",
        "RANK",
        "WORLD_SIZE",
        _all_ranks_in("LOCAL_WORLD_SIZE"),
        _torchrun_job,
    ),
    _Launcher(
        "mpiexec",
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_RANK",
        "OMPI_COMM_WORLD_SIZE",
        _all_ranks_in("OMPI_COMM_WORLD_LOCAL_SIZE"),
        _open_mpi_job,
    ),
    _Launcher(
        "mpiexec", "MPI_LOCALNRANKS", "PMI_RANK", "PMI_SIZE", _all_ranks_in("MPI_LOCALNRANKS"), _hydra_job
    ),
    _Launcher(
        "srun",
        "SLURM_STEP_ID",
        "SLURM_PROCID",
        "SLURM_STEP_NUM_TASKS",
        lambda _: os.environ.get("SLURM_STEP_NUM_NODES") == "1",
        _slurm_job,
    ),
)

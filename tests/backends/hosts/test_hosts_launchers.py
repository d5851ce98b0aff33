"""Telling the launchers apart by their variables, and jobs on one host under the real ones."""

import os
import subprocess
import sys

import pytest
from backends.hosts.testbed import Job, clean_environment, mpich_folder, open_mpi, torchrun

from collrt._platform.environment import HostsPlacement, Placement, find_placement

TORCHRUN = {"TORCHELASTIC_RUN_ID": "none", "RANK": "1", "WORLD_SIZE": "3", "LOCAL_WORLD_SIZE": "3"}
OPEN_MPI = {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "3", "OMPI_COMM_WORLD_LOCAL_SIZE": "3"}
MPICH = {"PMI_RANK": "1", "PMI_SIZE": "3", "MPI_LOCALNRANKS": "3"}
BATCH_SCRIPT = {"SLURM_JOB_ID": "77", "SLURM_PROCID": "0", "SLURM_NTASKS": "8"}
SRUN = {
    **BATCH_SCRIPT,
    "SLURM_STEP_ID": "0",
    "SLURM_PROCID": "1",
    "SLURM_STEP_NUM_TASKS": "3",
    "SLURM_STEP_NUM_NODES": "1",
}

ALONE = """
import os, sys, numpy as np, collrt
world = collrt.init(timeout=50)
total = np.array([int(sys.argv[1]) + world.rank])
collrt.all_reduce(total)
assert not {"mpi4py", "torch", "collrt._backends.hosts"} & set(sys.modules)
os.write(1, b"total %d of %d\\n" % (total[0], world.size))
"""


@pytest.fixture
def placement_under(monkeypatch):
    def find(variables):
        for name in list(os.environ):
            monkeypatch.delenv(name)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        try:
            return find_placement()
        finally:
            monkeypatch.undo()

    return find


@pytest.mark.parametrize(
    ("variables", "spread", "launcher"),
    [
        (TORCHRUN, {"LOCAL_WORLD_SIZE": "2"}, "torchrun"),
        (OPEN_MPI, {"OMPI_COMM_WORLD_LOCAL_SIZE": "2"}, "mpiexec"),
        (MPICH, {"MPI_LOCALNRANKS": "2"}, "mpiexec"),
        (SRUN, {"SLURM_STEP_NUM_NODES": "2"}, "srun"),
    ],
)
def test_each_launcher_gives_a_placement_on_one_host_and_none_on_several(
    placement_under, variables, spread, launcher
):
    placement = placement_under(variables)
    assert isinstance(placement, Placement) and (placement.rank, placement.size) == (1, 3)
    assert placement_under({**variables, **spread}) == HostsPlacement(launcher, 1, 3)


@pytest.mark.parametrize(
    ("variables", "name"),
    [
        (TORCHRUN, "TORCHELASTIC_RUN_ID"),
        (TORCHRUN, "TORCHELASTIC_RESTART_COUNT"),
        (TORCHRUN, "MASTER_PORT"),
        (OPEN_MPI, "PMIX_NAMESPACE"),
        (OPEN_MPI, "OMPI_MCA_orte_precondition_transports"),
        (SRUN, "SLURM_JOB_ID"),
        (SRUN, "SLURM_STEP_ID"),
        (SRUN, "SLURM_RESTART_COUNT"),
    ],
)
def test_another_job_or_attempt_has_another_name(placement_under, variables, name):
    assert placement_under(variables).job != placement_under({**variables, name: "5"}).job


def test_the_inner_launcher_counts(placement_under):
    outer = {**SRUN, "SLURM_PROCID": "0", "SLURM_STEP_NUM_NODES": "2"}
    for inner in (TORCHRUN, OPEN_MPI, MPICH, {"COLLRT_JOB": "j", "RANK": "1", "WORLD_SIZE": "3"}):
        assert placement_under({**outer, **inner}) == placement_under(inner)
    assert placement_under({**SRUN, "PMI_RANK": "1", "RANK": "1", "WORLD_SIZE": "3"}) == placement_under(SRUN)


def test_a_batch_script_and_an_interactive_shell_are_no_ranks(placement_under):
    assert placement_under(BATCH_SCRIPT) is None
    assert placement_under({**SRUN, "SLURM_STEP_ID": "4294967290"}) is None


@pytest.mark.parametrize(
    ("variables", "missing"),
    [(TORCHRUN, "RANK"), (OPEN_MPI, "OMPI_COMM_WORLD_SIZE"), (MPICH, "PMI_SIZE"), (SRUN, "SLURM_PROCID")],
)
def test_half_an_environment_is_an_error(placement_under, variables, missing):
    with pytest.raises(RuntimeError, match=f"but not {missing}"):
        placement_under({name: value for name, value in variables.items() if name != missing})


def test_an_unknown_mpi_launcher_is_never_a_world_of_one(placement_under):
    with pytest.raises(RuntimeError, match="it has PMIX_RANK"):
        placement_under({"PMIX_RANK": "1"})


def test_two_slurm_steps_on_one_host_never_meet():
    def start(step, rank):
        place = {"SLURM_JOB_ID": str(os.getpid()), "SLURM_STEP_ID": str(step), "SLURM_PROCID": str(rank)}
        variables = {**clean_environment(), **SRUN, **place, "SLURM_STEP_NUM_TASKS": "2"}
        return Job([[sys.executable, "-c", ALONE, 10 * step]], variables)

    jobs = [start(step, rank) for rank in range(2) for step in range(2)]
    assert [job.finish(50).output for job in jobs] == ["total 1 of 2\n", "total 21 of 2\n"] * 2


@pytest.mark.parametrize(
    ("variables", "module", "extra"),
    [
        ({**SRUN, "SLURM_STEP_NUM_NODES": "2"}, "mpi4py", "mpi"),
        ({**TORCHRUN, "LOCAL_WORLD_SIZE": "1"}, "torch", "torch"),
    ],
)
def test_several_hosts_without_the_engine_name_what_to_install(variables, module, extra):
    program = f"import sys, collrt; sys.modules[{module!r}] = None; collrt.init()"
    (code,), output = Job([[sys.executable, "-c", program]], {**clean_environment(), **variables}).finish(50)
    assert code == 1 and f"pip install 'collrt[{extra}]'" in output


@pytest.mark.slow
def test_an_mpi_that_does_not_know_the_launcher_is_not_taken_for_a_world_of_one():
    variables = {**clean_environment(), **SRUN, "SLURM_STEP_NUM_NODES": "2"}
    # MPI starts before it can see Slurm's variables, as one built without support for Slurm would.
    program = f"from mpi4py import MPI; import os, collrt; os.environ.update({variables}); collrt.init()"
    result = subprocess.run([sys.executable, "-c", program], env=clean_environment(), capture_output=True)
    assert b"started rank 1 of 3, but MPI says rank 0 of 1" in result.stderr


def _launcher(name):
    if name == "torchrun":
        return torchrun("--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=3", "--no-python")
    return open_mpi("-n", 3) if name == "openmpi" else [mpich_folder() / "bin/mpiexec.hydra", "-n", 3]


@pytest.mark.slow
@pytest.mark.timeout(180)
@pytest.mark.parametrize("name", ["openmpi", "mpich", "torchrun"])
def test_two_jobs_on_one_host_use_shared_memory_alone_and_never_meet(name):
    # The shell stays between the launcher and each rank, and makes the jobs' starts overlap.
    wrapper = [
        "sh",
        "-c",
        'sleep 0.$(shuf -i 0-8 -n 1); "$@"; exit $?',
        "wrapper",
        sys.executable,
        "-c",
        ALONE,
    ]
    jobs = {base: Job([[*_launcher(name), *wrapper, base]], clean_environment()) for base in (0, 100)}
    for base, job in jobs.items():
        codes, output = job.finish()
        assert codes == [0] and output.count(f"total {3 * base + 3} of 3\n") == 3, output


@pytest.mark.slow
@pytest.mark.timeout(180)
def test_a_job_that_torchrun_restarts_starts_afresh():
    crash = "import os\nif os.environ['TORCHELASTIC_RESTART_COUNT'] + os.environ['RANK'] == '01': os._exit(3)"
    command = [*_launcher("torchrun"), "--max-restarts=1", sys.executable, "-c", crash + ALONE, 0]
    codes, output = Job([command], clean_environment()).finish()
    assert codes == [0] and output.count("total 3 of 3\n") == 3, output

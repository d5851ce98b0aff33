"""Finding the job under nested launchers and Slurm, and the rendezvous at its edges."""

import os
import pty
import signal
import subprocess
import sys

import pytest
from faults.forked_job import ForkedJob

import collrt

WHERE = "from collrt import _system; print((found := _system.find_placement()) and found[4])"
OURS = {"COLLRT_JOB": "outer", "RANK": "0", "WORLD_SIZE": "1"}
TORCHRUN = {"TORCHELASTIC_RUN_ID": "none", "RANK": "1", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
OPEN_MPI = {"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_LOCAL_SIZE": "2"}
STEP = {"SLURM_STEP_ID": "0", "SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "1"}
LAUNCHERS = {"collrt-launch": OURS, "torchrun": TORCHRUN, "mpiexec": OPEN_MPI, "srun": STEP}


def with_variables(variables, *command):
    return ["env", *(f"{name}={value}" for name, value in variables.items()), *command]


def in_a_child(*command):
    return ["sh", "-c", '"$@"; exit $?', "sh", *command]


@pytest.mark.parametrize(
    ("outer", "inner"),
    [("collrt-launch", other) for other in ("torchrun", "mpiexec", "srun")]
    + [("mpiexec", "collrt-launch"), ("torchrun", "mpiexec"), ("srun", "torchrun")],
)
def test_the_launcher_that_is_nearer_counts(outer, inner):
    rank = with_variables(LAUNCHERS[inner], *in_a_child(sys.executable, "-c", WHERE))
    command = with_variables(LAUNCHERS[outer], *in_a_child(*rank))
    assert subprocess.check_output(command, text=True).strip() == inner


@pytest.mark.parametrize(
    "variables",
    [{"SLURM_PROCID": "1", "SLURM_NTASKS": "2"}, {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2"}],
)
def test_a_slurm_task_without_its_step_is_no_world_of_one(variables, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(RuntimeError, match="but not SLURM_STEP_ID"):
        collrt.init()


@pytest.mark.parametrize(("shell", "answer"), [("-ic", "None"), ("-c", "task 0 of `srun --pty`")])
def test_a_slurm_terminal_runs_a_typed_command_alone_and_refuses_a_script(shell, answer):
    reader, terminal = pty.openpty()
    command = [
        "setsid",
        "--ctty",
        "--wait",
        "bash",
        "--norc",
        shell,
        '"$@"; exit',
        "bash",
        sys.executable,
        "-c",
        WHERE,
    ]
    try:
        command = with_variables({**STEP, "SLURM_PTY_PORT": "40000"}, *command)
        done = subprocess.run(command, stdin=terminal, capture_output=True, text=True)
    finally:
        os.close(reader)
        os.close(terminal)
    assert answer in done.stdout + done.stderr


@pytest.mark.slow
def test_a_child_of_another_launchers_rank_is_refused_and_waits_for_nobody():
    program = f"""
import collrt, subprocess, sys
collrt.init()
print(subprocess.run([sys.executable, "-c", {WHERE!r}], capture_output=True, text=True).stderr)
"""
    job = {**TORCHRUN, "TORCHELASTIC_RUN_ID": os.urandom(8).hex()}
    commands = [with_variables({**job, "RANK": rank}, sys.executable, "-c", program) for rank in range(2)]
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    for number, rank in enumerate(ranks):
        assert f"another process is rank {number} of this job" in rank.communicate()[0]


def test_ranks_can_join_again_after_a_failed_attempt():
    def program(job):
        if job.rank < 2:
            with pytest.raises(collrt.CollectiveTimeoutError):
                collrt.init(timeout=0.05)
            job.mark()
        job.await_marks([0, 1])
        collrt.init()
        return collrt.all_gather_object(job.rank)

    with ForkedJob(program, 3, join=False) as job:
        assert job.values() == [[0, 1, 2]] * 3


def test_an_interrupt_in_init_reaches_the_caller_and_its_peers():
    with ForkedJob(None, 3, ranks=[0, 1]) as job:
        job.await_joined(0)
        job.await_joined(1)
        job.signal(0, signal.SIGINT)
        job.error(0, KeyboardInterrupt)
        assert job.error(1, collrt.PeerLostError) == "init needs rank 0, which died or gave up"


def test_a_stopped_rank_that_has_arrived_holds_nobody_up():
    with ForkedJob(lambda job: job.rank, 3, ranks=[0]) as job:
        job.await_joined(0)
        job.stop(0)
        job.start(1)
        job.start(2)
        assert [job.value(1), job.value(2)] == [1, 2]


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize("size", [64, 512])
def test_joining_takes_each_rank_the_same_few_system_calls_at_any_size(size):
    """Reads and writes are what the kernel counts for each process."""

    def calls():
        with open("/proc/thread-self/io") as file:
            return sum(int(line.split()[1]) for line in file if line.startswith("sysc"))

    def program(job):
        before = calls()
        collrt.init(timeout=250)
        spent = calls() - before
        collrt.barrier()
        return spent

    with ForkedJob(program, size, join=False) as job:
        assert sorted(job.outcome(rank, 250).value for rank in range(size))[size // 2] < 60

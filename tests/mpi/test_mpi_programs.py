"""mpi4py programs on collrt's MPI library: results, and errors where another MPI hangs."""

import json
import os
import re
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("programs.py")
CASES = re.findall(r"(?m)^def (case_\w+)", PROGRAMS.read_text())


@pytest.mark.parametrize(
    ("ranks", "variables"),
    [
        (3, {}),
        pytest.param(1, {}, marks=pytest.mark.slow),
        pytest.param(2, {}, marks=pytest.mark.slow),
        pytest.param(5, {"COLLRT_RING_BYTES": "4096"}, marks=pytest.mark.slow),
    ],
)
def test_the_programs_pass(launch, ranks, variables):
    done = launch(ranks, PROGRAMS, env=os.environ | variables)
    assert done.returncode == 0, done.stderr
    assert sorted(done.stdout.split()) == sorted(CASES * ranks)


def test_an_uncaught_exception_ends_the_job_and_is_named(run_code):
    code = """
        import signal
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # so that a slow rank still gets to report
        comm.Barrier()
        1 / (rank - 1)
        comm.recv(source=1) if rank else comm.Barrier()
    """
    done = run_code(3, code, flags=("--mpi", "--grace-period", "40"))
    assert done.returncode == 1
    assert "ZeroDivisionError" in done.stderr
    assert re.search(r"MPI_Barrier: .*rank 1", done.stderr)


def test_a_killed_peer_is_an_error_in_every_kind_of_wait(run_code):
    code = """
        window = MPI.Win.Allocate_shared(8, comm=comm)
        comms = [comm.Dup() for _ in range(4)]
        if rank:
            window.Lock(0)
            comm.send(None, 0)
            comm.recv(source=0)
            os._exit(0)
        comm.recv(source=1)
        request = comms[0].irecv(source=1)
        comm.send(None, 1)
        def poll():
            while not request.Test():
                pass
        for wait in (lambda: window.Lock(0), poll, comms[1].Barrier, comms[2].Probe,
                     lambda: MPI.Request.Waitany([comms[3].Ibarrier()])):
            try:
                wait()
            except MPI.Exception as error:
                print(error.error_class == MPI.ERR_PROC_ABORTED, error)
    """
    lines = [line for line in run_code(2, code).stdout.splitlines() if line.startswith(("True", "False"))]
    names = ["MPI_Win_lock", "MPI_Irecv", "MPI_Barrier", "MPI_Probe", "MPI_Ibarrier"]
    assert [line.split(":")[0] for line in lines] == [f"True {name}" for name in names]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "call"),
    [
        ("comm.Send(bytes(1 << 25), 1 - rank)", "MPI_Send"),
        ("MPI.Request.Waitany([comm.irecv(source=0)]) if rank else comm.Barrier()", "MPI_Barrier"),
    ],
)
def test_a_deadlock_is_an_error(run_code, code, call):
    done = run_code(2, code)
    assert done.returncode == 1
    assert "deadlock" in done.stderr and f"rank 0 waits for rank 1 in {call}" in done.stderr


def test_abort_sets_the_status_of_the_job(run_code):
    done = run_code(3, "import signal; comm.Abort(42) if rank == 2 else signal.pause()")
    assert done.returncode == 42
    assert "rank 2 called MPI_Abort" in done.stderr


@pytest.mark.slow
def test_the_default_error_handler_ends_the_job(run_code):
    done = run_code(2, "comm.Set_errhandler(MPI.ERRORS_ARE_FATAL); comm.Send(b'', 9); print('survived')")
    assert done.returncode == 1 and not done.stdout
    assert "MPI_Send: there is no rank 9 in a communicator of 2" in done.stderr


def test_finalize_delivers_the_sends_that_nobody_waited_for(run_code):
    code = """
        data = bytearray(b"x" * 5_000_000)
        if rank:
            comm.Isend(data, 0).Free()
            MPI.Finalize()
        else:
            data = bytearray(len(data))
            comm.Recv(data, 1)
            print(data.count(b"x"))
    """
    assert run_code(2, code).stdout == "5000000\n"


def test_finalize_reports_sends_that_nobody_receives(run_code):
    code = """
        request = comm.Issend(b"x", 1 - rank, tag=5)
        comm.Barrier()
        try:
            MPI.Finalize()
        except MPI.Exception as error:
            print(MPI.Get_error_string(error.error_code))
    """
    lines = run_code(2, code).stdout.splitlines()
    assert len(lines) == 2 and any(
        "finalized without receiving the message with tag 5" in line for line in lines
    )


@pytest.mark.slow
def test_traces_and_the_status_show_mpi_calls(run_code, tmp_path):
    code = """
        import subprocess
        comm.Bcast(bytearray(3))
        command = [sys.executable, "-c", "from collrt._cli.status import main; main()"]
        while rank and "MPI_Recv bytes (77,)" not in subprocess.check_output(command, text=True):
            pass
        comm.Send(bytes(77), 0) if rank else comm.Recv(bytearray(77), 1)
    """
    done = run_code(2, code, flags=["--mpi", "--trace", tmp_path / "trace.json"])
    assert done.returncode == 0, done.stderr
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {"MPI_Bcast", "MPI_Send", "MPI_Recv"} <= {event["name"].split()[0] for event in events}


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_counts_past_two_to_the_31(run_code):
    code = """
        import numpy as np
        x, status = np.zeros(2**31 + 5, "u1"), MPI.Status()
        x[-1] = rank + 1
        comm.Bcast(x, root=1)
        x[-2] = rank
        comm.Send(x, 0) if rank else comm.Recv(x, 1, status=status)
        assert x[-3:].tolist() == [0, 1, 2] and (rank or status.Get_count() == len(x))
    """
    done = run_code(2, code, timeout=280)
    assert done.returncode == 0, done.stderr

"""One-sided calls and partitioned messages: results, and errors where another MPI hangs."""

import os
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("window_programs.py")


@pytest.mark.parametrize(
    ("ranks", "variables"),
    [
        (3, {}),
        pytest.param(1, {}, marks=pytest.mark.slow),
        pytest.param(2, {"COLLRT_SINGLE_COPY": "0"}, marks=pytest.mark.slow),
        pytest.param(5, {"COLLRT_RING_BYTES": "4096"}, marks=pytest.mark.slow),
    ],
)
def test_the_programs_pass(launch, ranks, variables):
    done = launch(ranks, PROGRAMS, env=os.environ | variables)
    assert done.returncode == 0, done.stderr
    assert len(done.stdout.split()) == ranks * PROGRAMS.read_text().count("\ndef case_")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "call"),
    [
        ("window.Lock(rank); comm.Barrier(); window.Lock(1 - rank)", "MPI_Win_lock"),
        (
            "rank or window.Lock_all(); comm.Barrier(); rank and window.Lock(0); comm.Barrier()",
            "MPI_Win_lock",
        ),
        ("window.Start(comm.group.Incl([1 - rank]))", "MPI_Win_start"),
        (
            "send = comm.Psend_init(b'ab', 2, 1 - rank); send.Start(); send.Pready(0); send.Wait()",
            "MPI_Psend_init",
        ),
    ],
)
def test_a_cycle_is_a_named_deadlock(run_code, code, call):
    done = run_code(2, "window = MPI.Win.Create(bytearray(8), comm=comm)\n" + code)
    assert done.returncode == 1
    assert "deadlock" in done.stderr and call in done.stderr, done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("single_copy", ["0", "1"])
def test_a_dead_target_or_holder_is_an_error(run_code, single_copy):
    code = """
        window = MPI.Win.Create(bytearray(8), comm=comm)
        window.Lock(1 - rank, MPI.LOCK_SHARED)
        comm.Barrier()
        if rank:
            os._exit(0)
        def put_forever():
            while True:
                window.Put(b"x", 1)
        for call in (put_forever, lambda: window.Lock(0)):
            try:
                call()
            except MPI.Exception as error:
                print(error.error_class == MPI.ERR_PROC_ABORTED and "rank 1" in str(error))
    """
    done = run_code(2, code, env=os.environ | {"COLLRT_SINGLE_COPY": single_copy})
    assert done.stdout.split() == ["True", "True"], done.stderr

"""MPI's file I/O."""

import os
import re
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("file_programs.py")


@pytest.mark.parametrize(
    ("ranks", "variables"),
    [
        (3, {}),
        pytest.param(1, {}, marks=pytest.mark.slow),
        pytest.param(2, {}, marks=pytest.mark.slow),
        pytest.param(7, {"COLLRT_RING_BYTES": "4096"}, marks=pytest.mark.slow),
    ],
)
def test_the_file_programs_pass(launch, tmp_path, ranks, variables):
    done = launch(ranks, PROGRAMS, "case_", cwd=tmp_path, env=os.environ | variables)
    assert done.returncode == 0, done.stderr
    cases = re.findall(r"(?m)^def (case_\w+)", PROGRAMS.read_text())
    assert sorted(done.stdout.split()) == sorted(cases * ranks)


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="the kernel does not count system calls")
def test_a_column_of_doubles_takes_few_system_calls(launch, tmp_path):
    done = launch(3, PROGRAMS, "count_system_calls", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    counts = [int(word) for word in done.stdout.split() if word.isdigit()]
    assert len(counts) == 4 * 3
    assert max(counts) < 100


def test_a_peer_that_is_gone_is_an_error(run_code, tmp_path):
    code = """
        file = MPI.File.Open(comm, "data", MPI.MODE_CREATE | MPI.MODE_WRONLY)
        if rank == 0:
            comm.recv()
            os._exit(0)
        comm.send(None, 0)
        try:
            file.Write_all(b"lost")
        except MPI.Exception as error:
            print(error.error_class == MPI.ERR_PROC_ABORTED, error, flush=True)
        file.Write_shared(b"kept")
        os._exit(0)
    """
    done = run_code(2, code, cwd=tmp_path)
    assert re.match(r"True MPI_File_write_all: .*rank 0", done.stdout), done.stderr
    assert (tmp_path / "data").read_bytes() == b"kept"

"""What `collrt-launch` does about mpi4py's builds, and about MPI programs without `--mpi`."""

import io
import os
import shutil

from collrt._cli.launch import mpi
from collrt._cli.launch.loop import Loop


def test_an_mpi4py_that_is_linked_to_its_library_is_refused(launch, tmp_path):
    (tmp_path / "mpi4py").mkdir()
    for name in "__init__.py", "MPI.cpython-311-x86_64-linux-gnu.so":
        (tmp_path / "mpi4py" / name).touch()
    done = launch(2, "-c", "print('started')", env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert done.returncode and not done.stdout
    assert f"--mpi cannot be used with the mpi4py in {tmp_path}" in done.stderr


def test_the_flag_overrides_the_users_choice_of_library(run_code):
    chosen = {"MPI4PY_MPIABI": "openmpi", "MPI4PY_LIBMPI": "/no/such/libmpi.so"}
    done = run_code(2, "print(comm.size, MPI.Get_library_version()[:6])", env=os.environ | chosen)
    assert (done.stdout, done.stderr) == ("2 collrt\n" * 2, "")


def test_mpi4py_forms_one_world_without_the_flag(run_code):
    done = run_code(2, "print(comm.allreduce(rank + 1))", flags=[])
    assert (done.stdout, done.stderr) == ("3\n" * 2, "")


def test_a_list_of_mappings_that_an_exit_cut_short_accuses_no_rank(monkeypatch):
    lists, stops, loop = [b"r-xp /site/mpi4py/MPI.mpich.so\n", b""], [], Loop()
    monkeypatch.setattr(mpi, "open", lambda *_: io.BytesIO(lists.pop(0)), raising=False)
    mpi.watch_libraries(loop, lambda: [1] if lists else [], lambda *why: stops.append(why))
    assert loop.wait(lambda: stops or not lists, 30) and not stops


def test_ranks_that_load_another_library_end_the_job(launch, tmp_path):
    """A copy of the library under another name, which cannot see the job, stands for another MPI."""
    shutil.copy(mpi.library(), other := tmp_path / "libmpi.so.12")
    code = f"""if True:
        import os, signal
        os.environ.clear()
        os.environ["MPI4PY_LIBMPI"] = {str(other)!r}
        from mpi4py import MPI
        signal.pause()
    """
    done = launch(2, "-c", code, flags=[])
    assert done.returncode == 2 and done.stderr.count("pass --mpi") == 1

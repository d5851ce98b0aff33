"""The library against MPICH's header, and under programs that were built with it."""

import ctypes
import re
import subprocess
from pathlib import Path

import pytest
from backends.hosts.testbed import mpich_folder

from collrt._cli.launch import mpi

ROOT = Path(__file__).parents[2]
NATIVE = ROOT / "native"

pytestmark = pytest.mark.timeout(300)  # the first slow test installs MPICH


def compile_c(*words, source=None):
    command = ["cc", "-std=c11", "-D_GNU_SOURCE", "-I", NATIVE, "-I", mpich_folder() / "include", *words]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def exported():
    lines = subprocess.check_output(["nm", "-D", "--defined-only", mpi.library()], text=True).splitlines()
    return {line.split()[-1] for line in lines}


def test_it_exports_only_mpi_and_needs_no_python():
    names = {name for name in exported() if not name.startswith("_")}
    assert {name for name in names if not name.startswith("MPI_")} == {"MPIR_Dup_fn"}
    assert "Py" not in subprocess.check_output(["nm", "-D", "-u", mpi.library()], text=True)


def test_the_manual_lists_every_function_that_refuses():
    source, page = (NATIVE / "mpi/environment/unsupported.c").read_text(), (ROOT / "docs/mpi.md").read_text()
    names = re.findall(r"\b(?:ONE_SIDED|DYNAMIC|IO)\(([A-Z]\w+)[,)]", source)
    assert len(names) > 20 and all(hasattr(ctypes.CDLL(mpi.library()), f"MPI_{name}") for name in names)
    assert [name for name in names if f"`MPI_{name}`" not in page] == []


@pytest.mark.slow
def test_the_constants_are_mpichs():
    constants = re.findall(r"(?m)^#define (MPIX?_\w+) (.*)$", (NATIVE / "mpi/base/constants.h").read_text())
    assert len(constants) > 200
    checks = [f'_Static_assert({name} == {value}, "{name}");' for name, value in constants]
    compile_c("-fsyntax-only", "-include", "mpi.h", "-xc", "-", source="\n".join(checks))


@pytest.mark.slow
def test_the_signatures_are_mpichs():
    """With MPICH's header in the place of abi.h, a definition that differs is a compile error."""
    sources = sorted(set(NATIVE.glob("mpi/**/*.c")) - {NATIVE / "mpi/environment/unsupported.c"})
    compile_c("-fsyntax-only", "-include", "mpi.h", "-DCOLLRT_MPI_ABI_H", *sources)


@pytest.mark.slow
@pytest.mark.parametrize("tags", ["--enable-new-dtags", "--disable-new-dtags"], ids=["runpath", "rpath"])
def test_a_program_that_was_linked_to_mpich_runs(launch, tags, tmp_path):
    folder, program = mpich_folder() / "lib", tmp_path / "program"
    linking = [folder / "libmpi.so.12", f"-Wl,{tags},-rpath,{folder}", "-pthread"]
    compile_c("-DWITH_MPI_HEADER", NATIVE / "tests/test_mpi.c", "-o", program, *linking)
    done = launch(3, "--no-python", program)
    assert sorted(done.stdout.splitlines()) == [f"rank {rank} passed" for rank in range(3)], done.stderr

"""The library against MPICH's headers, under programs built for MPICH, and with its own compilers."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from collrt._cli.launch import mpi

HERE = Path(__file__).parent
NATIVE = HERE.parents[1] / "native"
TOOLS, LIBRARIES = Path(sys.executable).parent, Path(mpi.library()).parent
FORTRAN = HERE / "fortran_program.F90", "-ffree-line-length-none", "-w"
PASSED = [f"rank {rank} passed" for rank in range(3)]

# It counts calls as a profiler does, and tries what has no binding in mpi4py.
PROGRAM = r"""
#include <assert.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>

static int barriers;

int MPI_Barrier(MPI_Comm comm) {
    barriers++;
    return PMPI_Barrier(comm);
}

int main(void) {
    int rank, number;
    char text[MPI_MAX_ERROR_STRING];
    MPI_Aint extent;
    MPI_Datatype type;
    assert(MPI_T_cvar_get_num(&number) == MPI_T_ERR_NOT_INITIALIZED);
    assert(!MPI_T_init_thread(MPI_THREAD_SINGLE, &number) && !MPI_T_cvar_get_num(&number) && number == 0);
    assert(MPI_T_cvar_get_index("any", &number) == MPI_T_ERR_INVALID_NAME && !MPI_T_finalize());
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    assert(!MPI_Barrier(MPI_COMM_WORLD) && barriers == 1);
    assert(!MPI_Type_hvector(2, 1, 24, MPI_INT, &type) && !MPI_Type_ub(type, &extent) && extent == 28);
    MPI_Errhandler_set(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    int code = MPIX_Send_enqueue(&rank, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
    assert(!MPI_Error_class(code, &number) && number == MPI_ERR_UNSUPPORTED_OPERATION);
    assert(!MPI_Error_string(code, text, &number) && strstr(text, "MPIX_Send_enqueue"));
    printf("rank %d passed\n", rank);
    return MPI_Finalize();
}
"""

pytestmark = pytest.mark.timeout(600)  # the first slow test installs MPICH


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def mpich():
    """conda-forge's build, since the wheel has no Fortran or C++, and the gfortran that reads its modules."""
    folder = HERE.parents[1] / "build/mpich-with-fortran"
    if not (folder / "bin/mpifort").exists():
        run("micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", "mpich=5", "gfortran")
    return folder


@pytest.fixture
def check_program(launch, tmp_path):
    def build_and_run(*command, **options):
        run(*command, "-o", "program", cwd=tmp_path, **options)
        done = launch(3, "--no-python", tmp_path / "program", cwd=tmp_path, timeout=200)
        assert (sorted(done.stdout.splitlines()), done.returncode) == (PASSED, 0), done.stderr

    return build_and_run


def exported(library):
    """The address and kind of each name."""
    rows = map(str.split, run("nm", "-D", "--defined-only", library).splitlines())
    return {name: (address, kind) for address, kind, name in rows if not name.startswith("_")}


def test_it_exports_only_mpi_and_needs_no_python():
    assert [name for name in exported(mpi.library()) if not re.match("P?MPI[RXI]?_", name)] == []
    assert " U Py" not in run("nm", "-D", "-u", mpi.library())


def test_every_function_of_the_standard_is_defined_and_has_a_profiling_name():
    names = exported(mpi.library())
    functions = [name for name, (_, kind) in names.items() if kind in "TW" and name.startswith("MPI_")]
    assert len(functions) > 650
    assert [name for name in functions if names[f"P{name}"][0] != names[name][0]] == []
    assert [name for name in functions if names[name][1] == "W" and not name.startswith("MPI_T_")] == []


def test_a_c_program_builds_with_our_compiler_command(check_program):
    check_program(
        TOOLS / "collrt-mpicc", "-std=c99", "-pedantic", "-Wall", "-Werror", "-xc", "-", input=PROGRAM
    )


def test_the_compiler_command_answers_and_explains():
    compiling = run(TOOLS / "collrt-mpicc", "-show", "-c", "a $b.c", env=os.environ | {"COLLRT_CC": "my cc"})
    assert compiling.startswith("my cc -I") and compiling.endswith(' -c "a \\$b.c"\n')
    assert run(TOOLS / "collrt-mpifort", "--showme:link").split()[-2:] == ["-lmpifort", "-lmpi"]
    with pytest.raises(AssertionError, match=r"cannot run absent.*COLLRT_CXX"):
        run(TOOLS / "collrt-mpicxx", "a.cpp", env=os.environ | {"COLLRT_CXX": "absent"})


@pytest.mark.slow
def test_cmake_finds_the_library(tmp_path):
    (tmp_path / "program.c").write_text(PROGRAM)
    (tmp_path / "CMakeLists.txt").write_text("""
        cmake_minimum_required(VERSION 3.18)
        project(program C CXX Fortran)
        find_package(MPI 4.1 REQUIRED)
        add_executable(program program.c)
        target_link_libraries(program MPI::MPI_C)
        enable_testing()
        add_test(NAME program COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 3 $<TARGET_FILE:program>)
    """)
    names = {"C": "mpicc", "CXX": "mpicxx", "Fortran": "mpifort"}
    flags = [f"-DMPI_{language}_COMPILER={TOOLS}/collrt-{name}" for language, name in names.items()]
    run("cmake", "-B", "build", *flags, f"-DMPIEXEC_EXECUTABLE={TOOLS}/collrt-mpiexec", cwd=tmp_path)
    run("cmake", "--build", "build", cwd=tmp_path)
    assert "rank 2 passed" in run("ctest", "-V", cwd=tmp_path / "build")


@pytest.mark.slow
def test_the_constants_and_signatures_are_mpichs(mpich):
    """After MPICH's header, a declaration that differs is a compile error."""
    ours = (LIBRARIES / "include/mpi.h").read_text()
    constants = re.findall(r"(?m)^#define (MPIX?_(?!VERSION|SUBV|\w*DUP_FN)\w+) (.+)$", ours)
    tools = re.findall(r"MPI_T_[A-Z_]+(?=[,\n]| =)", ours)
    prototypes = re.findall(r"(?m)^\w+ MPIX?_(?!\w+(?:c2f|f2c)\()\w+\(.*;$", ours)
    assert len(constants) > 280 and len(tools) > 50 and len(prototypes) > 650
    checks = [f'_Static_assert((long)({name}) == (long){value}, "{name}");' for name, value in constants]
    enumerations = re.sub(r"\bMPI_T_", "OUR_", "".join(re.findall(r"(?ms)^enum \{.*?\};", ours)))
    checks += [
        f'_Static_assert((int){name} == OUR_{name[6:]}, "");'
        for name in tools
        if f"OUR_{name[6:]}" in enumerations
    ]
    source = "\n".join(["#include <mpi.h>", "#include <stddef.h>", enumerations, *checks, *prototypes])
    run("cc", "-I", mpich / "include", "-fsyntax-only", "-xc", "-", input=source)


@pytest.mark.slow
@pytest.mark.parametrize("tags", ["--enable-new-dtags", "--disable-new-dtags"], ids=["runpath", "rpath"])
def test_a_c_program_that_was_linked_to_mpich_runs(check_program, mpich, tags):
    linking = [mpich / "lib/libmpi.so.12", f"-Wl,{tags},-rpath,{mpich}/lib", "-pthread"]
    check_program("cc", "-DAS_ONE_RANK", "-I", mpich / "include", NATIVE / "tests/test_mpi.c", *linking)


@pytest.mark.slow
def test_a_program_with_mpichs_cxx_binding_runs(check_program, mpich):
    check_program(mpich / "bin/mpicxx", "-cxx=c++", HERE / "cxx_program.cpp", f"-Wl,-rpath,{mpich}/lib")


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["-DUSE_MODULE", "-fallow-argument-mismatch"], ids=["use mpi", "mpif.h"])
def test_a_fortran_program_that_was_built_with_mpich_runs(check_program, mpich, flag):
    check_program(mpich / "bin/mpifort", f"-fc={mpich}/bin/gfortran", flag, *FORTRAN)


@pytest.mark.slow
@pytest.mark.parametrize("spelling", ["-funderscoring", "-fno-underscoring", "-fsecond-underscore"])
def test_a_fortran_program_builds_with_our_compiler_command(check_program, spelling):
    check_program(TOOLS / "collrt-mpifort", spelling, *FORTRAN)

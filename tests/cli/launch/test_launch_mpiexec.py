"""The command line of collrt-mpiexec, and the variables by which programs recognise mpiexec."""

import ast
import os
import sys

import pytest

from collrt._cli.launch import mpi, mpiexec
from collrt._cli.launch.environment import Environment
from collrt._cli.launch.errors import LaunchError

COMMAND = (sys.executable, "-c", "import sys; from collrt._cli.launch.mpiexec import main; sys.exit(main())")


def variables_of(line, rank=0):
    environment = Environment(mpiexec.parse(line.split()), 0, "", None)
    return environment.common | environment.of_rank(rank, None)


def test_several_programs_make_one_job(launcher):
    (launcher.folder / "sub").mkdir()
    (tool := launcher.folder / "sub" / "tool").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"\n')
    tool.chmod(0o755)
    script = launcher.script("""
        from collrt import _system
        assert _system.find_placement()[1:3] + _system.find_placement()[4:5] == (rank, 3, "collrt-launch")
        names = "PMI_RANK OMPI_COMM_WORLD_SIZE COLLRT_APPNUM ONE ALL TOO".split()
        print([*map(os.environ.get, names), os.getcwd().endswith("sub"), sys.argv[1:]])
    """)
    launcher.command = COMMAND
    first = f"--oversubscribe -host localhost:4 -env ONE 1 -genv ALL 2 -x HOME {sys.executable} {script} -n 7"
    result = launcher.run(f"{first} : -np 2 -x TOO=a=b -wdir sub tool {script}")
    assert (result.returncode, result.stderr) == (0, b"")
    assert sorted(map(ast.literal_eval, result.lines)) == [
        ["0", "3", "0", "1", "2", "a=b", False, ["-n", "7"]],
        ["1", "3", "1", None, "2", "a=b", True, []],
        ["2", "3", "1", None, "2", "a=b", True, []],
    ]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("--mca btl self true", 2, "the option --mca is not supported"),
        ("-hostfile hosts true", 2, "-hostfile"),
        ("-host localhost,elsewhere true", 2, "cannot run on 'elsewhere'"),
        ("-np zero true", 2, "-np needs a number"),
        ("-genv A", 2, "-genv needs a value"),
        ("-n 2", 2, "nothing to run"),
        ("true :", 2, "nothing to run"),
        ("-n 4096 true : true", 2, "at most 4096"),
        ("-wdir /no/such/folder true", 2, "no folder"),
        ("no-such-program", 127, "cannot find the program"),
    ],
)
def test_the_rest_is_refused_by_name(line, status, message):
    with pytest.raises(LaunchError, match=message) as raised:
        mpiexec.parse(line.split())
    assert raised.value.status == status


@pytest.mark.parametrize("flag", ["-env", "-genv"])
def test_the_library_survives_a_programs_own_search_path(flag):
    variables = variables_of(f"{flag} LD_LIBRARY_PATH /mine {flag} LD_PRELOAD profiler.so true")
    assert variables["LD_LIBRARY_PATH"] == f"{os.path.dirname(mpi.library())}:/mine"
    assert variables["LD_PRELOAD"].split(":")[:2] == ["profiler.so", mpi.library()]


def test_spawned_ranks_share_their_parents_threads(monkeypatch):
    monkeypatch.setattr(os, "environ", {"PATH": os.environ["PATH"], "COLLRT_CPUS": "96"})
    parent = variables_of("-n 2 true")
    assert parent["OMP_NUM_THREADS"] == "48"
    monkeypatch.setattr(os, "environ", parent)
    assert variables_of("--spawned -n 12 true")["MKL_NUM_THREADS"] == "4"
    monkeypatch.setattr(os, "environ", parent | {"OMP_NUM_THREADS": "5"})
    assert variables_of("--spawned -n 12 true")["OMP_NUM_THREADS"] == "5"


def test_the_defaults_of_a_large_machine(launcher):
    result = launcher.run("-n 3 --no-python printenv OPENBLAS_NUM_THREADS", env={"COLLRT_CPUS": "128"})
    assert result.lines == ["42"] * 3
    assert (
        launcher.run("-n auto --no-python printenv WORLD_SIZE", env={"COLLRT_CPUS": "5"}).lines == ["5"] * 5
    )
    result = launcher.run("-n 2 --no-python true", env={"COLLRT_CPUS": "many"})
    assert result.returncode == 2 and len(result.errors) == 1 and "COLLRT_CPUS" in result.errors[0]


def test_preloaded_ranks_do_not_take_the_variables_for_a_real_mpiexec(launcher):
    body = (
        "from collrt import _system; print(_system.find_placement()[4], os.environ['OMPI_COMM_WORLD_RANK'])"
    )
    assert sorted(launcher.run("-n 2 --mpi --preload json", body).lines) == [
        "collrt-launch 0",
        "collrt-launch 1",
    ]

"""The package as a new user gets it: built, installed cleanly, and used outside the checkout."""

import inspect
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import collrt

ROOT = Path(__file__).parents[2]
# For the installs from source. The wheel is the optimized build.
QUICK_BUILD = {"CMAKE_ARGS": "-DCOLLRT_LTO=OFF -DCMAKE_C_FLAGS_RELEASE=-O0"}
slow = [pytest.mark.slow, pytest.mark.timeout(900)]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def public_things(module):
    for name in module.__all__:
        value = getattr(module, name)
        yield f"{module.__name__}.{name}", value
        if inspect.isclass(value) and value is not collrt.ReduceOp:
            for member in vars(value):
                if not member.startswith("_") and not inspect.ismemberdescriptor(getattr(value, member)):
                    yield f"{name}.{member}", getattr(value, member)


@pytest.mark.parametrize("module", [collrt, collrt.functional, collrt.jagged, collrt.sharding])
def test_every_public_name_has_a_docstring(module):
    assert [name for name, value in public_things(module) if not value.__doc__] == []


def test_importing_the_package_loads_nothing_heavy():
    loaded = run(sys.executable, "-c", "import collrt, sys; print(*sys.modules)").split()
    assert "collrt" in loaded
    assert not {"numpy", "torch", "mpi4py", "multiprocess", "collrt._native"} & set(loaded)


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    return folder


@pytest.mark.parametrize("source", [pytest.param(name, marks=slow) for name in ("sdist", "wheel", "git")])
def test_installs_and_runs_the_demo(source, dist, tmp_path):
    patterns = {"sdist": "*.tar.gz", "wheel": "*.whl"}
    requirement = f"git+file://{ROOT}" if source == "git" else next(dist.glob(patterns[source]))
    run(sys.executable, "-m", "venv", tmp_path / "env")
    tools = tmp_path / "env/bin"
    run(tools / "pip", "install", "-q", requirement, env=os.environ | QUICK_BUILD)
    shutil.copy(ROOT / "examples/demo.py", tmp_path)
    where = run(
        tools / "python", "-c", "import collrt._native as native; print(native.__file__)", cwd=tmp_path
    )
    assert where.startswith(str(tmp_path))
    assert "all_reduce" in run(tools / "collrt-launch", "-n", 8, "demo.py", cwd=tmp_path)
    run(tools / "collrt-status")
    run(tools / "collrt-bench", "--help")


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_wheel_holds_the_package_and_its_types(dist):
    names = zipfile.ZipFile(next(dist.glob("*.whl"))).namelist()
    assert {"collrt/py.typed", "collrt/_native.pyi", "collrt/lib/libmpi.so.12"} <= set(names)
    assert {name.split("/")[0].split("-")[0] for name in names} == {"collrt"}


@pytest.mark.slow
def test_wheels_are_configured_for_both_architectures():
    builds = run(
        sys.executable, "-m", "cibuildwheel", "--platform=linux", "--print-build-identifiers", cwd=ROOT
    )
    expected = {f"cp3{minor}-manylinux_{cpu}" for minor in range(10, 16) for cpu in ("x86_64", "aarch64")}
    assert set(builds.split()) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "message"),
    [(["-DCMAKE_SYSTEM_NAME=FreeBSD"], "runs on Linux only"), ([], "needs a C compiler")],
)
def test_a_build_that_cannot_work_says_why(flags, message, tmp_path):
    command = ["cmake", "-S", ROOT / "native", "-B", tmp_path, *flags]
    done = subprocess.run(
        command, env=os.environ | {"CC": "no-such-compiler"}, capture_output=True, text=True
    )
    assert done.returncode != 0
    assert message in done.stderr

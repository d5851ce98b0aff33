"""Each layer uses only those below it; docs/architecture.md has the diagram."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PYTHON_LAYERS = [
    "_native _system",
    "_platform",
    "_diagnostics",
    "_backends",
    "_api",
    "functional _ndarray",
    "torch sharding jagged",
    "_runners",
    "_plugins _cli",
    "__main__",
]
C_LAYERS = ["kernels", "shm", "coll", "p2p", "engine", "api", "python mpi", "tests count"]


def upward(uses, layers):
    height = {name: index for index, names in enumerate(layers) for name in names.split()}
    return {(user, used) for user, used in uses if user != used and height.get(used, -1) >= height[user]}


def imported_parts(path):
    package = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            base = [*package[: len(package) + 1 - node.level]] if node.level else []
            base += node.module.split(".") if node.module else []
            names = [[*base, alias.name] for alias in node.names]
        elif isinstance(node, ast.Import):
            names = [alias.name.split(".") for alias in node.names]
        else:
            continue
        yield from (name[1] for name in names if name[0] == "collrt" and len(name) > 1)


def test_no_python_import_points_upward():
    files = set((ROOT / "collrt").rglob("*.py")) - {ROOT / "collrt/__init__.py"}
    uses = {
        (path.relative_to(ROOT).parts[1].removesuffix(".py"), used)
        for path in files
        for used in imported_parts(path)
    }
    uses.discard(("torch", "_plugins"))  # its entry point lies outside it, so that loading that costs nothing
    assert ("_api", "_backends") in uses
    assert upward(uses, PYTHON_LAYERS) == set()


def test_nothing_imports_through_the_package():
    """`import collrt` reaches every layer, and would hide a use from the test above."""
    layers = {*" ".join(PYTHON_LAYERS).split()}
    for path in ROOT.glob("collrt/*/**/*.py"):
        if "bench_worker" not in path.parts:  # it times each library through its public names
            assert not re.search(r"(?m)^ *import collrt$", path.read_text()), path
            assert set(imported_parts(path)) <= layers, path


def test_no_module_lies_beside_the_folders():
    assert {path.name for path in ROOT.glob("collrt/*.py")} <= {"__init__.py", "__main__.py"}


def test_no_c_include_points_upward():
    uses = {
        (path.relative_to(ROOT).parts[1], used)
        for path in (ROOT / "native").rglob("*.[ch]")
        for used in re.findall(r'#include "(\w+)/', path.read_text())
    }
    assert ("engine", "coll") in uses
    assert upward(uses, C_LAYERS) == set()

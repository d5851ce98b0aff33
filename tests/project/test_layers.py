"""Each layer uses only those below it; docs/architecture.md has the diagram."""

import ast
import graphlib
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PYTHON_LAYERS = [
    "_native _system",
    "_platform",
    "_diagnostics",
    "_backends",
    "_api",
    "_ndarray",
    "functional",
    "torch sharding jagged",
    "jax",
    "_runners",
    "_plugins _cli",
    "__main__",
]
C_LAYERS = ["kernels", "shm", "coll", "p2p", "engine", "api", "python mpi", "tests count"]


def upward(uses, layers):
    height = {name: index for index, names in enumerate(layers) for name in names.split()}
    return {(user, used) for user, used in uses if user != used and height.get(used, -1) >= height[user]}


def imported_names(path):
    """Each as a list of its parts, wherever the import stands: in a function or for type checking too."""
    package = path.relative_to(ROOT).parts[:-1]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            base = [*package[: len(package) + 1 - node.level]] if node.level else []
            base += node.module.split(".") if node.module else []
            yield from ([*base, alias.name] for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


def imported_parts(path):
    return (name[1] for name in imported_names(path) if name[0] == "collrt" and len(name) > 1)


def file_defining(name):
    for length in range(len(name), 0, -1):
        stem = ROOT.joinpath(*name[:length])
        for path in stem.with_suffix(".py"), stem / "__init__.py", stem.with_suffix(".pyi"):
            if path.is_file():
                return path
    return None


def circles(uses):
    """`uses` maps each file to those that it uses. Breaks each circle that it finds, to look for more."""
    graph, found = {user: set(used) - {user, None} for user, used in uses.items()}, []
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
            return found
        except graphlib.CycleError as error:
            circle = error.args[1]
            graph[circle[1]].remove(circle[0])
            found.append(" -> ".join(str(path.relative_to(ROOT)) for path in reversed(circle)))


def test_circles_are_found():
    a, b, c = (ROOT / name for name in "abc")
    assert circles({a: [a, b, c], b: [c]}) == []
    assert len(circles({a: [b], b: [c], c: [a]})) == 1


def test_no_python_files_import_each_other_in_a_circle():
    files = [path for path in (ROOT / "collrt").rglob("*.py") if "bench_worker" not in path.parts]
    uses = {path: [*map(file_defining, imported_names(path))] for path in files}
    assert ROOT / "collrt/_api/group.py" in uses[ROOT / "collrt/_api/init.py"]
    assert circles(uses) == []


def test_no_c_files_include_each_other_in_a_circle():
    """x.c and x.h are one."""
    uses = {}
    for path in (ROOT / "native").rglob("*.[ch]"):
        included = re.findall(r'#include "(.+)"', path.read_text())
        uses.setdefault(path.with_suffix(""), []).extend(
            (ROOT / "native" / name).with_suffix("") for name in included
        )
    assert circles(uses) == []


def test_no_files_of_the_python_binding_call_each_other_in_a_circle():
    """A shared header could hide that from the test above. Calls through a back end's table are no use."""
    texts = {
        path: re.sub(r"(?s)/\*.*?\*/", "", path.read_text()) for path in (ROOT / "native/python").rglob("*.c")
    }
    defined = {
        name: path
        for path, text in texts.items()
        for name in re.findall(r"(?m)^(?!static)\w[\w *]*?(\w+)\([^;{]*\{$", text)
    }
    uses = {
        path: [*map(defined.get, re.findall(r"(?<![.>\w])(\w+)\(", text))] for path, text in texts.items()
    }
    assert ROOT / "native/python/work/plan.c" in uses[ROOT / "native/python/calls/whole.c"]
    assert circles(uses) == []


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


def test_the_bindings_see_no_engine_and_no_layout():
    """Also not by way of other headers. Only the launcher's interface reads a job's records."""
    seen, waiting = set(), [*ROOT.glob("native/python/**/*.[ch]"), *ROOT.glob("native/mpi/**/*.[ch]")]
    while waiting:
        for name in set(re.findall(r'#include "(.+)"', waiting.pop().read_text())) - seen:
            seen.add(name)
            if name != "api/launcher.h" and (ROOT / "native" / name).exists():
                waiting.append(ROOT / "native" / name)
    assert "coll/op.h" in seen
    assert not {name for name in seen if name.startswith(("engine/", "p2p/"))}
    assert not seen & {"shm/layout.h", "coll/group.h", "api/session.h"}

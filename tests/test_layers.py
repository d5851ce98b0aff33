"""Each layer uses only those below it; docs/architecture.md has the diagram."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PYTHON_LAYERS = [
    "_native",
    "_core",
    "_hosts",
    "_joining",
    "_preflight",
    "_objects",
    "_memory _runners",
    "functional",
    "_launch _status torch sharding jagged _pytest_plugin",
    "_bench",
]
C_LAYERS = ["kernels", "transport", "collectives", "engine", "python tests"]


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
    # The entry point is a part of `torch` that lies outside it, so that loading it costs nothing.
    uses = {tuple(name.replace("_torch_entry", "torch") for name in use) for use in uses}
    assert ("_joining", "_core") in uses
    assert upward(uses, PYTHON_LAYERS) == set()


def test_the_core_does_not_use_itself_through_the_package():
    """`import collrt` reaches every layer, and would hide a use from the test above."""
    for part in " ".join(PYTHON_LAYERS[: PYTHON_LAYERS.index("functional")]).split():
        for path in [*ROOT.glob(f"collrt/{part}.py"), *ROOT.glob(f"collrt/{part}/*.py")]:
            assert not re.search(r"(?m)^ *import collrt$", path.read_text()), path


def test_no_c_include_points_upward():
    uses = {
        (path.parent.name, used)
        for path in (ROOT / "native").glob("*/*.[ch]")
        for used in re.findall(r'#include "(\w+)/', path.read_text())
    }
    assert ("engine", "collectives") in uses
    assert upward(uses, C_LAYERS) == set()

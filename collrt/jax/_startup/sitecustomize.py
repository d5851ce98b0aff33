"""Python runs this first under `collrt-launch --jax`. JAX has no hook that comes before `initialize`."""

import importlib
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name == "jax._src.distributed" else None
        if spec:
            run = spec.loader.exec_module

            def run_and_wrap(module: Any) -> None:
                run(module)
                usual = module.State.initialize
                module.State.initialize = lambda *args, **options: importlib.import_module(
                    "collrt.jax._runtime"
                ).initialize(usual, *args, **options)

            spec.loader.exec_module = run_and_wrap
        return spec  # type: ignore[no-any-return]


sys.meta_path.insert(0, _Finder)

# Make way for the module of this name that the installation may have.
sys.path.remove(os.path.dirname(__file__))
_own = sys.modules.pop(__name__)
try:
    if PathFinder.find_spec(__name__):
        importlib.import_module(__name__)
finally:
    sys.modules.setdefault(__name__, _own)

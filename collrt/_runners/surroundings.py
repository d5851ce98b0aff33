"""Keeps a pool's ranks in the caller's folder, with its import path and its version of each module."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import types
from typing import Any

Changes = tuple[str | None, list[str] | None, list[str]]  # the folder, the path, and modules to reload


def _spec_of(module: object) -> Any:
    """An ordinary access would load a lazy module."""
    is_module = issubclass(type(module), types.ModuleType)
    return object.__getattribute__(module, "__dict__").get("__spec__") if is_module else None


def _edited_at(spec: Any) -> int:
    with contextlib.suppress(OSError):
        if not spec.origin.startswith((sys.prefix, sys.base_prefix)):
            return os.stat(spec.origin).st_mtime_ns
    return 0


class Surroundings:
    """Those of the caller, at this moment."""

    def __init__(self, before: Surroundings | None = None) -> None:
        self._folder: tuple[str, int] | None = None
        with contextlib.suppress(OSError):  # it has been deleted
            self._folder = os.getcwd(), os.stat(".").st_ino
        self._path = list(map(str, sys.path))
        # An import or a reload gives a module a new spec, and puts it last. IPython patches code in place.
        self._last = _spec_of(next(reversed(sys.modules.values())))
        patches = "IPython.extensions.autoreload" in sys.modules
        self._modules: dict[str, tuple[Any, int]]
        if before and self._last and self._last is before._last and not patches:
            self._modules = before._modules
            return
        specs = {name: _spec_of(module) for name, module in sys.modules.copy().items() if name != "__main__"}
        self._modules = (before._modules if before else {}) | {
            name: (spec, _edited_at(spec) if patches else 0)
            for name, spec in specs.items()
            if str(getattr(spec, "origin", "")).endswith(".py") and spec.name == name
        }

    def changes_since(self, before: Surroundings) -> Changes:
        reloaded = set()
        for name, (old, edited_at) in before._modules.items() if self._modules is not before._modules else ():
            spec, now = self._modules[name]
            if spec is not old or edited_at not in (0, now):
                reloaded.add(name)
        return (
            self._folder[0] if self._folder and self._folder != before._folder else None,
            self._path if self._path != before._path else None,
            [name for name in list(sys.modules) if name in reloaded] if reloaded else [],
        )


def follow(folder: str | None, path: list[str] | None, reloaded: list[str]) -> None:
    if folder:
        os.chdir(folder)
    if path:
        sys.path[:] = [*path, *(each for each in sys.path if each not in path)]
    for name in filter(sys.modules.__contains__, reloaded):
        importlib.reload(sys.modules[name])

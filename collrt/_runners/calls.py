"""Pickles a call for ranks that do not share the caller's memory, with the definitions that it needs.

A rank keeps the globals and classes that it has been sent. Each is sent again only once the caller has
rebound or changed it, so what a rank does to its own copy lasts from call to call.
"""

from __future__ import annotations

import hashlib
import io
import mmap
import os
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any

from . import by_value, rebuild

Key = tuple[Any, str]  # a global's place and name, or a class's address and ""
Versions = dict[Key, tuple[int, bytes]]  # a value's address, and the digest of its pickle
Call = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]

_ABSENT = object()


def reimports_main() -> bool:
    """Whether a fresh interpreter can import the caller's `__main__`, as it cannot a notebook or stdin."""
    main = sys.modules["__main__"]
    if spec := getattr(main, "__spec__", None):
        return not f".{spec.name}".endswith(".__main__")
    return os.path.isfile(getattr(main, "__file__", None) or "")


def _is_mapped(value: Any) -> bool:
    """Whether it is an array in a mapping that a fork shares, and a copy would not."""
    while (base := getattr(value, "base", None) if type(value).__module__ == "numpy" else None) is not None:
        value = base
    return isinstance(value.obj if isinstance(value, memoryview) else value, mmap.mmap)


class _Digest:
    """A file that keeps only the digest of what is written."""

    def __init__(self) -> None:
        self.hash = hashlib.sha1(usedforsecurity=False)

    def write(self, data: Any) -> None:
        self.hash.update(data.raw() if isinstance(data, pickle.PickleBuffer) else data)


class _Global:
    def __init__(self, key: Key) -> None:
        self._key = key

    def __reduce__(self) -> Any:
        return rebuild.get_global, self._key


class _SetGlobals:
    def __init__(self, place: Any, values: dict[str, Any]) -> None:
        self._arguments = place, values

    def __reduce__(self) -> Any:
        return rebuild.set_globals, self._arguments


class _CallPickler(by_value.ByValue):
    """Adds the definitions that it meets to `met`, and includes those that are in `changed`."""

    packer: CallPacker
    met: dict[Key, Any]
    changed: Versions

    def is_importable(self, module: str) -> bool:
        return super().is_importable(module) and self.packer.can_import(module)

    def place_of(self, namespace: dict[str, Any]) -> Any:
        place = super().place_of(namespace)
        return (
            self.private_place(namespace)
            if namespace is self.packer.copied and place != "__main__"
            else place
        )

    def private_place(self, namespace: dict[str, Any]) -> Any:
        self.packer.kept[id(namespace)] = namespace
        return id(namespace), namespace.get("__name__")

    def globals_to_send(self, place: Any, used: dict[str, Any]) -> dict[str, Any]:
        if isinstance(place, str) and place != "__main__":
            return {}
        used = {name: value for name, value in used.items() if name not in ("__name__", "__builtins__")}
        self.met.update({(place, name): value for name, value in used.items()})
        return {name: value for name, value in used.items() if (place, name) in self.changed}

    def reduce_class(self, cls: type) -> Any:
        key = id(cls), ""
        self.met[key] = self.packer.kept[id(cls)] = cls
        if vars(sys.modules["__main__"]).get(cls.__name__) is cls:  # for the ranks' own pickles
            self.met["__main__", cls.__name__] = cls
        recipe = None if self.packer.is_opaque(cls) else by_value.class_recipe(cls)
        arguments = id(cls), cls.__qualname__, self.packer.origin_of(cls), recipe
        state = by_value.class_state(cls) if recipe and key in self.changed else None
        return rebuild.rank_class, arguments, state, None, None, rebuild.fill_class

    def reducer_override(self, obj: Any) -> Any:
        handles = self.packer.handles
        if handles is None or not self._is_handle(obj):
            return super().reducer_override(obj)
        return rebuild.get_handle, (handles.setdefault(id(obj), (len(handles), obj))[0],)

    @staticmethod
    def _is_handle(obj: Any) -> bool:
        """Queues, locks, shared values and the like, which only multiprocessing can pass to a new process."""
        is_shared_ctype = any(base.__name__ == "_CData" for base in type(obj).__mro__) and hasattr(
            obj, "_wrapper"
        )
        return is_shared_ctype or str(type(obj).__module__).startswith("multiprocessing.")


class CallPacker:
    """Packs calls for ranks that were started together. If they are forked, make it just before."""

    def __init__(self, forked: bool) -> None:
        self.sent: Versions = {}
        self.kept: dict[int, Any] = {}  # so that no other object takes an address that the ranks know
        self.handles: dict[int, tuple[int, Any]] | None = None
        self.copied: dict[str, Any] | None = None  # globals to send even though their module can be imported
        self._with_dill = False
        self._has_script = not forked and reimports_main()
        self._opaque: set[int] = set()
        self._importable = dict.fromkeys(sys.modules, True) if forked else {}
        self._inherited_classes = rebuild.all_classes() if forked else {}
        self._inherited_globals = dict(vars(sys.modules["__main__"])) if forked else {}

    def can_import(self, module: str) -> bool:
        if module not in self._importable:
            top = module.partition(".")[0]
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            self._importable[module] = any(finder.find_spec(top, None) for finder in finders)
        return self._importable[module]

    def origin_of(self, cls: type) -> str:
        if id(cls) in self._inherited_classes:
            return "fork"
        is_named = self._has_script and rebuild.find_by_name("__main__", cls.__qualname__) is cls
        return "script" if is_named else ""

    def is_opaque(self, cls: type) -> bool:
        """Whether the ranks must do with the class that they have, because a copy would not be faithful."""
        is_exotic = type(cls) not in rebuild.PLAIN_METACLASSES
        return id(cls) in self._opaque or (is_exotic and id(cls) in self._inherited_classes)

    def _dump(self, value: Any, file: Any, met: dict[Key, Any], changed: Versions) -> Any:
        pickler = by_value.pickler_class(_CallPickler, self._with_dill)(file, by_value.PROTOCOL)
        pickler.packer, pickler.met, pickler.changed = self, met, changed
        pickler.dump(value)
        return file

    def _version(self, key: Key, value: Any, met: dict[Key, Any]) -> tuple[int, bytes] | None:
        """None if the ranks have to keep what they have."""
        place, name = key
        inherited = place == "__main__" and self._inherited_globals.get(name, _ABSENT) is value
        if inherited and _is_mapped(value):
            return None
        if not name and self.is_opaque(value):  # its methods still need their globals
            methods = [each for each in vars(value).values() if isinstance(each, types.FunctionType)]
            for method in methods:
                self._try_digest((value.__bases__, method), met)
            return None
        digest = self._try_digest(value if name else by_value.class_state(value), met)
        if isinstance(digest, bytes):
            return id(value), digest
        if not name and self.origin_of(value):
            self._opaque.add(id(value))
            return self._version(key, value, met)
        if inherited:
            return None
        what = f"the global {name!r}" if name else f"the class {value.__qualname__}"
        advice = "create it in the ranks, or in a module that they can import"
        raise pickle.PicklingError(
            f"the ranks need {what}, which cannot be pickled ({digest}); {advice}"
        ) from digest

    def _try_digest(self, value: Any, met: dict[Key, Any]) -> bytes | Exception:
        found: dict[Key, Any] = {}
        try:
            digest: bytes = self._dump(value, _Digest(), found, {}).hash.digest()
        except Exception as error:
            return error
        met.update(found)
        return digest

    def pack(self, call: Call) -> tuple[bytes, Versions]:
        """The pickle for `unpack`, and what to add to `sent` once the ranks have loaded it."""
        met: dict[Key, Any] = {}
        function: Any = call[0]
        if isinstance(function, types.FunctionType):  # the rank's own copy may have gathered state
            key = "__main__", function.__name__
            if vars(sys.modules["__main__"]).get(function.__name__) is function:
                met[key], function = function, _Global(key)
        contents = function, *call[1:]
        file = self._dump(((), contents), io.BytesIO(), met, {})
        versions: dict[Key, tuple[int, bytes] | None] = {}
        while len(versions) < len(met):
            for key in [key for key in met if key not in versions]:
                versions[key] = self._version(key, met[key], met)
        changed = {
            key: version for key, version in versions.items() if version and version != self.sent.get(key)
        }
        if changed:
            updates = [_SetGlobals(key[0], {key[1]: met[key]}) if key[1] else met[key] for key in changed]
            file = self._dump((updates, contents), io.BytesIO(), {}, changed)
        return file.getvalue(), changed


def pack_only_call(fn: Callable[..., Any], args: tuple[Any, ...]) -> tuple[bytes, list[Any]]:
    """For fresh interpreters that have yet to start: the arguments of `run_only_call`."""
    packer = CallPacker(forked=False)
    packer.handles, packer.copied = {}, getattr(fn, "__globals__", None)
    try:
        data = packer.pack((fn, args, {}))[0]
    except Exception:
        packer._with_dill = True
        data = packer.pack((fn, args, {}))[0]
    return data, [handle for _, handle in packer.handles.values()]


def unpack(data: bytes | memoryview) -> Call:
    call: Call = pickle.loads(data)[1]
    return call


def run_only_call(data: bytes, handles: list[Any]) -> Any:
    rebuild.handles[:] = handles
    fn, args, _ = unpack(data)
    return fn(*args)

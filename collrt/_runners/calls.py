"""Pickles a call for ranks that do not share the caller's memory, with the definitions that it needs.

A rank keeps the globals and classes that it has been sent. Each is sent again only once the caller has
rebound or changed it, so what a rank does to its own copy lasts from call to call.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import mmap
import os
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._diagnostics.errors import PeerLostError
from . import definitions, pickling
from .channel import Parcel
from .definitions import Key, Place
from .pickling import Computed

Call = tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]

_ABSENT = object()
_DEFINITIONS = (type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType)
_CONSTANTS = (str, bytes, tuple, np.dtype, *_DEFINITIONS)


class Sent(NamedTuple):
    version: tuple[int, bytes]  # the value's address, and the digest of its pickle
    parts: dict[int, int]  # for the address of each mutable object in it, the object's number in that pickle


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


def _needs_multiprocessing(obj: Any) -> bool:
    """Queues, locks, shared values and the like, which only multiprocessing can pass to a new process."""
    is_ctype = any(base.__name__ == "_CData" for base in type(obj).__mro__)
    return (is_ctype and hasattr(obj, "_wrapper")) or str(type(obj).__module__).startswith("multiprocessing.")


class _CallPickler(pickling.Pickler):
    """Notes the definitions that it meets in `met`, and includes those that are in `changed`."""

    def __init__(self, packer: CallPacker, write: Callable[[Any], None] | None = None) -> None:
        super().__init__(write)
        self.packer, self.renews_locks = packer, packer.passed is not None
        self.met: dict[Key, Any] = {}
        self.changed: dict[Key, Any] = {}

    def is_importable(self, module: str) -> bool:
        return super().is_importable(module) and self.packer.can_import(module)

    def place_of(self, namespace: dict[str, Any]) -> Place:
        place = super().place_of(namespace)
        if place == "__main__" or (place and namespace is not self.packer.copied):
            return place
        self.packer.kept[id(namespace)] = namespace
        return id(namespace), namespace.get("__name__")

    def globals_to_send(self, place: Place, used: dict[str, Any]) -> dict[str, Any]:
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
        recipe, state = (None, None) if self.packer.is_opaque(cls) else pickling.split_class(cls)
        arguments = id(cls), cls.__qualname__, self.packer.origin_of(cls), recipe
        state = state if key in self.changed else None
        return definitions.rank_class, arguments, state, None, None, pickling.fill_class

    def reducer_override(self, obj: Any) -> Any:
        if (passed := self.packer.passed) is None or not _needs_multiprocessing(obj):
            return super().reducer_override(obj)
        return definitions.get_passed, (passed.setdefault(id(obj), (len(passed), obj))[0],)


class _Survey(_CallPickler):
    """Pickles one definition by itself, to learn its version, what it needs and what it holds."""

    def __init__(self, packer: CallPacker, value: Any, contents: Any) -> None:
        digest = hashlib.sha1(usedforsecurity=False)
        super().__init__(packer, digest.update)
        self.dump(contents)
        self.value, self.version = value, (id(value), digest.digest())

    def parts(self) -> dict[int, tuple[int, Any]]:
        """By address, with their numbers. Some are temporaries, which live as long as the survey."""
        found = self.memo.copy().items()
        return {address: each for address, each in found if not issubclass(type(each[1]), _CONSTANTS)}


class _Update(_CallPickler):
    """Pickles the changed definitions. An object that the ranks have within another one is only named."""

    def __init__(self, packer: CallPacker, changed: dict[Key, _Survey]) -> None:
        super().__init__(packer)
        self.changed, self.sent = changed, dict[Key, Sent]()
        self._parts = {key: survey.parts() for key, survey in changed.items()}
        self._known = packer.find_sent({each for parts in self._parts.values() for each in parts}, changed)
        if self._known:  # it costs a call for every object
            self.persistent_id = lambda obj, known=self._known: known.get(id(obj))
        values = {key: survey.value for key, survey in changed.items()}
        steps = [Computed(definitions.set_global, *key, x) if key[1] else x for key, x in values.items()]
        self.dump((steps, self))

    def __reduce__(self) -> Any:
        """Comes last, when the memo tells the real parts from the surveys' temporaries."""
        real, tables = self.memo.copy().keys() | self._known.keys(), {}
        for key, survey in self.changed.items():
            parts = {address: each for address, each in self._parts[key].items() if address in real}
            self.sent[key] = Sent(survey.version, {address: each[0] for address, each in parts.items()})
            tables[key] = {definitions.WHOLE: survey.value, **dict(parts.values())}
        return dict, (tables,)


class CallPacker:
    """Packs calls for ranks that were started together. If they are forked, make it just before."""

    def __init__(self, forked: bool) -> None:
        self.sent: dict[Key, Sent] = {}
        self.kept: dict[int, Any] = {}  # so that no other object takes an address that the ranks know
        self.passed: dict[int, tuple[int, Any]] | None = None  # if the ranks have yet to start
        self.copied: dict[str, Any] | None = None  # globals to send even though their module can be imported
        self._has_script = not forked and reimports_main()
        self._opaque: set[int] = set()
        self._importable = set(sys.modules) if forked else set()
        self._inherited_classes = definitions.all_classes() if forked else {}
        self._inherited_globals = dict(vars(sys.modules["__main__"])) if forked else {}

    def can_import(self, module: str) -> bool:
        if module not in self._importable:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            if any(finder.find_spec(module.partition(".")[0], None) for finder in finders):
                self._importable.add(module)
        return module in self._importable

    def origin_of(self, cls: type) -> str:
        if id(cls) in self._inherited_classes:
            return "fork"
        is_named = self._has_script and definitions.find_by_name("__main__", cls.__qualname__) is cls
        return "script" if is_named else ""

    def is_opaque(self, cls: type) -> bool:
        """Whether the ranks must do with the class that they have, because a copy would not be faithful."""
        is_exotic = type(cls) not in definitions.PLAIN_METACLASSES
        return id(cls) in self._opaque or (is_exotic and id(cls) in self._inherited_classes)

    def _survey(self, key: Key, value: Any, met: dict[Key, Any]) -> _Survey | None:
        """Adds what the value needs to `met`. None if the ranks have to keep what they have."""
        place, name = key
        inherited = place == "__main__" and self._inherited_globals.get(name, _ABSENT) is value
        if inherited and _is_mapped(value):
            return None
        if not name and self.is_opaque(value):  # its methods still need their globals
            for method in [each for each in vars(value).values() if isinstance(each, types.FunctionType)]:
                with contextlib.suppress(Exception):
                    met.update(_Survey(self, value, (value.__bases__, method)).met)
            return None
        try:
            survey = _Survey(self, value, value if name else pickling.split_class(value)[1])
        except PeerLostError:  # a handle's
            raise
        except Exception as error:
            if not name and self.origin_of(value):
                self._opaque.add(id(value))
                return self._survey(key, value, met)
            if inherited:
                return None
            what = f"the global {name!r}" if name else f"the class {value.__qualname__}"
            advice = "create it in the ranks, or in a module that they can import"
            raise pickle.PicklingError(
                f"the ranks need {what}, which cannot be pickled ({error}); {advice}"
            ) from error
        met.update(survey.met)
        return survey

    def _present_value(self, place: Any, name: str) -> Any:
        if not name:
            return self.kept[place]
        return (definitions.program_globals() if place == "__main__" else self.kept[place[0]])[name]

    def find_sent(self, addresses: set[int], changed: dict[Key, Any]) -> dict[int, tuple[Key, int]]:
        """Where the ranks have these objects: in which unchanged definition, and under which number."""
        found = {}
        for key, (version, parts) in self.sent.items():
            if key not in changed and not addresses.isdisjoint(parts):
                with contextlib.suppress(Exception):  # it is gone, or is another value now
                    survey = self._survey(key, self._present_value(*key), {})
                    now = survey.parts() if survey and survey.version == version else {}
                    found.update({at: (key, each[0]) for at, each in now.items() if parts.get(at) == each[0]})
        return found

    def pack(self, call: Call) -> tuple[list[Parcel], dict[Key, Sent]]:
        """The parcels for `unpack`, and what to add to `sent` once the ranks have loaded them."""
        pickler = _CallPickler(self)
        met, function = pickler.met, call[0]
        is_plain = isinstance(function, types.FunctionType)
        if is_plain and vars(sys.modules["__main__"]).get(name := function.__name__) is function:
            met["__main__", name] = function  # the rank's own copy may have gathered state
            call = Computed(definitions.get_global, "__main__", name), *call[1:]  # type: ignore[assignment]
        parcel = pickler.pack(call)
        surveys: dict[Key, _Survey | None] = {}
        while len(surveys) < len(met):
            for key in [key for key in met if key not in surveys]:
                surveys[key] = self._survey(key, met[key], met)
        changed = {
            key: survey
            for key, survey in surveys.items()
            if survey and (key not in self.sent or survey.version != self.sent[key].version)
        }
        if not changed:
            return [parcel], {}
        update = _Update(self, changed)
        update.clear_memo()  # it holds the pickler itself, and so the values until a garbage collection
        for key in changed:  # only some ranks may come to load it
            self.sent.pop(key, None)
        return [update.parcel, parcel], update.sent


def pack_only_call(fn: Callable[..., Any], args: tuple[Any, ...]) -> tuple[list[Parcel], list[Any]]:
    """For fresh interpreters that have yet to start: the parcels, and their `definitions.passed`."""
    packer = CallPacker(forked=False)
    packer.passed, packer.copied = {}, getattr(fn, "__globals__", None)
    parcels = packer.pack((fn, args, {}))[0]
    return parcels, [each for _, each in packer.passed.values()]


class _UpdateLoader(pickle.Unpickler):
    def persistent_load(self, where: tuple[Key, int]) -> Any:
        return definitions.parts[where[0]][where[1]]


def unpack(parcels: list[list[Any]]) -> Call:
    """Empties the list, so that only the call's values keep the message's memory."""
    if len(parcels) > 1:
        stream, *buffers = parcels.pop(0)
        definitions.parts.update(_UpdateLoader(io.BytesIO(stream), buffers=buffers).load()[1])
    call: Call = pickling.unpack(parcels.pop())
    return call

"""Rebuilds the functions and classes that by_value.py has pickled: the names that its pickles call."""

from __future__ import annotations

import abc
import builtins
import enum
import functools
import importlib
import linecache
import marshal
import pickle
import sys
import types
import weakref
from typing import Any

MAIN = ("__main__", "__mp_main__")  # the second is its name where multiprocessing has imported it again
PLAIN_METACLASSES = (type, abc.ABCMeta, enum.EnumMeta)

# In a rank: its classes by their address in the caller, and what the caller passed beside the pickle.
classes: dict[int, type] = {}
addresses: dict[type, int] = {}
handles: list[Any] = []

_private_namespaces: dict[int, dict[str, Any]] = {}
_found: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()
_made: weakref.WeakSet[type] = weakref.WeakSet()


def all_classes() -> dict[int, type]:
    found: dict[int, type] = {}
    waiting: list[type] = [object]
    while waiting:
        if id(cls := waiting.pop()) not in found:
            found[id(cls)] = cls
            waiting += type.__subclasses__(cls)
    return found


def class_at(address: int, name: str) -> type | None:
    """A class has the same address on both sides of a fork."""
    cls = _found.get(address) or all_classes().get(address)
    if cls is None or cls.__qualname__ != name:
        return None
    _found[address] = cls
    return cls


def find_by_name(module: str, qualified_name: str) -> object:
    found: object = sys.modules.get(module)
    for name in qualified_name.split("."):
        found = getattr(found, name, None)
    return found


def program_globals() -> dict[str, Any]:
    """multiprocessing's `__main__` is only a copy of the globals that the script's functions use."""
    main = vars(sys.modules["__main__"])
    return _reimported_globals() if main.get("__name__") == "__mp_main__" else main


@functools.cache
def _reimported_globals() -> dict[str, Any]:
    main = vars(sys.modules["__main__"])
    members = [member for cls in main.values() if isinstance(cls, type) for member in vars(cls).values()]
    for value in [*main.values(), *members]:
        if isinstance(value, property | classmethod | staticmethod):
            value = value.fget if isinstance(value, property) else value.__func__
        if isinstance(value, types.FunctionType) and value.__globals__.get("__name__") == "__mp_main__":
            return value.__globals__
    return main


def namespace(place: str | tuple[int, str] | dict[str, Any]) -> dict[str, Any]:
    """A module's globals by its name, globals that last between calls by a key, or a dict as it is."""
    if isinstance(place, str):
        return program_globals() if place in MAIN else vars(importlib.import_module(place))
    if isinstance(place, tuple):
        place = _private_namespaces.setdefault(place[0], {"__name__": place[1]})
    place.setdefault("__builtins__", builtins)
    return place


def set_globals(place: Any, values: dict[str, Any]) -> None:
    namespace(place).update(values)
    if place in MAIN:
        vars(sys.modules["__main__"]).update(values)  # where pickle looks for a class


def get_global(place: Any, name: str) -> Any:
    return namespace(place)[name]


def get_handle(index: int) -> Any:
    return handles[index]


def new_cell() -> types.CellType:
    return types.CellType()


def fill_cell(cell: types.CellType, contents: tuple[Any]) -> None:
    (cell.cell_contents,) = contents


def new_function(code: bytes, place: Any, cells: tuple[types.CellType, ...] | None) -> types.FunctionType:
    return types.FunctionType(marshal.loads(code), namespace(place), closure=cells)


def fill_function(function: types.FunctionType, state: tuple[Any, ...]) -> None:
    _submodules, place, its_globals, attributes, source = state
    if its_globals:
        set_globals(place, its_globals)
    for name, value in attributes.items():
        setattr(function, name, value)
    if source:  # a notebook's cell, for tracebacks
        linecache.cache.setdefault(function.__code__.co_filename, source)


def new_class(
    metaclass: type, name: str, bases: tuple[type, ...], body: dict[str, Any], members: dict[str, Any]
) -> type:
    def fill(prepared: dict[str, Any]) -> None:
        for key, value in (body | members).items():  # one by one, as an enum's namespace needs
            prepared[key] = value

    cls = types.new_class(name, bases, {"metaclass": metaclass}, fill)
    _made.add(cls)
    return cls


def rank_class(address: int, name: str, origin: str, recipe: tuple[Any, ...] | None) -> type:
    """The rank's class for that of the caller: the same one in every call.

    The rank may have it from the "fork", or from the "script" that it has imported again.
    """
    if address not in classes:
        cls = class_at(address, name) if origin == "fork" else None
        if origin == "script" and isinstance(named := find_by_name("__main__", name), type):
            cls = None if named in addresses else named
        if cls is None and recipe is None:
            raise pickle.UnpicklingError(f"class {name} cannot be pickled; define it at a module's top level")
        cls = classes[address] = cls or new_class(*recipe or ())
        addresses[cls] = address
    return classes[address]


def fill_class(cls: type, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    attributes, members = state
    if cls not in _made and type(cls) not in PLAIN_METACLASSES:
        return  # its metaclass has set it up, and may not stand for changes
    for name, value in attributes.items():
        setattr(cls, name, value)
    if issubclass(cls, enum.Enum):
        for name, its_attributes in members.items():
            vars(cls[name]).update(its_attributes)


def new_mapping_proxy(contents: dict[Any, Any]) -> types.MappingProxyType[Any, Any]:
    return types.MappingProxyType(contents)


def new_cached_property(function: Any, name: str) -> Any:
    descriptor: Any = functools.cached_property(function)
    descriptor.attrname = name
    return descriptor


def new_cached_function(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def new_type_variable(kind: Any, name: str, constraints: tuple[Any, ...], options: dict[str, Any]) -> Any:
    return kind(name, *constraints, **options)

"""Where a rank keeps the globals and classes that its caller has sent."""

import abc
import enum
import functools
import importlib
import pickle
import sys
import types
import weakref
from typing import Any

MAIN = ("__main__", "__mp_main__")  # the second is its name where multiprocessing has imported it again
PLAIN_METACLASSES = (type, abc.ABCMeta, enum.EnumMeta)
WHOLE = -1  # in `parts`, the value itself

# A module's name; or for globals that no import gives, their address in the caller and their `__name__`.
Place = str | tuple[int, Any]
Key = tuple[Any, str]  # a global's place and name, or a class's address and ""

classes: dict[int, type] = {}  # by their address in the caller
addresses: dict[type, int] = {}
fixed: set[type] = set()  # another metaclass has set them up, and may not stand for changes
parts: dict[Key, dict[int, Any]] = {}  # the mutable objects in each value, for later values that share them
passed: list[Any] = []  # queues and the like, which multiprocessing has passed beside the pickle

_private_namespaces: dict[int, dict[str, Any]] = {}
_found: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()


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


def namespace(place: Place) -> dict[str, Any]:
    if isinstance(place, str):
        return program_globals() if place in MAIN else vars(importlib.import_module(place))
    return _private_namespaces.setdefault(place[0], {"__name__": place[1]})


def set_global(place: Place, name: str, value: Any) -> None:
    namespace(place)[name] = value
    if place in MAIN:
        setattr(sys.modules["__main__"], name, value)  # where pickle looks for a class


def get_global(place: Place, name: str) -> Any:
    return namespace(place)[name]


def get_passed(index: int) -> Any:
    return passed[index]


def forget(part: object) -> None:
    """Delete the globals that were sent with this object in them, since the caller's no longer hold it."""
    for place, name in [key for key, found in parts.items() if any(each is part for each in found.values())]:
        value = parts.pop((place, name))[WHOLE]
        for home in [namespace(place), vars(sys.modules["__main__"])] if name else []:
            if home.get(name) is value:
                del home[name]


def rank_class(address: int, name: str, origin: str, recipe: tuple[Any, ...] | None) -> type:
    """The rank's class for that of the caller: the same one in every call.

    The rank may have it from the "fork", or from the "script" that it has imported again.
    """
    if address not in classes:
        cls = class_at(address, name) if origin == "fork" else None
        if origin == "script" and isinstance(named := find_by_name("__main__", name), type):
            cls = None if named in addresses else named
        if cls is None:
            if recipe is None:
                raise pickle.UnpicklingError(f"class {name} cannot be pickled; define it at the top level")
            cls = recipe[0](*recipe[1])
        elif type(cls) not in PLAIN_METACLASSES:
            fixed.add(cls)
        classes[address], addresses[cls] = cls, address
    return classes[address]

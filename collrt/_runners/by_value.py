"""Pickles functions and classes by their contents where the other process could not import them by name."""

from __future__ import annotations

import contextlib
import dataclasses
import dis
import enum
import functools
import importlib
import linecache
import marshal
import pickle
import sys
import types
import typing
from collections.abc import Callable
from typing import Any

from . import rebuild

PROTOCOL = 5
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_GLOBAL_USES = {"LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_FUNCTION_ATTRIBUTES = "__name__ __qualname__ __module__ __doc__ __defaults__ __kwdefaults__ __dict__".split()  # noqa: SIM905
_CLASS_BODY = ("__module__", "__doc__", "__slots__", "__orig_bases__")  # needed while the class is made
# What Python itself puts into a class, and would put there again.
_CLASS_MACHINERY = {*_CLASS_BODY, "_abc_impl", "__slotnames__", "__annotate_func__", "__annotations_cache__"}
_DESCRIPTORS = (types.MemberDescriptorType, types.GetSetDescriptorType)
# Objects that are compared by identity, and their homes.
_SINGLETONS = {
    id(value): (dataclasses, name)
    for name, value in vars(dataclasses).items()
    if name.startswith(("_FIELD", "_HAS_DEFAULT", "MISSING", "KW_ONLY")) and not isinstance(value, str | type)
}


@functools.lru_cache(4096)
def _analyse(code: types.CodeType, _address: int) -> tuple[bytes, tuple[str, ...], tuple[str, ...]]:
    """The code's bytes, the globals that it uses, and all of its names. Equal code may be from two files."""
    used = [each.argval for each in dis.get_instructions(code) if each.opname in _GLOBAL_USES]
    names = list(code.co_names)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            _, inner_used, inner_names = _analyse(inner, id(inner))
            used += inner_used
            names += inner_names
    return marshal.dumps(code), tuple(dict.fromkeys(used)), tuple(dict.fromkeys(names))


def _submodules(values: list[Any], names: tuple[str, ...]) -> list[types.ModuleType]:
    """`import a.b` binds only `a`, but code that says `a.b` needs both."""
    modules = [value for value in values if isinstance(value, types.ModuleType)]
    for module in modules:
        found = (sys.modules.get(f"{module.__name__}.{name}") for name in names)
        modules += [each for each in found if isinstance(each, types.ModuleType) and each not in modules]
    return modules


def _annotations(owner: Any) -> dict[str, Any]:
    with contextlib.suppress(NameError):  # they are evaluated at first use, from Python 3.14 on
        return {"__annotations__": found} if (found := getattr(owner, "__annotations__", None)) else {}
    return {}


def class_recipe(cls: type) -> tuple[Any, ...]:
    """The arguments of rebuild.new_class."""
    body = {name: vars(cls)[name] for name in _CLASS_BODY if name in vars(cls)}
    members = (
        {name: each._value_ for name, each in cls.__members__.items()} if issubclass(cls, enum.Enum) else {}
    )
    bases = () if typing.is_typeddict(cls) else cls.__bases__
    return type(cls), cls.__name__, bases, body | {"__qualname__": cls.__qualname__}, members


def class_state(cls: type) -> tuple[dict[str, Any], dict[str, Any]]:
    """The state for rebuild.fill_class."""
    attributes = _annotations(cls) | {
        name: value
        for name, value in vars(cls).items()
        if name not in _CLASS_MACHINERY and not isinstance(value, _DESCRIPTORS)
    }
    if attributes.get("__annotations__") == {}:
        del attributes["__annotations__"]
    if not issubclass(cls, enum.Enum):
        return attributes, {}

    def is_own(name: str) -> bool:
        is_enums = name.startswith("_") and name.endswith("_") and not name.startswith("__")
        return name == "_missing_" or not (is_enums or name in cls.__members__ or name.startswith("__new"))

    members = {
        name: {k: v for k, v in vars(each).items() if is_own(k)} for name, each in cls.__members__.items()
    }
    return {name: value for name, value in attributes.items() if is_own(name)}, members


def _reduce_cell(cell: types.CellType) -> Any:
    try:
        return rebuild.new_cell, (), (cell.cell_contents,), None, None, rebuild.fill_cell
    except ValueError:
        return rebuild.new_cell, ()


def _reduce_type_variable(variable: Any) -> Any:
    options = {name: getattr(variable, f"__{name}__") for name in ("bound", "covariant", "contravariant")}
    constraints = getattr(variable, "__constraints__", ())
    return rebuild.new_type_variable, (type(variable), variable.__name__, constraints, options)


_REDUCERS: dict[type, Callable[[Any], Any]] = {
    types.CellType: _reduce_cell,
    types.CodeType: lambda code: (marshal.loads, (marshal.dumps(code),)),
    types.MappingProxyType: lambda proxy: (rebuild.new_mapping_proxy, (dict(proxy),)),
    classmethod: lambda method: (classmethod, (method.__func__,)),
    staticmethod: lambda method: (staticmethod, (method.__func__,)),
    property: lambda each: (property, (each.fget, each.fset, each.fdel, each.__doc__)),
    functools.cached_property: lambda each: (rebuild.new_cached_property, (each.func, each.attrname)),
}
_NAMED_REDUCERS: dict[type, Callable[[Any], Any]] = {  # of objects that pickle would look up by name
    type(_analyse): lambda each: (rebuild.new_cached_function, (each.__wrapped__, each.cache_parameters())),
    typing.TypeVar: _reduce_type_variable,
    typing.ParamSpec: _reduce_type_variable,
}


class ByValue:
    """A mixin for picklers. A function keeps using its module's globals, in whichever process it is."""

    def is_importable(self, module: str) -> bool:
        """Whether the other process has this module's definitions."""
        return module in sys.modules and module not in rebuild.MAIN

    def goes_by_name(self, obj: Any) -> bool:
        module, name = getattr(obj, "__module__", None), getattr(obj, "__qualname__", None) or obj.__name__
        return (
            isinstance(module, str)
            and self.is_importable(module)
            and rebuild.find_by_name(module, name) is obj
        )

    def place_of(self, namespace: dict[str, Any]) -> Any:
        """The argument of rebuild.namespace that stands for a function's globals."""
        name = str(namespace.get("__name__"))
        if namespace is rebuild.program_globals():
            return "__main__"
        if self.is_importable(name) and getattr(sys.modules[name], "__dict__", None) is namespace:
            return name
        return self.private_place(namespace)

    def private_place(self, namespace: dict[str, Any]) -> Any:
        copies = vars(self).setdefault("_copies", {})
        return copies.setdefault(id(namespace), {"__name__": namespace.get("__name__")})

    def globals_to_send(self, place: Any, used: dict[str, Any]) -> dict[str, Any]:
        return {} if isinstance(place, str) else used

    def reduce_class(self, cls: type) -> Any:
        return rebuild.new_class, class_recipe(cls), class_state(cls), None, None, rebuild.fill_class

    def _reduce_function(self, function: types.FunctionType) -> Any:
        code, namespace = function.__code__, function.__globals__
        data, global_names, names = _analyse(code, id(code))
        used = {name: namespace[name] for name in global_names if name in namespace}
        place = self.place_of(namespace)
        attributes = {name: getattr(function, name) for name in _FUNCTION_ATTRIBUTES} | _annotations(function)
        source: Any = linecache.cache.get(code.co_filename, ())
        source = source if len(source) == 4 and source[1] is None else None  # no file has it
        state = (
            _submodules([*used.values()], names),
            place,
            self.globals_to_send(place, used),
            attributes,
            source,
        )
        return (
            rebuild.new_function,
            (data, place, function.__closure__),
            state,
            None,
            None,
            rebuild.fill_function,
        )

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is types.FunctionType:
            return NotImplemented if self.goes_by_name(obj) else self._reduce_function(obj)
        if issubclass(kind, type):
            is_pythons = obj.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
            return self.reduce_class(obj) if is_pythons and not self.goes_by_name(obj) else NotImplemented
        if reducer := _REDUCERS.get(kind):
            return reducer(obj)
        if kind in _NAMED_REDUCERS and not self.goes_by_name(obj):
            return _NAMED_REDUCERS[kind](obj)
        if issubclass(kind, types.ModuleType) and sys.modules.get(obj.__name__) is obj:
            return importlib.import_module, (vars(obj)["__name__"],)
        if obj is sys.stdout or obj is sys.stderr:
            return getattr, (sys, "stdout" if obj is sys.stdout else "stderr")
        return (getattr, _SINGLETONS[id(obj)]) if id(obj) in _SINGLETONS else NotImplemented


@functools.cache
def pickler_class(mixin: type, with_dill: bool = False) -> Any:
    """The pickler of `multiprocess` is dill's: slow, but it also takes locks, files and the like."""
    base = importlib.import_module("multiprocess.reduction").ForkingPickler if with_dill else pickle.Pickler
    return type(mixin.__name__, (mixin, base), {})

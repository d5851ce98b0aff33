"""cloudpickle, changed so that a function keeps using its module's globals in whichever process it is."""

from __future__ import annotations

import contextlib
import dataclasses
import dis
import enum
import functools
import inspect
import linecache
import marshal
import pickle
import sys
import threading
import types
import typing
from collections.abc import Callable, Iterable
from typing import Any

import cloudpickle
import numpy as np
from cloudpickle.cloudpickle import _class_setstate, _dynamic_class_reduce

from .._api.pickling import _Pickler as ArrayPickler
from . import definitions
from .channel import INLINE_BYTES, Parcel

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_GLOBAL_USES = {"LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_FUNCTION_ATTRIBUTES = "__name__ __qualname__ __module__ __doc__ __defaults__ __kwdefaults__ __dict__".split()  # noqa: SIM905
_LOCKS = {type(make()): make for make in (threading.Lock, threading.RLock)}
_SINGLETONS = {id(getattr(dataclasses, name)): name for name in ("MISSING", "_HAS_DEFAULT_FACTORY")}


class Computed:
    """Arrives as the result of a call."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._call = function, args

    def __reduce__(self) -> Any:
        return self._call


@functools.lru_cache(4096)
def _analyse(code: types.CodeType, _address: int) -> tuple[bytes, tuple[str, ...], tuple[str, ...]]:
    """The code's bytes, the globals that it uses, and all of its names. Equal code may be from two files."""
    used = [each.argval for each in dis.get_instructions(code) if each.opname in _GLOBAL_USES]
    names = code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        used += _analyse(inner, id(inner))[1]
        names += _analyse(inner, id(inner))[2]
    return marshal.dumps(code), tuple(dict.fromkeys(used)), tuple(dict.fromkeys(names))


def _submodules(values: Iterable[Any], names: tuple[str, ...]) -> list[types.ModuleType]:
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


def _new_function(code: types.CodeType, place: definitions.Place, cells: Any) -> types.FunctionType:
    return types.FunctionType(code, definitions.namespace(place), closure=cells)


def _fill_function(function: Any, state: tuple[Any, ...]) -> None:
    function.__globals__.update(state[0])
    for name, value in state[1].items():
        setattr(function, name, value)


def _reduce_code(code: types.CodeType) -> Any:
    """With its file's name, and the source of a notebook's cell, for tracebacks."""
    source: Any = linecache.cache.get(code.co_filename, ())
    return _new_code, (_analyse(code, id(code))[0], source if len(source) == 4 and not source[1] else None)


def _new_code(data: bytes, source: Any) -> Any:
    code = marshal.loads(data)
    if source:
        linecache.cache.setdefault(code.co_filename, source)
    return code


def _reduce_cell(cell: types.CellType) -> Any:
    try:
        return types.CellType, (), (None, {"cell_contents": cell.cell_contents})
    except ValueError:
        return types.CellType, ()


def _new_cached_function(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


_REDUCERS: dict[type, Callable[[Any], Any]] = {
    Computed: Computed.__reduce__,
    np.ndarray: ArrayPickler.reducer_override,
    types.CellType: _reduce_cell,
    types.CodeType: _reduce_code,
    typing.ParamSpec: lambda each: (typing.ParamSpec, (each.__name__,)),
    functools.cached_property: lambda each: (type(each), (each.func,), {"attrname": each.attrname}),
}


def split_class(cls: type) -> tuple[tuple[Any, Any], tuple[Any, dict[str, Any]]]:
    """A call that makes the class empty, and the state for `fill_class`."""
    make, arguments, (attributes, rest), *_ = _dynamic_class_reduce(cls)
    for name in "__slotnames__", "__annotations__", "__annotations_cache__":  # merely using it may add these
        attributes.pop(name, None)
    attributes.update(_annotations(cls))
    if not issubclass(cls, enum.Enum):
        arguments[3]["__qualname__"] = cls.__qualname__
        if "__slots__" in vars(cls) and not issubclass(cls, tuple):
            arguments[3]["__slots__"] = vars(cls)["__slots__"]
        return (make, arguments), ((attributes, rest), {})

    def own(values: dict[str, Any]) -> dict[str, Any]:
        def is_enums(name: str) -> bool:
            is_reserved = name[0] == name[-1] == "_" and name[:2] != "__" and name != "_missing_"
            return is_reserved or name in cls.__members__ or name.startswith("__new")

        return {name: value for name, value in values.items() if not is_enums(name)}

    arguments[3].update({name: each._value_ for name, each in cls.__members__.items()})
    members = {name: own(vars(each)) for name, each in cls.__members__.items()}
    return (make, arguments), ((own(attributes), rest), members)


def fill_class(cls: Any, state: tuple[Any, dict[str, Any]]) -> None:
    if cls in definitions.fixed:
        return
    _class_setstate(cls, state[0])
    for name, attributes in state[1].items():
        vars(cls[name]).update(attributes)


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles one value into `parcel`, or into `write` with all its buffers."""

    renews_locks = True  # an object with a lock arrives with a new one

    def __init__(self, write: Callable[[Any], None] | None = None) -> None:
        stream, buffers = self.parcel = Parcel([], [])

        def stays_in_band(buffer: pickle.PickleBuffer) -> bool:
            return len(buffer.raw()) < INLINE_BYTES or bool(buffers.append(buffer.raw()))  # type: ignore[func-returns-value]

        file = types.SimpleNamespace(write=write or stream.append)
        super().__init__(file, 5, None if write else stays_in_band)

    def pack(self, value: Any) -> Parcel:
        self.dump(value)
        return self.parcel

    def is_importable(self, module: str) -> bool:
        """Whether the other process has this module's definitions."""
        return module in sys.modules and module not in definitions.MAIN

    def goes_by_name(self, obj: Any) -> bool:
        module, name = str(getattr(obj, "__module__", "")), getattr(obj, "__qualname__", "")
        return self.is_importable(module) and definitions.find_by_name(module, name) is obj

    def place_of(self, namespace: dict[str, Any]) -> definitions.Place | None:
        """Where the other process keeps these globals; None to give the function a copy."""
        name = str(namespace.get("__name__"))
        if namespace is definitions.program_globals():
            return "__main__"
        is_its_own = self.is_importable(name) and getattr(sys.modules[name], "__dict__", None) is namespace
        return name if is_its_own else None

    def globals_to_send(self, place: definitions.Place, used: dict[str, Any]) -> dict[str, Any]:
        return {}

    def reduce_class(self, cls: type) -> Any:
        recipe, state = split_class(cls)
        return *recipe, state, None, None, fill_class

    def _reduce_function(self, function: Any) -> Any:
        code, namespace = function.__code__, function.__globals__
        if not (place := self.place_of(namespace)):
            return self._dynamic_function_reduce(function)
        _, global_names, names = _analyse(code, id(code))
        used = {name: namespace[name] for name in global_names if name in namespace}
        attributes = {name: getattr(function, name) for name in _FUNCTION_ATTRIBUTES} | _annotations(function)
        state = self.globals_to_send(place, used), attributes, _submodules(used.values(), names)
        return _new_function, (code, place, function.__closure__), state, None, None, _fill_function

    def reducer_override(self, obj: Any) -> Any:
        kind: Any = type(obj)
        if kind is types.FunctionType:
            return NotImplemented if self.goes_by_name(obj) else self._reduce_function(obj)
        if issubclass(kind, type):
            is_pythons = obj.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE
            by_value = is_pythons and not self.goes_by_name(obj)
            return self.reduce_class(obj) if by_value else super().reducer_override(obj)
        if reducer := _REDUCERS.get(kind):
            return reducer(obj)
        if kind is type(_analyse) and not self.goes_by_name(obj):
            return _new_cached_function, (obj.__wrapped__, obj.cache_parameters())
        if kind in _LOCKS and self.renews_locks:
            return _LOCKS[kind], ()
        if obj is sys.stdout or obj is sys.stderr:
            return getattr, (sys, "stdout" if obj is sys.stdout else "stderr")
        if (torch := sys.modules.get("torch")) and kind is torch.Tensor and not vars(obj):
            with contextlib.suppress(BufferError, RuntimeError, TypeError):  # NumPy has no such array
                if obj.nbytes >= 1 << 20 and obj.is_cpu and obj.is_contiguous() and not obj.is_neg():
                    return torch.from_numpy, (np.from_dlpack(obj),)
        return (getattr, (dataclasses, _SINGLETONS[id(obj)])) if id(obj) in _SINGLETONS else NotImplemented


def unpack(parts: list[Any]) -> Any:
    return pickle.loads(parts[0], buffers=parts[1:])

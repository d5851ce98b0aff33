"""Pickling what goes to a spawned rank, and what it hands back as instances of the caller's own classes."""

from __future__ import annotations

import contextlib
import importlib
import io
import pickle
import sys
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import Any

import dill


def _class_at(address: int, name: str) -> type | None:
    """A forked rank's class lies at the same address as the caller's."""
    seen: set[int] = set()
    waiting: list[type] = [object]
    while waiting:
        cls = waiting.pop()
        if id(cls) == address and cls.__qualname__ == name:
            return cls
        if id(cls) not in seen:
            seen.add(id(cls))
            waiting += type.__subclasses__(cls)
    return None


def _callers_class(address: int, name: str, copy: bytes | None) -> Any:
    cls = _class_at(address, name) or getattr(sys.modules["__main__"], name, None)
    if isinstance(cls, type):
        return cls
    if copy is None:
        raise pickle.UnpicklingError(f"class {name} exists only in the rank, and cannot be pickled")
    return dill.loads(copy)


class _ImportsModules:
    """dill would copy the contents of any module from outside site-packages."""

    def reducer_override(self, obj: Any) -> Any:
        if (
            isinstance(obj, ModuleType)
            and obj.__name__ != "__main__"
            and sys.modules.get(obj.__name__) is obj
        ):
            return importlib.import_module, (obj.__name__,)
        return NotImplemented


class _KeepsClasses(_ImportsModules):
    """dill would make a second class of one that cannot be imported, which no `except` clause matches."""

    def reducer_override(self, obj: Any) -> Any:
        if not isinstance(obj, type) or (obj.__module__ != "__main__" and "<locals>" not in obj.__qualname__):
            return super().reducer_override(obj)
        copy = None
        with contextlib.suppress(Exception):
            copy = dill.dumps(obj)
        return _callers_class, (id(obj), obj.__qualname__, copy)


class _FastPickler(_KeepsClasses, pickle.Pickler):
    pass


class _AblePickler(_KeepsClasses, dill.Pickler):  # type: ignore[misc]
    pass


class _CallPickler(_ImportsModules, dill.Pickler):  # type: ignore[misc]
    pass


def _dumps(value: Any) -> bytes:
    file = io.BytesIO()
    try:
        _FastPickler(file).dump(value)
    except Exception:
        file = io.BytesIO()
        _AblePickler(file).dump(value)
    return file.getvalue()


def _rebuild(cls: type[BaseException], args: tuple[Any, ...], attributes: dict[str, Any]) -> BaseException:
    error = cls.__new__(cls, *args)
    vars(error).update(attributes)
    return error


class _WithoutInit:
    """Pickle calls an exception's class with its `args`, which many classes do not expect."""

    def __init__(self, error: BaseException, attributes: dict[str, Any]) -> None:
        self._parts = type(error), error.args, attributes

    def __reduce__(self) -> Any:
        return _rebuild, self._parts


def pack_call(fn: Callable[..., Any], args: tuple[Any, ...]) -> bytes:
    """With the globals that `fn` uses, since a fresh interpreter cannot import a notebook."""
    file = io.BytesIO()
    _CallPickler(file, recurse=True).dump((fn, args))
    return file.getvalue()


def call_packed(data: bytes) -> Any:
    fn, args = dill.loads(data)
    return fn(*args)


def pack_result(result: Any) -> bytes:
    return _dumps((result, None))


def pack_error(error: BaseException) -> bytes:
    """As much of it as survives the trip, with its traceback as text."""
    text = "".join(traceback.format_exception(error))
    for form in (error, _WithoutInit(error, vars(error)), _WithoutInit(error, {})):
        with contextlib.suppress(Exception):
            data = _dumps((form, text))
            copy = unpack(data)[0]
            if form is not error or str(copy) == str(error):
                return data
    return _dumps((RuntimeError(f"{type(error).__name__}: {error}"), text))


def unpack(data: bytes) -> tuple[Any, str | None]:
    """A result and None, or an exception and its traceback."""
    contents: tuple[Any, str | None] = dill.loads(data)
    return contents

"""Pickles a rank's result or exception, which the caller gets as instances of its own classes."""

from __future__ import annotations

import contextlib
import io
import pickle
import sys
import traceback
from typing import Any

from . import by_value, rebuild


class RankTraceback(Exception):
    """Carries a rank's traceback, as the cause of its exception."""


def _callers_class(address: int, name: str, copy: bytes | None) -> Any:
    cls: object = rebuild.classes.get(address)  # in a rank that checks its own report
    if getattr(cls, "__qualname__", None) != name:
        cls = rebuild.class_at(address, name) or rebuild.find_by_name("__main__", name)
    if isinstance(cls, type):
        return cls
    if copy is None:
        raise pickle.UnpicklingError(f"class {name} exists only in the rank, and cannot be pickled")
    return pickle.loads(copy)


class _ReportPickler(by_value.ByValue):
    """A copy of a class would be a second class, which no `except` clause or `isinstance` matches."""

    def goes_by_name(self, obj: Any) -> bool:
        if not isinstance(obj, type) and getattr(obj, "__module__", None) == "__main__":
            return vars(sys.modules["__main__"]).get(obj.__name__) is obj
        return super().goes_by_name(obj)

    def reduce_class(self, cls: type) -> Any:
        copy = None
        if cls not in rebuild.addresses:
            with contextlib.suppress(Exception):
                copy = _dumps(cls, by_value.ByValue)
        return _callers_class, (rebuild.addresses.get(cls, id(cls)), cls.__qualname__, copy)


def _dumps(value: Any, mixin: type = _ReportPickler) -> bytes:
    try:
        by_value.pickler_class(mixin)(file := io.BytesIO(), by_value.PROTOCOL).dump(value)
    except Exception:
        by_value.pickler_class(mixin, with_dill=True)(file := io.BytesIO(), by_value.PROTOCOL).dump(value)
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


def pack_result(result: Any) -> bytes:
    return _dumps((result, None))


def pack_error(error: BaseException) -> bytes:
    """As much of it as survives the trip, with its traceback as text."""
    text = "".join(traceback.format_exception(error))
    for form in (error, _WithoutInit(error, vars(error)), _WithoutInit(error, {})):
        with contextlib.suppress(Exception):
            data = _dumps((form, text))
            copy = pickle.loads(data)[0]
            if form is not error or str(copy) == str(error):
                return data
    return _dumps((RuntimeError(f"{type(error).__name__}: {error}"), text))


def unpack(data: bytes | memoryview, rank: int) -> tuple[Any, BaseException | None]:
    """A result and None, or None and an exception."""
    value, text = pickle.loads(data)
    if text is None:
        return value, None
    cause = RankTraceback(f"on rank {rank}\n{text.rstrip()}")
    BaseException.__setattr__(value, "__cause__", cause)  # also in a frozen dataclass
    return None, value

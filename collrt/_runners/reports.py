"""Pickles a rank's result or exception, which the caller gets as instances of its own classes."""

import contextlib
import pickle
import sys
import traceback
from typing import Any

from . import definitions, pickling
from .channel import Parcel


class RankTraceback(Exception):
    """Carries a rank's traceback, as the cause of its exception."""


def _callers_class(address: int, name: str, copy: list[Any] | None) -> Any:
    cls: object = definitions.classes.get(address)  # in a rank that checks its own report
    if getattr(cls, "__qualname__", None) != name:
        cls = definitions.class_at(address, name) or definitions.find_by_name("__main__", name)
    if isinstance(cls, type):
        return cls
    if copy is None:
        raise pickle.UnpicklingError(f"class {name} exists only in the rank, and cannot be pickled")
    return pickling.unpack(copy)


def _in_one_piece(pickler: pickling.Pickler, value: Any) -> list[Any]:
    stream, buffers = pickler.pack(value)
    return [b"".join(stream), *map(bytearray, buffers)]


class ReportPickler(pickling.Pickler):
    """A copy of a class would be a second class, which no `except` clause or `isinstance` matches."""

    def __init__(self, *copied: type) -> None:
        super().__init__()
        self._copied = copied

    def goes_by_name(self, obj: Any) -> bool:
        if not isinstance(obj, type) and getattr(obj, "__module__", None) == "__main__":
            return vars(sys.modules["__main__"]).get(obj.__name__) is obj
        return super().goes_by_name(obj)

    def reduce_class(self, cls: type) -> Any:
        if cls in self._copied:
            return super().reduce_class(cls)
        copy = None
        if cls not in definitions.addresses:
            with contextlib.suppress(Exception):
                copy = _in_one_piece(ReportPickler(cls, *self._copied), cls)
        return _callers_class, (definitions.addresses.get(cls, id(cls)), cls.__qualname__, copy)


def _rebuild(cls: type[BaseException], args: tuple[Any, ...], attributes: dict[str, Any]) -> BaseException:
    error = cls.__new__(cls, *args)
    vars(error).update(attributes)
    return error


def pack_error(error: BaseException) -> Parcel:
    """As much of it as survives the trip, with its traceback as text."""
    text = "".join(traceback.format_exception(error))
    # Pickle calls an exception's class with its `args`, which many classes do not expect.
    without_init = [pickling.Computed(_rebuild, type(error), error.args, each) for each in (vars(error), {})]
    for form in error, *without_init:
        with contextlib.suppress(Exception):
            copy = pickling.unpack(_in_one_piece(pickler := ReportPickler(), (form, text)))[0]
            if form is not error or str(copy) == str(error):
                return pickler.parcel
    return ReportPickler().pack((RuntimeError(f"{type(error).__name__}: {error}"), text))


def unpack(parts: list[Any], rank: int) -> tuple[Any, BaseException | None]:
    """A result, which the rank has paired with None, and None; or None and an exception."""
    value, text = pickling.unpack(parts)
    if text is None:
        return value, None
    cause = RankTraceback(f"on rank {rank}\n{text.rstrip()}")
    BaseException.__setattr__(value, "__cause__", cause)  # also in a frozen dataclass
    return None, value

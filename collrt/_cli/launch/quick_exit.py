"""A forked rank ends as any Python program does, but leaves the preloaded modules standing.

Taking them apart would copy nearly every page that the rank shares with its peers, which takes longer than
the rest of a short job.
"""

import _io
import atexit
import contextlib
import ctypes
import gc
import sys
import weakref
from types import ModuleType
from typing import Any

_libc = ctypes.CDLL(None)


def _keep_forever(value: object) -> None:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def _open_files() -> list[Any]:
    """Among the objects that are not frozen."""
    return [each for each in gc.get_objects() if issubclass(type(each), _io._IOBase)]


def _flush(files: list[Any]) -> None:
    for file in files:
        with contextlib.suppress(Exception):  # closed, or not for writing
            file.flush()


class _LastFiles:
    """Finishes the files that outlive the program's modules, because a preloaded module holds them."""

    def __init__(self, files: list[Any]) -> None:
        self._files = [weakref.ref(file) for file in files]

    def __del__(self) -> None:
        files = [file for reference in self._files if (file := reference()) is not None]
        _flush(files)
        for file in files:
            if type(file).__module__ != "_io":  # such as a compressor, which has an ending to write
                with contextlib.suppress(Exception):
                    file.close()
        _flush(files)


class QuickExit:
    def __init__(self) -> None:
        self._own = sys.modules.keys() - {__name__, "contextlib"}  # these two are needed to the end
        self._preloaded: dict[str, object] = {}
        self._files: list[Any] = []
        atexit.register(self._at_exit)  # before the imports register theirs, so it runs after them

    def note_imports(self) -> None:
        self._preloaded = {name: module for name, module in sys.modules.items() if name not in self._own}
        self._preloaded.pop("__mp_main__", None)
        _keep_forever(self._preloaded)
        self._files = _open_files()
        _flush(self._files)  # or every rank would write what is buffered
        _libc.fflush(None)
        if "torch" in self._preloaded and hasattr(_libc, "on_exit"):
            # PyTorch's static destructors unregister every operator. Exit handlers run in reverse order,
            # so these two flush C's streams and end the process before the libraries' own begin.
            _libc.on_exit(_libc._exit, None)
            _libc["__cxa_atexit"](_libc.fflush, None, None)

    def _at_exit(self) -> None:
        files = [*self._files, *_open_files()]
        _flush(files)
        # Python collects the program's garbage, and then clears the modules that remain, the newest first.
        newest = sys.modules[f"{__name__}.files"] = ModuleType("files")
        vars(newest)["files"] = _LastFiles(files)
        _keep_forever(newest)
        for name in self._preloaded:
            sys.modules.pop(name, None)

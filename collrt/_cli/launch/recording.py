"""The temporary folders into which ranks log their calls for `--trace`."""

import os
from collections.abc import Callable

from .errors import LaunchError
from .rank import Rank


class Recording:
    def __init__(self, path: str) -> None:
        import tempfile

        self._path = path
        self._attempts: list[tuple[str, list[Rank]]] = []
        try:
            open(path, "a").close()  # find out now, not after the job
            self._root = tempfile.mkdtemp(prefix="collrt-trace-")
        except OSError as error:
            raise LaunchError(f"--trace: cannot write to {error.filename}: {error.strerror}") from None

    def new_folder(self, ranks: list[Rank]) -> str:
        """The folder for an attempt; `ranks` is read when the trace is saved."""
        folder = os.path.abspath(os.path.join(self._root, str(len(self._attempts))))
        os.mkdir(folder)
        self._attempts.append((folder, ranks))
        return folder

    def save(self, interrupted: Callable[[], bool]) -> str | None:
        """Write the trace, or return what went wrong."""
        import shutil

        from . import trace

        runs = [(folder, [rank.ended_ns for rank in ranks]) for folder, ranks in self._attempts]
        try:
            trace.write(self._path, runs, interrupted)
        except OSError as error:
            return f"cannot write {self._path}: {error.strerror}; the ranks' records stay in {self._root}"
        shutil.rmtree(self._root, ignore_errors=True)
        return None

"""The environment variables of the ranks."""

from __future__ import annotations

import _socket  # `socket` takes many times longer to import
import contextlib
import os

from . import mpi
from .options import Options

_LOOPBACK = "127.0.0.1"
_FALLBACK_PORT = 29500
_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_SKIP_BREAKPOINTS = f"{__package__}.breakpoints.skip"


def _free_port() -> int:
    try:
        with contextlib.closing(_socket.socket()) as probe:
            probe.bind((_LOOPBACK, 0))
            return int(probe.getsockname()[1])
    except OSError:  # a sandbox without a network, which collrt itself does not need
        return _FALLBACK_PORT


def _cpu_share(size: int) -> int:
    if len(os.sched_getaffinity(0)) < 2 * size:
        return 1  # whatever the quota is, so save the time of reading it
    from ..._platform import cpus

    return max(1, cpus.usable() // size)


def _inherited() -> dict[str, str]:
    """Our own variables, without those that would tie the ranks to a job that we are part of."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("TORCHELASTIC_")}
    for name in "RANK", "LOCAL_RANK":
        variables.pop(name, None)
    if "COLLRT_JOB" in variables:
        variables.pop("COLLRT_TRACE", None)
    if variables.get("PYTHONBREAKPOINT") == _SKIP_BREAKPOINTS:
        del variables["PYTHONBREAKPOINT"]
    return variables


class Environment:
    """The variables for one attempt at the job: those that all ranks have, and each rank's own."""

    def __init__(self, options: Options, restarts: int, board: str, trace_folder: str | None) -> None:
        self._stdin = options.stdin
        self._share = _cpu_share(options.size)
        self.common = {
            "PYTHONUNBUFFERED": "1",  # a pipe would make Python hold output back
            **_inherited(),
            "WORLD_SIZE": str(options.size),
            "LOCAL_WORLD_SIZE": str(options.size),
            "MASTER_ADDR": _LOOPBACK,
            "MASTER_PORT": str(_free_port()),
            "COLLRT_JOB": os.urandom(12).hex(),
            "COLLRT_BOARD": board,
            "COLLRT_RESTART_COUNT": str(restarts),
        }
        if trace_folder:
            self.common["COLLRT_TRACE"] = trace_folder
        if options.mpi:
            self.common = mpi.with_library(self.common, not options.no_python)
        if options.gloo:
            self.common["COLLRT_AS_GLOO"] = "1"

    def thread_counts(self, bound_to: set[int] | None) -> dict[str, str]:
        # The BLAS libraries follow OMP_NUM_THREADS, unless their own variable overrides it.
        if self.common.get("OMP_NUM_THREADS"):
            return {}
        threads = min(self._share, len(bound_to)) if bound_to else self._share
        return {name: str(threads) for name in _THREAD_COUNTS if not self.common.get(name)}

    def of_rank(self, rank: int, bound_to: set[int] | None) -> dict[str, str]:
        variables = {"RANK": str(rank), "LOCAL_RANK": str(rank), **self.thread_counts(bound_to)}
        if rank != self._stdin and "PYTHONBREAKPOINT" not in self.common:
            variables["PYTHONBREAKPOINT"] = _SKIP_BREAKPOINTS
        return variables

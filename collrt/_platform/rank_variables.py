"""The environment variables that the launcher, spawn and Pool all give their ranks."""

import _socket  # `socket` takes many times longer to import
import contextlib
from collections.abc import Mapping

_LOOPBACK = "127.0.0.1"
_FALLBACK_PORT = 29500
_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def _free_port() -> int:
    try:
        with contextlib.closing(_socket.socket()) as probe:
            probe.bind((_LOOPBACK, 0))
            return int(probe.getsockname()[1])
    except OSError:  # a sandbox without a network, which collrt itself does not need
        return _FALLBACK_PORT


def for_torch() -> dict[str, str]:
    """What `init_process_group` needs beside the rank and the size. Call it once for each job."""
    return {"MASTER_ADDR": _LOOPBACK, "MASTER_PORT": str(_free_port())}


def thread_counts(given: Mapping[str, str], threads: int) -> dict[str, str]:
    """The limits that the user has not given. BLAS follows OMP_NUM_THREADS, unless its own is set."""
    if given.get("OMP_NUM_THREADS"):
        return {}
    return {name: str(threads) for name in _THREAD_COUNTS if not given.get(name)}

"""How long a call takes: the median of a few batches, each as slow as its slowest rank."""

import statistics
import time

from .adapters import Adapter
from .data import Call

BATCHES = 5
BATCH_SECONDS = 0.03


def microseconds(
    library: Adapter, call: Call, batch_seconds: float = BATCH_SECONDS, local: bool = False
) -> float:
    """All ranks call this together. A `local` call does not wait for other ranks by itself."""

    def seconds_each(repeats: int, until_all_end: bool = False) -> float:
        library.barrier()
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        if until_all_end:  # or ranks that share a core would take turns, each with its own short time
            library.barrier()
        return library.maximum(time.perf_counter() - start) / repeats

    repeats = 1
    while (once := seconds_each(repeats)) * repeats < batch_seconds / 4:
        repeats *= 4
    repeats = max(1, int(batch_seconds / once))
    return 1e6 * statistics.median(seconds_each(repeats, local) for _ in range(BATCHES))

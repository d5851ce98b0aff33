"""Check, then time, each case of the plan. Rank 0 prints one `RESULT {json}` line per case."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from typing import Any

from .adapters import Adapter, Unsupported, join
from .cases import Cases, sweeps
from .data import Data
from .timing import microseconds

WARM_UP_CALLS = 20  # Open MPI opens its fast path after 16
WARM_UP_ELEMENTS = 16


def _warm_up(library: Adapter, op: str, dtype: str, reduction: str) -> Cases:
    refusals: tuple[type[Exception], ...] = (ImportError, *library.refusals)  # ImportError: no ml_dtypes
    try:
        cases = Cases(library, Data(dtype, reduction, library.size))
        call = cases.build(op, WARM_UP_ELEMENTS).call
        call()
    except refusals as error:
        raise Unsupported(str(error).strip().partition("\n")[0]) from error
    for _ in range(WARM_UP_CALLS - 1):
        call()
    return cases


def _measure(cases: Cases, op: str, size: int, batch_seconds: float) -> dict[str, Any]:
    library, dtype = cases.library, cases.data.dtype
    case = cases.build(op, size // dtype.itemsize)
    case.call()
    if not all(cases.data.agree(result, expected) for result, expected in case.checks):
        sys.exit(f"wrong result from {op} of {size} bytes of {dtype} on rank {library.rank}")
    cost = microseconds(library, case.call, batch_seconds, local=op == "copy")
    return {"microseconds": cost, "bus_bytes": case.bus_elements * dtype.itemsize}


def results(library: Adapter, plan: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for op, dtype, sizes in sweeps(plan):
        keys = [{"op": op, "dtype": dtype, "bytes": size} for size in sizes]
        try:
            cases = _warm_up(library, op, dtype, plan["reduction"])
        except Unsupported as error:
            yield from (key | {"unsupported": str(error)} for key in keys)
        else:
            for key, size in zip(keys, sizes, strict=True):
                yield key | _measure(cases, op, size, plan["batch_seconds"])


def main() -> None:
    plan = json.loads(sys.argv[1])
    library = join(plan["api"], plan["shared"], plan["async"])
    for result in results(library, plan):
        if library.rank == 0:
            print(f"RESULT {json.dumps(result | {'version': library.version})}", flush=True)
    library.barrier()


if __name__ == "__main__":
    main()

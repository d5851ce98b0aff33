"""Check, then time, each case of the plan. Rank 0 prints one `RESULT {json}` line per case."""

import importlib
import json
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from .adapters import Adapter, Unsupported, join
from .cases import Case, Cases, sweeps
from .data import Call, Data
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


def _added_by_the_call(cases: Cases, case: Case, batch_seconds: float) -> float:
    """In a loop that writes the inputs and reads the results, as programs do."""
    inputs, results = cases.inputs, [result for result, _ in case.checks if result.size]

    def step(call: Call) -> None:
        for array in inputs:
            array.fill(1)
        call()
        for array in results:
            array.max()

    costs = [microseconds(cases.library, partial(step, call), batch_seconds) for call in (case.call, int)]
    return max(costs[0] - costs[1], costs[0] / 20)  # below a twentieth, the difference is noise


def _measure(cases: Cases, op: str, size: int, plan: dict[str, Any]) -> dict[str, Any]:
    library, dtype = cases.library, cases.data.dtype
    case = cases.build(op, size // dtype.itemsize)
    returned = case.call()
    checks = case.checks if case.returns is None else [(np.asarray(returned), case.returns)]
    if not all(cases.data.agree(result, expected) for result, expected in checks):
        sys.exit(f"wrong result from {op} of {size} bytes of {dtype} on rank {library.rank}")
    if plan.get("live") and op != "copy":
        cost = _added_by_the_call(cases, case, plan["batch_seconds"])
    else:
        cost = microseconds(library, case.call, plan["batch_seconds"], local=op == "copy")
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
                yield key | _measure(cases, op, size, plan)


def _report(library: Adapter, result: dict[str, Any]) -> None:
    if library.rank == 0:
        print(f"RESULT {json.dumps(result | {'version': library.version})}", flush=True)


def main() -> None:
    plan = json.loads(sys.argv[1])
    if plan.get("suite"):
        suite = importlib.import_module(f".suites.{plan['suite']}", __package__)
        programs = suite.programs(plan["library"], plan["ranks"], plan["sizes"])
        for name, size, call, correct, library in programs:
            if not correct:
                sys.exit(f"wrong result from {name} of {size} bytes on rank {library.rank}")
            cost = microseconds(library, call, plan["batch_seconds"])
            _report(library, {"op": name, "dtype": "", "bytes": size, "microseconds": cost, "bus_bytes": 0})
    else:
        library = join(plan["api"], plan["shared"], plan["async"])
        for result in results(library, plan):
            _report(library, result)
    library.barrier()


if __name__ == "__main__":
    main()

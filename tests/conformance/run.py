"""Run the conformance suite as one rank of a job: collrt-launch -n 3 tests/conformance/run.py [filter ...]"""

import argparse
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from conformance import (  # noqa: F401 (importing them registers their checks)
    checks_arrays,
    checks_errors,
    checks_groups,
    checks_matching,
    checks_messages,
    checks_reductions,
    checks_values,
)
from conformance.trial import CHECKS, Trial, case

import collrt


def run_checks(filters=(), *, fake=False, hosts=False, verbose=False):
    """Run the checks whose names hold one of `filters`, or all, and return the names of those that ran."""
    world, passed = collrt.init(), []
    for name, check in CHECKS.items():
        wanted = not filters or any(part in name for part in filters)
        if wanted and world.size >= check.ranks and (check.fake or not fake):
            started = time.monotonic()
            with case(f"{name}, rank {world.rank} of {world.size}"):
                check(Trial(world, name, fake=fake, hosts=hosts))
                collrt.barrier()
            passed.append(name)
            if verbose and world.rank == 0:
                print(f"ok {name} ({time.monotonic() - started:.2f} s)", flush=True)
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filters", nargs="*", help="run only the checks whose names hold one of these")
    parser.add_argument("--hosts", action="store_true", help="use floats whose sums are exact in any order")
    parser.add_argument("--timeout", type=float, default=45, help="seconds until a stuck call fails")
    options = parser.parse_args()
    world = collrt.init(timeout=options.timeout)
    passed = run_checks(options.filters, hosts=options.hosts, verbose=True)
    if not passed:
        sys.exit(f"no check matches; there are: {', '.join(CHECKS)}")
    if world.rank == 0:
        print(f"{len(passed)} checks passed on {world.size} ranks")


if __name__ == "__main__":
    main()

"""`--report`: time every algorithm on this machine, so that its owner can check the default's choices."""

import contextlib
import dataclasses
import os
from pathlib import Path
from typing import Any

from ..._platform.cpus import usable
from .libraries import Library
from .report import Report

FORCED = ("oneshot", "twoshot", "tree", "chain")
_LEVELS = {
    "sockets": "topology/core_siblings_list",
    "cache_domains": "cache/index3/shared_cpu_list",
    "cores": "topology/thread_siblings_list",
}


@dataclasses.dataclass(frozen=True)
class Algorithm(Library):
    """collrt with one value of COLLRT_ALGORITHM. Ranks are bound, or the topology would not be used."""

    algorithm: str = "auto"

    @property
    def label(self) -> str:
        return self.algorithm

    def launch(self, ranks: int, program: list[str]) -> tuple[list[str], dict[str, str]]:
        binding = ["--bind", "core"] if ranks <= usable() else []
        command, environment = super().launch(ranks, [*binding, *program])
        return command, environment | {"COLLRT_ALGORITHM": self.algorithm}


def defaults() -> dict[str, str]:
    """The options that `--report` changes. The rank counts double up to one for each CPU."""
    cpus = max(usable(), 2)
    counts = [*(1 << power for power in range(1, cpus.bit_length())), cpus]
    return {
        "ranks": ",".join(map(str, counts)),
        "ops": "barrier,broadcast,all_reduce,reduce_scatter",
        "sizes": "64:4M",
    }


def contenders(shared: bool, asynchronous: bool) -> tuple[Library, list[Library]]:
    default = Algorithm("collrt", shared=shared, asynchronous=asynchronous)
    return default, [dataclasses.replace(default, algorithm=name) for name in FORCED]


def topology(folder: Path = Path("/sys/devices/system/cpu")) -> dict[str, Any]:
    """The kernel's lists of the CPUs that share each socket, L3 cache and core, and the settings in force."""
    allowed = sorted(os.sched_getaffinity(0))
    found: dict[str, Any] = {"allowed_cpus": allowed}
    for level, name in _LEVELS.items():
        lists = []
        for cpu in allowed:
            with contextlib.suppress(OSError):
                lists.append((folder / f"cpu{cpu}" / name).read_text().strip())
        found[level] = list(dict.fromkeys(lists))
    names = ("COLLRT_TOPOLOGY", "COLLRT_RING_BYTES", "COLLRT_SINGLE_COPY", "COLLRT_KERNELS")
    return found | {"settings": {name: os.environ[name] for name in names if os.environ.get(name)}}


def with_topology(report: Report) -> Report:
    """Each case also names its fastest algorithm."""
    cases = [
        case | {"fastest": min(case["microseconds"], key=case["microseconds"].get, default=None)}
        for case in report["cases"]
    ]
    return report | {"topology": topology(), "cases": cases}

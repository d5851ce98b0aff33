"""Chooses each rank's CPUs for `--bind`, among those that the launcher itself may use."""

import contextlib

_SYSTEM = "/sys/devices/system"
_CORE = "topology/thread_siblings_list"
# A socket, a level-3 cache, a level-2 cache (indexes 0 and 1 are the two of level 1), a core.
_LEVELS = (
    "topology/core_siblings_list",
    "cache/index3/shared_cpu_list",
    "cache/index2/shared_cpu_list",
    _CORE,
)


def _read_cpus(path: str) -> set[int]:
    """Read a list such as 0-3,8; a missing file is an empty one."""
    cpus: set[int] = set()
    with contextlib.suppress(OSError, ValueError), open(path) as file:
        for part in file.read().split(","):
            low, _, high = part.partition("-")
            cpus.update(range(int(low), int(high or low) + 1))
    return cpus


def _nodes(allowed: set[int], system: str) -> list[set[int]]:
    numbers = sorted(_read_cpus(f"{system}/node/online"))
    nodes = [_read_cpus(f"{system}/node/node{number}/cpulist") & allowed for number in numbers]
    return [node for node in (*nodes, allowed.difference(*nodes)) if node]


def _split(places: list[set[int]], system: str, sharers: str) -> list[set[int]]:
    """Divide each place among the CPUs that the file `sharers` lists together. No file divides nothing."""
    parts: list[set[int]] = []
    for place in places:
        by_list: dict[frozenset[int], set[int]] = {}
        for cpu in sorted(place):
            listed = _read_cpus(f"{system}/cpu/cpu{cpu}/{sharers}") or ({cpu} if sharers == _CORE else ())
            by_list.setdefault(frozenset(listed), set()).add(cpu)
        parts += by_list.values()
    return parts


def _cores(allowed: set[int], system: str) -> list[set[int]]:
    """The hardware threads of each core, in an order that keeps every node and cache domain together."""
    places = _nodes(allowed, system)
    for sharers in _LEVELS:
        places = _split(places, system, sharers)
    return places


def plan(kind: str, size: int, allowed: set[int], system: str = _SYSTEM) -> list[set[int]]:
    """The CPUs of each rank. Neighbouring ranks get neighbouring CPUs."""
    if kind == "numa":
        places = [node for node in _nodes(allowed, system) for _ in node]  # a node's share follows its CPUs
    else:
        cores = _cores(allowed, system)
        if size <= len(cores):
            return cores[:size]
        places = [{cpu} for core in cores for cpu in sorted(core)]
    return [places[rank * len(places) // size] for rank in range(size)]

"""Reductions across hosts.

Each host reduces its members' arrays into its leader's, in rank order. Each leader then collects one slice of
all hosts' partial results, reduces them in host order, and sends the slice to whoever needs it. A host sends
2 (H - 1) / H of an all-reduced array, however many ranks it has.
"""

from collections.abc import Iterator

import numpy as np

from ... import _native
from .arithmetic import Arithmetic
from .hierarchy import NOTHING, Hierarchy
from .link import INLINE_BYTES, Bytes
from .moves import exchange_pieces
from .plan import Plan
from .streams import Joined, cut, cut_evenly, total_size

_TILE_BYTES_PER_HOST = 8 << 20  # bounds a leader's scratch memory; each tile costs a handshake on the link
_MAX_TILE_BYTES = 64 << 20


def _columns_by_type(hierarchy: Hierarchy, plan: Plan) -> Iterator[tuple[Arithmetic, list[int]]]:
    """The arrays of a coalesced call travel together where they have one dtype."""
    columns: dict[tuple[str, int], list[int]] = {}
    for column, element in enumerate(plan.types):
        columns.setdefault(element, []).append(column)
    for element, alike in columns.items():
        yield Arithmetic(*element, plan.reduction, len(hierarchy.ranks)), alike


def _tiles(hierarchy: Hierarchy, data: Bytes) -> list[Bytes]:
    step = min(_TILE_BYTES_PER_HOST * len(hierarchy.hosts), _MAX_TILE_BYTES)
    return [data[start : start + step] for start in range(0, data.size, step)]


def _reduce_within_host(hierarchy: Hierarchy, math: Arithmetic, data: Bytes, overwrite: bool) -> Bytes:
    """The host's partial result, on its leader."""
    partial = math.widen(data)
    if hierarchy.leads and partial is data and not overwrite:
        partial = data.copy()
    hierarchy.within_host(_native.reduce, math.typed(partial), hierarchy.leader, math.reduction)
    return partial


def _reduce_between_hosts(hierarchy: Hierarchy, math: Arithmetic, slices: list[Bytes], result: Bytes) -> None:
    """Send each host its slice of this host's partial result, and reduce all hosts' parts of its own."""
    own = slices[hierarchy.host]
    partials = [own if host == hierarchy.host else np.empty_like(own) for host in range(len(hierarchy.hosts))]
    hierarchy.between_hosts(dict(enumerate(slices)), dict(enumerate(partials)))
    math.finish(hierarchy.local, result, partials)


def _all_reduce_tile(hierarchy: Hierarchy, math: Arithmetic, tile: Bytes, agreed: bool) -> None:
    partial, hosts = _reduce_within_host(hierarchy, math, tile, overwrite=agreed), len(hierarchy.hosts)
    if hierarchy.leads and (not agreed or (hosts == 2 and not math.widens)):
        _reduce_between_hosts(hierarchy, math, [partial] * hosts, tile)  # two rounds would save no time
    elif hierarchy.leads:
        results = cut_evenly(tile, hosts)
        slices = cut_evenly(partial, hosts, math.growth)
        _reduce_between_hosts(hierarchy, math, slices, results[hierarchy.host])
        hierarchy.gather_between_hosts(results)
    hierarchy.within_host(_native.broadcast, tile, hierarchy.leader)


def all_reduce(hierarchy: Hierarchy, plan: Plan) -> None:
    arrays = plan.stream(plan.send)
    # A small call's data does the agreeing, since its header bears the call's signature.
    agreed = not 0 < total_size(arrays) <= INLINE_BYTES
    if agreed:
        hierarchy.agree()
    for math, columns in _columns_by_type(hierarchy, plan):
        joined = Joined([arrays[column] for column in columns])
        for tile in _tiles(hierarchy, joined.read()):
            _all_reduce_tile(hierarchy, math, tile, agreed)
        joined.write_back()


def reduce(hierarchy: Hierarchy, plan: Plan) -> None:
    ((math, _),) = _columns_by_type(hierarchy, plan)
    root_host, hosts = hierarchy.host_of(plan.root), len(hierarchy.hosts)
    for tile in _tiles(hierarchy, plan.send[0][0]):
        partial, result = _reduce_within_host(hierarchy, math, tile, overwrite=False), NOTHING
        if hierarchy.leads:
            result = np.empty_like(tile)
            results = cut_evenly(result, hosts)
            slices = cut_evenly(partial, hosts, math.growth)
            _reduce_between_hosts(hierarchy, math, slices, results[hierarchy.host])
            collected = dict(enumerate(results)) if hierarchy.host == root_host else {}
            hierarchy.between_hosts({root_host: results[hierarchy.host]}, collected)
        pieces = [result if member == plan.root else NOTHING for member in hierarchy.neighbours]
        hierarchy.scatter_within_host(pieces, tile if hierarchy.member == plan.root else NOTHING)


def reduce_scatter(hierarchy: Hierarchy, plan: Plan) -> None:
    outputs = plan.stream(plan.recv)
    for math, columns in _columns_by_type(hierarchy, plan):
        streams = [plan.stream(plan.send, member) for member in range(len(hierarchy.ranks))]
        inputs = [[stream[column] for column in columns] for stream in streams]
        sizes = [[total_size(inputs[member]) for member in members] for members in hierarchy.hosts]
        by_host = Joined([part for host in hierarchy.hosts for member in host for part in inputs[member]])
        partial, pieces = _reduce_within_host(hierarchy, math, by_host.read(), overwrite=False), []
        if hierarchy.leads:
            result = np.empty(sum(sizes[hierarchy.host]), np.uint8)
            slices = cut(partial, (sum(host) * math.growth for host in sizes))
            _reduce_between_hosts(hierarchy, math, slices, result)
            pieces = cut(result, sizes[hierarchy.host])
        own = Joined([outputs[column] for column in columns])
        hierarchy.scatter_within_host(pieces, own.whole)
        own.write_back()


def scan(hierarchy: Hierarchy, plan: Plan) -> None:
    """Each member computes every prefix of one slice, which keeps rank order across hosts."""
    ((math, _),) = _columns_by_type(hierarchy, plan)
    everyone, exclusive = range(len(hierarchy.ranks)), plan.kind != "scan"
    for tile in _tiles(hierarchy, plan.send[0][0]):
        slices = cut_evenly(tile, len(everyone))
        rows = np.empty((len(everyone) + exclusive, slices[hierarchy.member].size), np.uint8)
        own, terms = [(piece, 0) for piece in slices], [(row, 0) for row in rows[int(exclusive) :]]
        exchange_pieces(hierarchy, own, terms, everyone, everyone)
        math.accumulate(hierarchy.local, rows[int(exclusive) :])
        if exclusive:
            identity = np.zeros(plan.types[0][1], np.uint8)
            hierarchy.within_host(math.scan_exclusively, identity)
            hierarchy.within_host(_native.broadcast, identity, hierarchy.leader)
            rows[0].reshape(-1, identity.size)[:] = identity
        exchange_pieces(hierarchy, [(rows[member], 0) for member in everyone], own, everyone, everyone)

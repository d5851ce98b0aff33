"""Reductions across hosts.

Each host folds its members' arrays into its leader's, in rank order. Each leader then collects one slice of
all hosts' partial results, folds them in host order, and sends the slice to whoever needs it. A host sends
2 (H - 1) / H of an all-reduced array, however many ranks it has.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ... import _native
from .arithmetic import Arithmetic
from .link import Bytes
from .notes import INLINE_BYTES
from .plan import Plan
from .streams import Joined, cut, cut_evenly, total_size
from .team import NOTHING, Team

_TILE_BYTES_PER_HOST = 8 << 20  # bounds a leader's scratch memory; each tile costs a handshake on the link
_MAX_TILE_BYTES = 64 << 20


def _columns_by_type(team: Team, plan: Plan) -> Iterator[tuple[Arithmetic, list[int]]]:
    """The arrays of a coalesced call travel together where they have one dtype."""
    columns: dict[tuple[str, int], list[int]] = {}
    for column, element in enumerate(plan.types):
        columns.setdefault(element, []).append(column)
    for element, alike in columns.items():
        yield Arithmetic(*element, plan.reduction, len(team.ranks)), alike


def _tiles(team: Team, data: Bytes) -> list[Bytes]:
    step = min(_TILE_BYTES_PER_HOST * len(team.hosts), _MAX_TILE_BYTES)
    return [data[start : start + step] for start in range(0, data.size, step)]


def _fold_host(team: Team, math: Arithmetic, data: Bytes, overwrite: bool) -> Bytes:
    """The host's partial result, on its leader."""
    partial = math.widen(data)
    if team.leads and partial is data and not overwrite:
        partial = data.copy()
    team.within_host(_native.reduce, math.typed(partial), team.leader, math.reduction)
    return partial


def _fold_hosts(team: Team, math: Arithmetic, slices: list[Bytes], result: Bytes) -> None:
    """Send each host its slice of this host's partial result, and fold what all hosts have of this one's."""
    own = slices[team.host]
    partials = [own if host == team.host else np.empty_like(own) for host in range(len(team.hosts))]
    team.between_hosts(dict(enumerate(slices)), dict(enumerate(partials)))
    math.finish(team.local, result, partials)


def _all_reduce_tile(team: Team, math: Arithmetic, tile: Bytes, agreed: bool) -> None:
    partial, hosts = _fold_host(team, math, tile, overwrite=agreed), len(team.hosts)
    if team.leads and (not agreed or (hosts == 2 and not math.widens)):
        _fold_hosts(team, math, [partial] * hosts, tile)  # one round, since two would save no time
    elif team.leads:
        results = cut_evenly(tile, hosts)
        _fold_hosts(team, math, cut_evenly(partial, hosts, math.growth), results[team.host])
        team.between_hosts(dict.fromkeys(team.other_hosts, results[team.host]), dict(enumerate(results)))
    team.within_host(_native.broadcast, tile, team.leader)


def all_reduce(team: Team, plan: Plan) -> None:
    arrays = plan.stream(plan.send)
    # A small call's data does the agreeing, since every note bears the call's signature.
    agreed = not 0 < total_size(arrays) <= INLINE_BYTES
    if agreed:
        team.agree()
    for math, columns in _columns_by_type(team, plan):
        joined = Joined([arrays[column] for column in columns])
        for tile in _tiles(team, joined.read()):
            _all_reduce_tile(team, math, tile, agreed)
        joined.write_back()


def reduce(team: Team, plan: Plan) -> None:
    ((math, _),) = _columns_by_type(team, plan)
    root_host, hosts = team.host_of(plan.root), len(team.hosts)
    for tile in _tiles(team, plan.send[0][0]):
        partial, result = _fold_host(team, math, tile, overwrite=False), NOTHING
        if team.leads:
            result = np.empty_like(tile)
            results = cut_evenly(result, hosts)
            _fold_hosts(team, math, cut_evenly(partial, hosts, math.growth), results[team.host])
            collected = dict(enumerate(results)) if team.host == root_host else {}
            team.between_hosts({root_host: results[team.host]}, collected)
        pieces = [result if member == plan.root else NOTHING for member in team.neighbours]
        team.hand_out(pieces, tile if team.member == plan.root else NOTHING)


def reduce_scatter(team: Team, plan: Plan) -> None:
    outputs = plan.stream(plan.recv)
    for math, columns in _columns_by_type(team, plan):
        inputs = [
            [plan.send[member * plan.width + c][0] for c in columns] for member in range(len(team.ranks))
        ]
        sizes = [[total_size(inputs[member]) for member in members] for members in team.hosts]
        by_host = Joined([part for members in team.hosts for member in members for part in inputs[member]])
        partial, pieces = _fold_host(team, math, by_host.read(), overwrite=False), []
        if team.leads:
            result = np.empty(sum(sizes[team.host]), np.uint8)
            _fold_hosts(team, math, cut(partial, (sum(host) * math.growth for host in sizes)), result)
            pieces = cut(result, sizes[team.host])
        own = Joined([outputs[column] for column in columns])
        team.hand_out(pieces, own.whole)
        own.write_back()

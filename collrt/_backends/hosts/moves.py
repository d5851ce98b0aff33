"""The collectives that only move data across hosts."""

from __future__ import annotations

import numpy as np

from ... import _native
from .notes import INLINE_BYTES
from .plan import Plan
from .streams import Joined, cut, cut_evenly, total_size
from .team import Team


def broadcast(team: Team, plan: Plan) -> None:
    """A large array leaves its host once: each other host gets a slice, and passes it to the rest."""
    data, source = plan.send[0][0], team.host_of(plan.root)
    takers = [host for host in range(len(team.hosts)) if host != source]
    in_slices = data.size > INLINE_BYTES and len(takers) > 1
    slices = dict(
        zip(takers, cut_evenly(data, len(takers)) if in_slices else [data] * len(takers), strict=True)
    )
    if team.host == source:
        team.within_host(_native.broadcast, data, team.ranks[plan.root])
        if team.leads:
            team.between_hosts(slices, {})
        return
    if team.leads:
        team.between_hosts({}, {source: slices[team.host]})
        if in_slices:
            team.between_hosts(dict.fromkeys(takers, slices[team.host]), slices)
    team.within_host(_native.broadcast, data, team.leader)


def all_gather(team: Team, plan: Plan) -> None:
    """Gather within each host, swap the hosts' blocks, and spread the other hosts' blocks within each."""
    streams = [[plan.stream(plan.recv, member) for member in members] for members in team.hosts]
    sizes = [[total_size(stream) for stream in host] for host in streams]
    output = Joined([part for host in streams for stream in host for part in stream])
    blocks = cut(output.whole, map(sum, sizes))
    own = Joined(plan.stream(plan.send)).read()
    team.within_host(_native.all_gather, cut(blocks[team.host], sizes[team.host]), own)
    if team.leads:
        team.between_hosts(dict.fromkeys(team.other_hosts, blocks[team.host]), dict(enumerate(blocks)))
    start = total_size(blocks[: team.host])
    for others in (output.whole[:start], output.whole[start + blocks[team.host].size :]):
        team.within_host(_native.broadcast, others, team.leader)
    output.write_back()


def exchange(team: Team, plan: Plan) -> None:
    """All-to-all, gather and scatter. No piece has two receivers, so each goes straight to its own."""
    sent, expected = [plan.send[m] for m in team.neighbours], [plan.recv[m] for m in team.neighbours]
    announced = np.empty((len(sent), 2), np.uint64)
    team.within_host(
        _native.all_to_all_single, announced, np.array([(data.size, form) for data, form in sent], np.uint64)
    )
    for span, peer, (nbytes, form) in zip(expected, team.local.ranks, announced.tolist(), strict=True):
        team.check_piece(span, peer, nbytes, form)

    afar = [member for host in team.other_hosts for member in team.hosts[host]]
    if plan.root >= 0:  # the signature covers these sizes, so an empty piece needs no note
        sends = {team.ranks[m]: plan.send[m] for m in afar if plan.send[m][0].size}
        receives = {team.ranks[m]: plan.recv[m] for m in afar if plan.recv[m][0].size}
    else:
        sends, receives = ({team.ranks[m]: side[m] for m in afar} for side in (plan.send, plan.recv))
    transfers = team.start(sends, receives)
    team.within_host(_native.all_to_all, [data for data, _ in expected], [data for data, _ in sent])
    team.finish(transfers)

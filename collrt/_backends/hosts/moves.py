"""The collectives that only move data across hosts."""

from collections.abc import Iterable

from ... import _native
from .hierarchy import Hierarchy
from .link import INLINE_BYTES
from .plan import Plan, Span
from .streams import Joined, cut, cut_evenly, total_size


def broadcast(hierarchy: Hierarchy, plan: Plan) -> None:
    """A large array leaves its host once: each other host gets a slice, and passes it to the rest."""
    data, source = plan.send[0][0], hierarchy.host_of(plan.root)
    takers = [host for host in range(len(hierarchy.hosts)) if host != source]
    in_slices = data.size > INLINE_BYTES and len(takers) > 1
    pieces = cut_evenly(data, len(takers)) if in_slices else [data] * len(takers)
    slices = dict(zip(takers, pieces, strict=True))
    if hierarchy.host == source:
        hierarchy.within_host(_native.broadcast, data, hierarchy.ranks[plan.root])
        if hierarchy.leads:
            hierarchy.between_hosts(slices, {})
        return
    if hierarchy.leads:
        hierarchy.between_hosts({}, {source: slices[hierarchy.host]})
        if in_slices:
            hierarchy.between_hosts(dict.fromkeys(takers, slices[hierarchy.host]), slices)
    hierarchy.within_host(_native.broadcast, data, hierarchy.leader)


def all_gather(hierarchy: Hierarchy, plan: Plan) -> None:
    """Gather within each host, swap the hosts' blocks, and spread the other hosts' blocks within each."""
    streams = [[plan.stream(plan.recv, member) for member in members] for members in hierarchy.hosts]
    sizes = [[total_size(stream) for stream in host] for host in streams]
    output = Joined([part for host in streams for stream in host for part in stream])
    blocks = cut(output.whole, map(sum, sizes))
    own = Joined(plan.stream(plan.send)).read()
    hierarchy.within_host(_native.all_gather, cut(blocks[hierarchy.host], sizes[hierarchy.host]), own)
    if hierarchy.leads:
        hierarchy.gather_between_hosts(blocks)
    start = total_size(blocks[: hierarchy.host])
    for others in (output.whole[:start], output.whole[start + blocks[hierarchy.host].size :]):
        hierarchy.within_host(_native.broadcast, others, hierarchy.leader)
    output.write_back()


def exchange(hierarchy: Hierarchy, plan: Plan) -> None:
    """All-to-all, gather and scatter."""
    everyone, root = range(len(hierarchy.ranks)), [plan.root]
    leaves = everyone if hierarchy.member == plan.root else []
    rooted = {"gather": (root, leaves), "scatter": (leaves, root)}
    targets, sources = rooted.get(plan.kind, (everyone, everyone))
    exchange_pieces(hierarchy, plan.send, plan.recv, targets, sources)


def exchange_pieces(
    hierarchy: Hierarchy, send: list[Span], recv: list[Span], targets: Iterable[int], sources: Iterable[int]
) -> None:
    """No piece has two receivers, so each goes straight to its own, which checks its size and form."""
    sent, expected = [send[m] for m in hierarchy.neighbours], [recv[m] for m in hierarchy.neighbours]
    hierarchy.check_neighbours(sent, expected)
    near = set(hierarchy.neighbours)
    sends = {hierarchy.ranks[m]: send[m] for m in targets if m not in near}
    receives = {hierarchy.ranks[m]: recv[m] for m in sources if m not in near}
    works = hierarchy.start_checked(sends, receives)
    hierarchy.within_host(_native.all_to_all, [data for data, _ in expected], [data for data, _ in sent])
    for work in works:
        work.wait()

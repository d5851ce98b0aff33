"""Every way in which a rank can wait for the last rank of a group, who never comes."""

import asyncio
import concurrent.futures
import time

import numpy as np

import collrt
from collrt import functional

LARGE = 1 << 20  # float32 elements: more than a ring holds, and enough for a rendezvous


def small(count=6):
    return np.arange(count, dtype=np.float32)


def large():
    return np.zeros(LARGE, np.float32)


def shared():
    return collrt.zeros(LARGE, np.float32)


def pieces(group):
    return [small() for _ in group.ranks]


def pending(group):
    return collrt.all_reduce(small(), group=group, async_op=True)


def gather(group, absent):
    collrt.gather(small(), pieces(group) if group.rank == 0 else None, group.ranks[0], group)


def root_running_ahead(group, absent):
    while True:
        collrt.broadcast(small(), group.ranks[0], group)


def sender_running_ahead(group, absent):
    while True:
        collrt.send(small(), absent, group)


def polling(group, absent):
    work = pending(group)
    while not work.is_completed():
        time.sleep(0.002)
    raise work.exception()


def sleeping_on_a_future(group, absent):
    """Only the progress thread can notice."""
    future = pending(group).get_future()
    concurrent.futures.wait([future])
    raise future.exception()


def awaiting(group, absent):
    async def main():
        await pending(group)

    asyncio.run(main())


def wait_all(group, absent):
    pending(group)
    collrt.wait_all()


def queued_behind_another(group, absent):
    pending(group)
    collrt.barrier(group)


def recv_from_any(group, absent):
    collrt.recv(small(), None, group)


BLOCKING = {
    "barrier": lambda group, absent: collrt.barrier(group),
    "all_reduce": lambda group, absent: collrt.all_reduce(small(), group=group),
    "all_reduce large": lambda group, absent: collrt.all_reduce(large(), group=group),
    "all_reduce shared": lambda group, absent: collrt.all_reduce(shared(), group=group),
    "all_reduce_coalesced": lambda group, absent: collrt.all_reduce_coalesced(pieces(group), group=group),
    "reduce": lambda group, absent: collrt.reduce(small(), group.ranks[0], group=group),
    "reduce_scatter": lambda group, absent: collrt.reduce_scatter(small(), pieces(group), group=group),
    "scan": lambda group, absent: collrt.scan(small(), group=group),
    "own reduction": lambda group, absent: collrt.all_reduce(small(), np.add, group),
    "split_group": lambda group, absent: collrt.split_group(0, group=group),
    "all_gather": lambda group, absent: collrt.all_gather(pieces(group), small(), group),
    "all_to_all": lambda group, absent: collrt.all_to_all(pieces(group), pieces(group), group),
    "all_to_all_single": lambda group, absent: collrt.all_to_all_single(small(), small(), group=group),
    "broadcast": lambda group, absent: collrt.broadcast(small(), absent, group),
    "broadcast by rendezvous": lambda group, absent: collrt.broadcast(large(), group.ranks[0], group),
    "root running ahead": root_running_ahead,
    "gather": gather,
    "scatter": lambda group, absent: collrt.scatter(small(), None, absent, group),
    "objects": lambda group, absent: collrt.all_gather_object("text", group),
    "share": lambda group, absent: collrt.share(None, absent, group),
    "send": lambda group, absent: collrt.send(large(), absent, group),
    "send by rendezvous": lambda group, absent: collrt.send(shared(), absent, group),
    "sender running ahead": sender_running_ahead,
    "recv": lambda group, absent: collrt.recv(small(), absent, group),
    "recv from any": recv_from_any,
    "recv_object": lambda group, absent: collrt.recv_object(absent, group, None),
    "sendrecv": lambda group, absent: collrt.sendrecv(large(), absent, small(), absent, group),
    "queued behind another": queued_behind_another,
}
ASYNC = {
    "wait": lambda group, absent: pending(group).wait(),
    "wait with a time-out": lambda group, absent: pending(group).wait(30),
    "result": lambda group, absent: pending(group).result(),
    "polling": polling,
    "future": lambda group, absent: pending(group).get_future().result(),
    "sleeping on a future": sleeping_on_a_future,
    "await": awaiting,
    "wait_all": wait_all,
    "own reduction, async": lambda group, absent: collrt.scan(small(), np.add, group, True).wait(),
    "isend": lambda group, absent: collrt.isend(large(), absent, group).wait(),
    "irecv": lambda group, absent: collrt.irecv(small(), absent, group).wait(),
    "probe": lambda group, absent: collrt.probe(absent, group),
    "wait_any": lambda group, absent: collrt.wait_any(
        [collrt.irecv_object(absent, group) for _ in "ab"]
    ).wait(),
    "AsyncArray": lambda group, absent: functional.all_reduce(small(), group=group) + 1,
    "discovering sizes": lambda group, absent: functional.all_gather(small(), group=group).wait(),
}
WAITS = BLOCKING | ASYNC

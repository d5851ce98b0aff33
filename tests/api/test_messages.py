"""What only real processes show of messages: time-outs, departures, the bound, and shared memory."""

import os
import threading
import time

import numpy as np
import pytest
from faults.open_files import open_files

import collrt


@pytest.mark.collrt(3)
def test_a_time_out_lists_the_messages_that_wait():
    rank, group = collrt.get_rank(), collrt.new_group(range(3), timeout=0.1)
    if rank == 1:
        for _ in range(3):
            collrt.send(np.ones(4, "f4"), 0, group, 7)
    if rank == 2:
        collrt.send_object("text", 0, group, 5)
    collrt.barrier()
    if rank == 0:
        with pytest.raises(collrt.CollectiveTimeoutError) as raised:
            collrt.recv_object(1, group, 5)
        lines = str(raised.value).splitlines()
        assert lines[0] == "recv_object src=1 tag=5 timed out after 0.1 s waiting for rank 1"
        assert sorted(lines[-2:]) == [
            "  unreceived: from rank 1 with tag=7, 4 x float32, and 2 more",
            "  unreceived: from rank 2 with tag=5, an object",
        ]
    collrt.barrier()


@pytest.mark.collrt(2)
def test_a_receive_has_no_clock_until_it_is_waited_for():
    group = collrt.new_group([0, 1], timeout=0.05)
    work = collrt.irecv_object(group=group)
    for _ in range(8):
        with pytest.raises(TimeoutError, match="still pending"):
            work.wait(0)
        with pytest.raises(TimeoutError, match="still pending"):
            collrt.wait_any([work], 0.01)
        time.sleep(0.02)
    assert collrt.probe(group=group, tag=1, timeout=0.1) is None
    collrt.barrier()
    collrt.send_object("late", 1 - group.rank, group)
    collrt.barrier()
    assert work.result() == ["late"]


@pytest.mark.collrt(2)
def test_a_receive_times_out_while_other_messages_flow():
    rank, group, stop = collrt.get_rank(), collrt.new_group([0, 1], timeout=0.1), threading.Event()

    def chat():
        stopped = np.zeros(1, bool)
        while not (stopped[0] or (mine := stop.is_set())):
            collrt.sendrecv(np.array([False]), 1 - rank, stopped, 1 - rank)
        if not stopped[0]:
            collrt.sendrecv(np.array([mine]), 1 - rank, stopped, 1 - rank)

    (thread := threading.Thread(target=chat)).start()
    if rank == 0:
        with pytest.raises(collrt.CollectiveTimeoutError):
            collrt.recv_object(1, group)
        stop.set()
    thread.join()


@pytest.mark.collrt(3)
def test_receives_outlive_senders_that_leave():
    rank, group = collrt.get_rank(), collrt.new_group(range(3))
    works = [collrt.irecv_object(src, group) for src in (1, 2) if rank == 0]
    collrt.barrier()
    if rank == 1:
        group.close()
    collrt.barrier()
    if rank == 0:
        with pytest.raises(TimeoutError, match="still pending"):
            collrt.wait_any(works, 0.06)
        assert collrt.probe(1, group, timeout=0) is None is collrt.probe(1, group, timeout=0.01)
    collrt.barrier()
    if rank == 2:
        collrt.send_object("last", 0, group)
    if rank == 0:
        assert collrt.wait_any(works).result() == ["last"] and works[0].cancel()
        with pytest.raises(collrt.PeerLostError, match="probe src=1 tag=0 needs rank 1"):
            collrt.probe(1, group)
    collrt.barrier()


@pytest.mark.collrt(2)
def test_wait_any_takes_calls_of_any_kind():
    rank = collrt.get_rank()
    message = collrt.irecv_object()
    if rank == 0:
        shared = collrt.broadcast_object(None, 1, async_op=True)
        assert collrt.wait_any([message, shared]) is shared and shared.result() == ["from 1"]
    else:
        collrt.broadcast_object("from 1", 1)
    collrt.barrier()
    collrt.send_object(rank, 1 - rank)
    assert collrt.wait_any(iter([message])).result() == [1 - rank] and collrt.outstanding() == 0


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.collrt(2)
@pytest.mark.parametrize("nbytes", [100, 100_000, 40 << 20])
def test_a_flood_that_nobody_receives_ends_in_an_error(nbytes):
    def resident():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    before, array = resident(), np.ones(nbytes, "u1")
    with pytest.raises(collrt.CollectiveError, match="limit of 256 MiB for unreceived"):
        while collrt.get_rank():
            collrt.send(array, 0, tag=1)
        collrt.recv(array, 1, tag=2)
    assert resident() - before < (300 << 20) + nbytes


@pytest.mark.slow
@pytest.mark.collrt(2)
def test_isends_past_the_bound_arrive_in_any_order():
    array, tags = np.ones(100_000, "u1"), range(4000)
    works = [collrt.isend(array, 0, tag=tag) for tag in tags if collrt.get_rank()]
    for tag in reversed(tags) if not works else ():
        collrt.recv(array, 1, tag=tag)
    assert all(work.wait() for work in works)


def _shared_bytes():
    """Of this job's arena, which is the largest file that a rank has open."""
    return 512 * max(open_files("collrt").values(), key=lambda status: status.st_size).st_blocks


def _bytes_for_a_message_to_every_peer(nbytes):
    world = collrt.init()
    collrt.barrier()
    before = _shared_bytes() if world.rank == 0 else 0
    collrt.barrier()
    peers = [peer for peer in range(world.size) if peer != world.rank]
    for peer in peers:
        collrt.send(np.full(nbytes // 8, world.rank), peer)
    array = np.empty(nbytes // 8, int)
    assert sorted(array[-1] for _ in peers if collrt.recv(array) == array[0]) == peers
    collrt.barrier()
    return (_shared_bytes() - before) / world.size if world.rank == 0 else None


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize(("size", "nbytes"), [(64, 8), (64, 1024), (256, 1024)])
def test_small_messages_share_a_queue(size, nbytes):
    assert 0 < collrt.spawn(_bytes_for_a_message_to_every_peer, size, (nbytes,))[0] <= 1.5 * 2**20

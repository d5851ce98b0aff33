"""The algorithms across hosts, with threads for ranks and queues for the link, on layouts of any shape."""

import os
import queue
import threading
from collections import defaultdict, deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from backends.hosts import checks
from conformance.run import run_checks

import collrt
from collrt._api import init
from collrt._api.group import World
from collrt._backends.hosts import discovery, reductions, relay
from collrt._backends.hosts.backend import HostsBackend
from collrt._platform.environment import Placement, fresh_job_name


class QueueLink:
    def __init__(self, rank, links):
        self._rank, self._links = rank, links
        self._inbox, self._receives = queue.SimpleQueue(), defaultdict(deque)

    def listen(self, listener):
        self._listener = listener
        threading.Thread(target=lambda: [step() for step in iter(self._inbox.get, None)], daemon=True).start()

    def send_packet(self, peer, packet, done):
        other = self._links[peer]
        other._inbox.put(lambda: other._listener.receive_packet(self._rank, memoryview(packet)))
        self._inbox.put(lambda: done(True))

    def receive(self, peer, block, done):
        self._receives[peer].append((block, done))

    def send(self, peer, block, done):
        target, received = self._links[peer]._receives[self._rank].popleft()
        assert target.size == block.size
        target[:] = block
        self._links[peer]._inbox.put(lambda: received(True))
        self._inbox.put(lambda: done(True))

    def close(self, abort):
        self._inbox.put(None)


def on_hosts(host_of, program):
    job, links = fresh_job_name(), []
    links += [QueueLink(rank, links) for rank in range(len(host_of))]

    def run(rank):
        host = host_of[rank]
        placement = Placement(
            f"{job} {host}", host_of[:rank].count(host), host_of.count(host), is_thread=True
        )
        init.thread_rank.set(init.ThreadRank(placement))
        init.make_current(World(HostsBackend(rank, host_of, placement, 20, links[rank]), 20))
        try:
            program()
        except BaseException as error:
            errors.append(error)
        finally:
            collrt.shutdown()

    errors = []
    with ThreadPoolExecutor(len(host_of)) as pool:
        list(pool.map(run, range(len(host_of))))
    if errors:
        raise errors[0]


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    """Small arrays then take many tiles and blocks."""
    monkeypatch.setenv("COLLRT_RING_BYTES", "32768")
    monkeypatch.setattr(reductions, "_TILE_BYTES_PER_HOST", 48 << 10)
    monkeypatch.setattr(relay, "MAX_BLOCK_BYTES", 50_000)


@pytest.mark.parametrize("check", checks.ALL)
def test_three_hosts_whose_ranks_alternate(check):
    host_of = [0, 1, 0, 2, 1]
    on_hosts(host_of, lambda: check(host_of))


def test_every_call_on_two_hosts():
    on_hosts(
        [0, 1, 1], lambda: run_checks(["calls_blocking", "out_of_tag_order", "in_their_group"], hosts=True)
    )


def test_objects_wildcards_and_probes_on_two_hosts():
    on_hosts([0, 1], lambda: run_checks(["hold_objects", "oldest_receive", "for_any_dtype"], hosts=True))


def test_a_time_out_lists_the_messages_that_wait():
    def program():
        group = collrt.new_group([0, 1], timeout=0.1)
        if group.rank:
            for _ in range(2):
                collrt.send_object("text", 0, group, 7)
        else:
            collrt.probe(1, group, 7)
            with pytest.raises(
                collrt.CollectiveTimeoutError, match="unreceived: from rank 1 with tag=7, an object"
            ):
                collrt.recv_object(1, group)
        collrt.barrier()

    on_hosts([0, 1], program)


@pytest.mark.slow
def test_senders_without_credit_wait_or_get_an_error(monkeypatch):
    def program():
        sender, tags = collrt.get_rank(), range(300)
        works = [collrt.isend(b"x" * (tag % 2), 0, tag=tag) for tag in tags if sender]
        for tag in () if sender else reversed(tags):
            collrt.recv(bytearray(tag % 2), 1, tag=tag)
        assert all(work.wait() for work in works)
        sent = 0
        with pytest.raises(collrt.CollectiveError, match="unreceived ones"):
            while sender:
                collrt.send_object(sent := sent + 1, 0, tag=1)
            collrt.recv_object(1, tag=2)
        assert not sender or 10 < sent <= 50

    monkeypatch.setattr(relay, "UNEXPECTED_BYTES", 100_000)
    on_hosts([0, 1], program)


def test_a_closed_group_gives_back_the_credit_of_its_unread_messages(monkeypatch):
    def program():
        for round_number in range(40):
            group = collrt.new_group([0, 1], timeout=5)
            if group.rank:
                for _ in range(3):
                    collrt.send(np.zeros(1000), 0, group)  # would wait for ever without credit
            collrt.barrier(group if round_number % 2 else None)
            group.close()
            collrt.barrier()

    monkeypatch.setattr(relay, "UNEXPECTED_BYTES", 100_000)
    on_hosts([0, 1], program)


def test_a_lost_connection_fails_messages_and_collectives(monkeypatch):
    def program():
        groups = [collrt.new_group([0, 1, 2]) for _ in range(2)]
        collrt.barrier()
        if collrt.get_rank() == 0:
            works = [collrt.irecv(np.empty(1), 2, groups[0]), collrt.barrier(groups[1], async_op=True)]
            collrt.init()._world.backend._relay.connection_lost(2)
            for work in works:
                with pytest.raises(
                    collrt.PeerLostError, match="needs rank 2, which died or cannot be reached"
                ):
                    work.wait()
            return collrt.send_object("done", 1)
        if collrt.get_rank() == 1:
            collrt.recv_object(0)
            collrt.send_object("done", 2)
        else:
            collrt.recv_object(1)

    monkeypatch.setattr(relay, "_PATIENCE", 0.1)
    on_hosts([0, 1, 2], program)


@pytest.mark.parametrize("reaches_the_link", [False, True])
def test_an_interrupt_beside_the_link_neither_loses_nor_repeats_a_message(reaches_the_link):
    def program():
        if collrt.get_rank():
            assert [collrt.recv_object(0) for _ in range(2)] == ["first", "second"]
            return
        link = collrt.init()._world.backend._relay._link

        def interrupted(*arguments):
            del link.send_packet
            if reaches_the_link:
                link.send_packet(*arguments)
            raise KeyboardInterrupt

        link.send_packet = interrupted
        with pytest.raises(KeyboardInterrupt):
            collrt.send_object("first", 1)
        collrt.send_object("second", 1)

    on_hosts([0, 1], program)


def test_failures_of_calls_that_discover_sizes():
    on_hosts([0, 1, 1], lambda: run_checks(["in_discovering_sizes"], hosts=True))


@pytest.mark.collrt(1)
def test_a_forked_child_keeps_a_file_that_has_the_number_of_the_roll_call():
    assert discovery._find_hosts(fresh_job_name(), 0, 1, 20, lambda word: [word]) == [0]
    with open(__file__) as file:
        if (child := os.fork()) == 0:
            os._exit(0 if os.path.exists(f"/proc/self/fd/{file.fileno()}") else 1)
        assert os.waitpid(child, 0)[1] == 0


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize("host_of", [[0, 1], [0, 1, 2, 1, 3, 0, 1]])
def test_conformance(host_of):
    on_hosts(host_of, lambda: run_checks(hosts=True))

"""Point to point."""

import numpy as np
from conformance import calls
from conformance.oracle import assert_same
from conformance.trial import check

import collrt


def _neighbours(t):
    return t.ranks[t.rank - 1], t.ranks[(t.rank + 1) % t.size]


@check
def messages_of_one_tag_keep_their_order(t):
    before, after = _neighbours(t)
    lengths = [t.rng.choice([0, 1, 50, 3000]) for _ in range(40)] + [t.ring_bytes, 1]
    messages = [t.draw_each("i4", (length,)) for length in lengths]
    for each in messages:
        t.track(collrt.isend(t.input(each[t.rank]), after, t.group, 5))
    for index, each in enumerate(messages):
        if index % 3:
            t.track(collrt.irecv(t.output(each[t.rank - 1]), before, t.group, 5))
        else:
            assert collrt.recv(t.output(each[t.rank - 1]), before, t.group, 5) == before
    t.settle()


@check
def messages_of_any_size_arrive_out_of_tag_order(t):
    before, after = _neighbours(t)
    lengths = {0: t.ring_bytes + 1, 7: 2, 2**40: t.ring_bytes // 5, 3: 0, 1: t.ring_bytes * 3 // 4}
    for t.layouts in (["plain"], ["shared", "strided", "plain"]):
        messages = {tag: t.draw_each("i4", (length,)) for tag, length in lengths.items()}
        for tag, each in messages.items():
            t.track(collrt.isend(t.input(each[t.rank]), after, t.group, tag))
        for tag, each in reversed(messages.items()):
            collrt.recv(t.output(each[t.rank - 1]), before, t.group, tag)
        t.settle()


@check(ranks=2)
def messages_from_any_source_name_their_sender(t):
    for tag, length in enumerate((3, t.ring_bytes // 2 + 1)):
        rounds = [t.draw_each("i4", (length,)) for _ in range(3)]
        if t.rank:
            for each in rounds:
                collrt.send(each[t.rank], t.ranks[0], t.group, tag)
            continue
        counts, array = dict.fromkeys(t.ranks[1:], 0), np.empty(length, "i4")
        for index in range(3 * (t.size - 1)):
            if index % 2:
                sender = collrt.recv(array, None, t.group, tag)
            else:
                sender = collrt.irecv(array, group=t.group, tag=tag).source_rank()
            assert_same(array, rounds[counts[sender]][t.ranks.index(sender)])
            counts[sender] += 1


@check
def messages_between_all_pairs_at_once(t):
    table = [t.draw_each("f4", (t.ring_bytes // 8 + 9,)) for _ in range(t.size)]
    for peer, rank in enumerate(t.ranks):
        t.track(collrt.isend(t.input(table[t.rank][peer]), rank, t.group))
    for peer, rank in enumerate(t.ranks):
        t.track(collrt.irecv(t.output(table[peer][t.rank]), rank, t.group))
    t.settle()


@check(ranks=2)
def messages_pass_a_token_round_the_ring(t):
    (before, after), token = _neighbours(t), np.zeros(1, np.int64)
    for lap in range(30):
        if lap or t.rank:
            collrt.recv(token, before, t.group)
        assert token[0] == lap * t.size + t.rank
        collrt.send(token + 1, after, t.group)
    if t.rank == 0:
        collrt.recv(token, before, t.group)
        assert token[0] == 30 * t.size


@check
def messages_and_collectives_do_not_block_each_other(t):
    before, after = _neighbours(t)
    early, late = t.draw_each("i4", (t.ring_bytes,)), t.draw_each("i4", (4,))
    works = [
        collrt.isend(early[t.rank], after, t.group, 11),
        collrt.irecv(received := np.empty(4, "i4"), before, t.group, 12),
    ]
    t.run(calls.all_reduce, "f4", (100,))
    collrt.send(late[t.rank], after, t.group, 12)
    collrt.recv(t.output(early[t.rank - 1]), before, t.group, 11)
    for work in works:
        work.wait()
    assert_same(received, late[t.rank - 1])
    t.settle()


@check
def messages_stay_in_their_group(t):
    before, after = _neighbours(t)
    with t.subgroup() as twin:
        t.track(collrt.isend(np.array([1]), after, t.group))
        t.track(collrt.isend(np.array([2]), after, twin.group))
        collrt.recv(t.output(np.array([2])), None, twin.group)
        collrt.recv(t.output(np.array([1])), before, t.group)
        t.settle()

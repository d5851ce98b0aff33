"""Objects, wildcards, probes, sendrecv, cancelling and wait_any."""

import numpy as np
from conformance.checks_messages import _neighbours
from conformance.oracle import assert_same
from conformance.trial import case, check, expect_mismatch, raises

import collrt as c


class _FailsToLoad:
    def __reduce__(self):
        return int, ("no number",)


def _objects(t, owner):
    large = np.arange(20_000, dtype="f4") + owner
    return [
        None,
        owner,
        "",
        {"task": [owner, 2.5]},
        b"x" * 70_000,
        large,
        (large[::2], "and", large.reshape(100, -1).T),
    ]


def _assert_equal(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, np.ndarray):
        assert_same(got, expected)
        assert got.flags.writeable and got.flags.aligned
    elif isinstance(expected, tuple):
        for pair in zip(got, expected, strict=True):
            _assert_equal(*pair)
    else:
        assert got == expected


@check
def messages_hold_objects(t):
    before, after = _neighbours(t)
    sent = _objects(t, t.rank)
    for tag, each in enumerate(sent):
        t.track(c.isend_object(each, after, t.group, tag))
    sent[3].clear()
    sent[5][:] = -1
    for tag, expected in reversed(list(enumerate(_objects(t, (t.rank - 1) % t.size)))):
        with case("object", tag):
            if tag % 2:
                _assert_equal(c.recv_object(before, t.group, tag), expected)
            else:
                work = c.irecv_object(group=t.group, tag=tag)
                (got,) = work.result()
                _assert_equal(got, expected)
                assert (work.source_rank(), work.tag()) == (before, tag) and work.result()[0] is got
    t.settle()


@check
def messages_of_objects_that_do_not_pickle_leave_the_group_usable(t):
    before, after = _neighbours(t)
    with raises(TypeError, "generator"):
        c.send_object((x for x in ()), after, t.group)
    for each in (_FailsToLoad(), _FailsToLoad(), "fine"):
        c.send_object(each, after, t.group, 3)
    with raises(ValueError, "no number"):
        c.recv_object(before, t.group, 3)
    work = c.irecv_object(before, t.group, None)
    with raises(ValueError, "no number"):
        work.result()
    assert (work.source_rank(), work.tag(), c.recv_object(before, t.group, 3)) == (before, 3, "fine")


@check(ranks=2)
def messages_match_wildcards_in_order(t):
    """Against a model: a receive takes its sender's oldest matching message."""
    waiting = {rank: [(t.rng.choice([0, 1, -(2**63)]), index) for index in range(25)] for rank in t.ranks[1:]}
    for tag, index in waiting.get(t.ranks[t.rank], ()):
        t.track(c.isend(np.full(1 + index % 3 * 200, index), t.ranks[0], t.group, tag))
    while t.rank == 0 and any(waiting.values()):
        src = t.own_rng.choice([rank for rank in waiting if waiting[rank]])
        tag = t.own_rng.choice([t.own_rng.choice(waiting[src])[0], None])
        src = t.own_rng.choice([src, None])
        found = c.probe(src, t.group, tag)
        oldest = next(message for message in waiting[found.src] if tag in (None, message[0]))
        assert src in (None, found.src) and found == c.probe(src, t.group, tag, timeout=0)
        work = c.irecv(array := np.empty(found.size, found.dtype), src, t.group, tag)
        assert (work.source_rank(), work.tag(), found.tag) == (found.src, oldest[0], oldest[0])
        assert_same(array, np.full(1 + oldest[1] % 3 * 200, oldest[1]))
        waiting[found.src].remove(oldest)
    t.settle()


@check
def messages_go_to_the_oldest_receive(t):
    before, after = _neighbours(t)
    patterns = [(src, tag) for src in (before, None) for tag in (4, None)] * 2
    t.own_rng.shuffle(patterns)
    works = [c.irecv_object(src, t.group, tag) for src, tag in patterns]
    assert works[2].cancel() and works[2].is_completed() and not works[2].cancel()
    c.barrier(t.group)
    for index in (0, 1, 3, 4, 5, 6, 7):
        c.send_object(index, after, t.group, 4)
    assert [work.result() for work in works] == [[0], [1], [], [3], [4], [5], [6], [7]]
    assert not works[0].cancel() and works[2].wait() and works[2].exception() is None
    for ask in (works[2].tag, works[2].source_rank):
        with raises(ValueError, "cancelled"):
            ask()


@check
def messages_can_be_probed_for_any_dtype(t):
    before, after = _neighbours(t)
    assert c.probe(group=t.group, tag=None, timeout=0) is None is c.probe(before, t.group, timeout=0.002)
    c.barrier(t.group)

    def arrays(rank):  # of dtypes that their receiver has never used
        record = [(f"of rank {rank}", "i2"), ("b", "f8", (2,))]
        dtypes = ["?", ">f8", f"U{31 + rank}", f"M8[{rank + 7}s]", record, record]
        return [np.ones((2, 3), dtype) for dtype in dtypes] + [np.ones(0, "u2"), np.ones(t.ring_bytes, "f4")]

    for tag, array in enumerate(arrays(t.rank)):
        t.track(c.isend(array, after, t.group, tag))
    t.track(c.isend_object([1, 2, 3], after, t.group, 99))
    assert c.probe(before, t.group, 99) == (before, 99, np.dtype(object), 1)
    for tag, array in enumerate(arrays((t.rank - 1) % t.size)):
        found = c.probe(tag=None, group=t.group, timeout=30)
        assert found == (before, tag, array.dtype.newbyteorder("="), array.size)
        c.recv(got := np.empty(found.size, found.dtype), found.src, t.group, found.tag)
        assert (got == array.ravel()).all()
    assert c.recv_object(tag=None, group=t.group) == [1, 2, 3]
    t.settle()


@check(fake=True)
def messages_are_exchanged_at_once(t):
    before, after = _neighbours(t)
    t.layouts = ["plain", "shared", "strided"]
    for length in (0, 5, 3000, t.ring_bytes):
        each = t.draw_each("i4", (length,))
        src = t.own_rng.choice([before, None]) if not t.fake else before
        assert (
            c.sendrecv(t.input(each[t.rank]), after, t.output(each[t.rank - 1]), src, t.group, length)
            == before
        )
        both = t.inout(each[t.rank], each[t.rank - 1])
        c.sendrecv(both, after, both, before, t.group, tag=1)
        t.settle()


@check
def messages_fit_a_larger_buffer(t):
    before, after = _neighbours(t)
    for step in (1, 2):
        t.track(c.isend(np.arange(3, dtype="u4"), after, t.group))
        room = np.full(10 * step, -1, "i4")
        c._native.irecv_up_to(room[::step], before, t.group).wait()
        assert room[::step].tolist() == [0, 1, 2] + [-1] * 7 and (room == -1).sum() == room.size - 3
    t.settle()


@check(ranks=2)
def messages_and_collectives_are_awaited_in_any_order(t):
    order = t.rng.sample(range(5), 5)
    with t.subgroup() as twin, t.subgroup(t.ranks[:2]) as pair:
        groups = [t.group, t.group, twin.group, pair.group]
        if t.rank == 0:
            works = [c.irecv_object(t.ranks[1], group, index) for index, group in enumerate(groups)]
            works.append(c.barrier(pair.group, async_op=True))
            pending = set(works)
            for timeout in (0, 0.002):
                with raises(TimeoutError, "5 calls are still pending"):
                    c.wait_any(works, timeout)
            for index in order:
                c.send_object("next", t.ranks[1], t.group, 9)
                assert c.wait_any(pending) is works[index] is c.wait_any(works[index:][:1], 0)
                pending.remove(works[index])
        for index in order if t.rank == 1 else ():
            c.recv_object(t.ranks[0], t.group, 9)
            c.send_object(index, t.ranks[0], groups[index], index) if index < 4 else c.barrier(pair.group)


@check(fake=True)
def messages_refuse_bad_arguments(t):
    me, x = t.ranks[t.rank], np.ones(2)
    for error, words, call in [
        (TypeError, "tag", lambda: c.send(x, me, t.group, None)),
        (TypeError, "tag", lambda: c.sendrecv(x, me, x, me, t.group, None)),
        (TypeError, "dst", lambda: c.send_object(1, None, t.group)),
        (ValueError, "src", lambda: c.recv_object(c.get_world_size(), t.group)),
        (ValueError, "out.*read-only", lambda: c.sendrecv(x, me, b"0" * 16, me, t.group)),
        (ValueError, "timeout", lambda: c.probe(group=t.group, timeout=-1)),
        (TypeError, "positional", lambda: c.probe(me, t.group, 0, 0)),
        (ValueError, "empty", lambda: c.wait_any([])),
        (TypeError, r"works\[0\] must be a Work", lambda: c.wait_any([None])),
        (ValueError, "irecv", lambda: c.barrier(t.group, True).tag()),
    ]:
        with case(words), raises(error, words):
            call()
    assert c.probe(group=t.group, tag=None, timeout=0) is None
    t.assert_usable()


@check(ranks=2)
def mismatches_of_objects_and_arrays_raise_in_the_receiver(t):
    first, last = t.ranks[0], t.ranks[-1]
    x = np.ones(4, "f4")
    for send, receive, words in [
        (c.send_object, lambda group: c.recv(x.copy(), first, group), "sends an object.*expects 4 x float32"),
        (c.send, lambda group: c.recv_object(first, group, None), "sends 4 x float32.*expects an object"),
        (c.send, lambda group: c.sendrecv(x, first, np.ones(5, "f4"), first, group), "sendrecv.*expects 5"),
    ]:
        with t.subgroup() as part:
            if t.rank == 0:
                expect_mismatch(part.group, [words], send, x, last)
            if t.rank == t.size - 1:
                with raises(c.MismatchError, words):
                    receive(part.group)
            t.assert_usable()

"""A rank's own bad argument, and ranks that disagree."""

import functools

import numpy as np
from conformance.trial import case, check, expect_mismatch, raises

import collrt as c


def _ones(*shape, dtype="f4"):
    return np.ones(shape, dtype)


def _bad_calls(t):
    n, me, x = t.size, t.ranks[t.rank], _ones(2)
    frozen = np.broadcast_to(x, (2,))
    rows, even, outside = _ones(2 * n), [2] * n, c.get_world_size()
    return [
        (TypeError, "list", c.all_reduce, [1.0, 2.0]),
        (TypeError, "NoneType", c.all_reduce, None),
        (TypeError, "object", c.all_reduce, _ones(2, dtype=object)),
        (TypeError, "object", c.broadcast, np.zeros(2, [("a", "i4"), ("b", object)]), me),
        (ValueError, "read-only", c.all_reduce, frozen),
        (ValueError, "read-only", c.all_reduce, b"ab"),
        (ValueError, "read-only", c.all_reduce, np.float32(1)),
        (ValueError, "mean", c.all_reduce, x, "mean"),
        (TypeError, "op", c.all_reduce, x, 3),
        (TypeError, "int32.*avg", c.all_reduce, _ones(2, dtype="i4"), "avg"),
        (TypeError, "bool.*avg", c.all_reduce, _ones(0, dtype=bool), "avg"),
        (TypeError, "complex64.*max", c.all_reduce, _ones(2, dtype="c8"), "max"),
        (TypeError, "float32.*bxor", c.reduce, x, me, "bxor"),
        (TypeError, "datetime64", c.all_reduce, np.zeros(2, "M8[s]")),
        (TypeError, "int32.*avg", c.scan, _ones(2, dtype="i4"), "avg"),
        (ValueError, "read-only", c.scan, frozen),
        (ValueError, "dst", c.reduce, x, outside),
        (ValueError, "src", c.broadcast, x, -1),
        (TypeError, "src", c.broadcast, x, 0.0),
        (ValueError, "shape", c.all_gather, _ones(2 * n + 1), x),
        (TypeError, "float64.*float32", c.all_gather, _ones(2 * n, dtype="f8"), x),
        (ValueError, f"{n} arrays", c.all_gather, [_ones(2)] * (n + 1), x),
        (ValueError, "shape", c.all_gather, [_ones(3) for _ in even], x),
        (ValueError, "read-only", c.all_gather, [frozen] * n, x),
        (ValueError, "shape", c.reduce_scatter, x, _ones(2 * n + 1)),
        (ValueError, "read-only", c.reduce_scatter, frozen, rows),
        (TypeError, "avg", c.reduce_scatter, x.astype("u1"), rows.astype("u1"), "avg"),
        (ValueError, "negative", c.all_to_all_single, rows, rows.copy(), even, [-1, *even[1:]]),
        (ValueError, "adds up", c.all_to_all_single, rows, rows.copy(), [1] * n, even),
        (ValueError, "adds up", c.all_to_all_single, rows, rows.copy(), even, [2**62] * n),
        (ValueError, "entry", c.all_to_all_single, rows, rows.copy(), even, [*even, 0]),
        (TypeError, "integer", c.all_to_all_single, rows, rows.copy(), even, [2.0] * n),
        (ValueError, "shape", c.all_to_all_single, _ones(n, 2), _ones(n, 3)),
        (ValueError, f"{n} arrays", c.all_to_all, [x] * n, [x] * (n + 1)),
        (TypeError, "list", c.all_to_all, rows, rows),
        (ValueError, "gather_list", c.gather, x, None, me),
        (ValueError, "shape", c.gather, x, [_ones(3) for _ in even], me),
        (ValueError, "scatter_list", c.scatter, x, None, me),
        (ValueError, r"arrays\[1\].*read-only", c.all_reduce_coalesced, [_ones(2), frozen]),
        (TypeError, "avg", c.all_reduce_coalesced, [x, _ones(2, dtype="i8")], "avg"),
        (ValueError, "outputs", c.all_gather_coalesced, [rows], [x, x]),
        (ValueError, "shape", c.reduce_scatter_coalesced, [x, _ones(3)], [rows, rows]),
        (ValueError, "dst", c.send, x, outside),
        (ValueError, "src", c.irecv, x, outside),
        (ValueError, "read-only", c.recv, frozen, me),
        (TypeError, "object", c.isend, _ones(1, dtype=object), me),
    ]


@check(fake=True)
def bad_arguments_send_nothing_and_leave_the_group_usable(t):
    for index, (error, pattern, call, *args) in enumerate(_bad_calls(t)):
        with case(index, call.__name__):
            if t.fake or index % t.size == t.rank:
                with raises(error, pattern):
                    call(*args, group=t.group)
                if call not in (c.send, c.recv, c.isend, c.irecv):
                    with raises(error, pattern):
                        call(*args, group=t.group, async_op=True)
            t.assert_usable()
    assert c.outstanding() == 0


def _disagreements(t, odd):
    """What the error must say, and a call that is made differently where `odd` is true."""
    n, first, last, large = t.size, t.ranks[0], t.ranks[-1], t.ring_bytes

    def pick(usual, other):
        return other if odd else usual

    def on_root(rank, pieces):
        return pieces if t.ranks[t.rank] == rank else None

    x, length, root = _ones(4), pick(4, 5), pick(first, last)
    typed = _ones(4, dtype=pick("f4", "i4"))
    more_rows = [2 + (odd and rank != t.rank) for rank in range(n)]
    return [
        (["float32", "int32"], c.all_reduce, typed),
        (["float32", "int32"], c.all_reduce, _ones(0, dtype=typed.dtype)),
        (["float32", "int32"], c.broadcast, typed, first),
        (["float32", "int32"], c.all_gather, _ones(4 * n, dtype=typed.dtype), typed),
        ([r"64\[s\]", r"64\[ms\]"], c.broadcast, np.zeros(2, pick("M8[s]", "M8[ms]")), last),
        (["4", "5"], c.all_reduce, _ones(length)),
        ([str(large)], c.all_reduce, _ones(pick(large, 1))),
        ([str(large)], c.all_reduce, pick(np.zeros, c.zeros)(pick(large + 1, large))),
        (["all_reduce"], c.all_reduce, _ones(*pick((2, 3), (3, 2)))),
        (["sum", "max"], c.all_reduce, x, pick("sum", "max")),
        (["sum", "avg"], c.reduce_scatter, x, _ones(4 * n), pick("sum", "avg")),
        (["all_reduce", "barrier"], *pick((c.all_reduce, x), (c.barrier,))),
        (["all_reduce", "barrier"], *pick((c.barrier,), (c.all_reduce, _ones(0)))),
        (["broadcast", "reduce"], pick(c.broadcast, c.reduce), x, first),
        ([f"src={first}", f"src={last}"], c.broadcast, x, root),
        ([f"src={first}", f"src={last}"], c.broadcast, _ones(large), pick(last, first)),
        ([f"dst={first}", f"dst={last}"], c.reduce, x, root),
        (["gather"], c.gather, x, on_root(root, list(_ones(n, 4))), root),
        (["scatter"], c.scatter, _ones(length), on_root(first, list(_ones(n, length))), first),
        (["gather", "4 x", "5 x"], c.gather, _ones(length), on_root(first, list(_ones(n, length))), first),
        (["gather", "int32"], c.gather, typed, on_root(last, [typed.copy() for _ in range(n)]), last),
        (["scan", "all_reduce"], pick(c.scan, c.all_reduce), x),
        (["scan", "4", "5"], c.scan, _ones(length)),
        (["exclusive scan"], functools.partial(c.scan, exclusive=odd), x),
        (["all_gather"], c.all_gather, list(_ones(n, length)), _ones(length)),
        (["3 rows", "2 rows"], c.all_to_all_single, _ones(2 * n), _ones(sum(more_rows)), None, more_rows),
        (["all_to_all_single"], c.all_to_all_single, _ones(n, length), _ones(n, length)),
        (["all_to_all"], c.all_to_all, list(_ones(n, length)), list(_ones(n, length))),
        (["all_reduce"], c.all_reduce_coalesced, pick([_ones(2), _ones(3)], [_ones(3), _ones(2)])),
        (["all_reduce"], c.all_reduce_coalesced, [_ones(2), typed]),
    ]


@check(ranks=2)
def mismatches_raise_on_every_rank_and_name_both_sides(t):
    for index in range(len(_disagreements(t, False))):
        words, call, *args = _disagreements(t, odd=t.rank == index % t.size)[index]
        with case(index, words), t.subgroup() as part:
            c.barrier(part.group)
            expect_mismatch(part.group, words, call, *args)
            t.assert_usable()


@check(ranks=2)
def mismatches_reach_every_pending_work(t):
    with t.subgroup() as part:
        c.barrier(part.group)
        c.barrier(part.group)
        work = c.all_reduce(_ones(3 + (t.rank == 1)), "sum", part.group, True)
        for _ in range(2):
            with raises(c.MismatchError, "call 3"):
                work.wait()
        assert work.is_completed()
        assert isinstance(work.exception(), c.MismatchError)
        assert isinstance(work.get_future().exception(), c.MismatchError)
        t.assert_usable()


@check(ranks=2)
def mismatches_in_discovering_sizes_are_reported_once(t):
    for waited_for in (True, False):
        with t.subgroup() as part:
            if t.rank == 0:
                gathered = c.functional.all_gather(_ones(2), group=part.group)
            t.assert_usable()  # so the call is pending when the others make theirs
            with raises(c.MismatchError):
                c.barrier(part.group) if t.rank else gathered.wait() if waited_for else c.wait_all()
            c.wait_all()


@check(ranks=2)
def mismatches_of_a_message_raise_in_the_receiver(t):
    for sent, words in [(_ones(5), ["5", "4"]), (_ones(3), ["3", "4"]), (_ones(4, dtype="i4"), ["int32"])]:
        with t.subgroup() as part:
            if t.rank == 0:
                expect_mismatch(part.group, words, c.send, sent, t.ranks[-1])
            if t.rank == t.size - 1:
                with raises(c.MismatchError, "".join(f"(?=.*{word})" for word in words)):
                    c.recv(_ones(4), t.ranks[0], part.group)
            t.assert_usable()

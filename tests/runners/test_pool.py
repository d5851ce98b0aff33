"""Pool: state that lasts, failures that it survives, and what it leaves behind."""

import contextlib
import gc
import itertools
import os
import signal
import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from faults.forked_job import eventually, shared_numbers

import collrt
from collrt._runners import pool_call


def remember(value):
    sys.kept_by_the_rank = value


def recall():
    return getattr(sys, "kept_by_the_rank", None)


def total(scale=1):
    collrt.all_reduce(x := np.array([scale * (collrt.get_rank() + 1)]))
    return int(x[0])


def has_ended(pid):
    try:
        with open(f"/proc/{pid}/stat") as status:
            return status.read().rpartition(") ")[2][0] == "Z"
    except OSError:
        return True


@pytest.fixture
def pool():
    with collrt.Pool(3) as made:
        made.run(lambda: remember(os.getpid()))
        yield made


def assert_intact(pool, pids):
    assert pool.run(recall) == pids and pool.run(total) == [6] * 3


def test_results_arguments_and_groups_that_last(pool):
    assert pool.run(total, scale=10) == [60] * 3 and pool.size == 3
    assert pool.run(lambda fn, *, self: fn + self, 1, self=2) == [3] * 3
    large = np.arange(300_000)
    np.testing.assert_array_equal(pool.run(lambda: large * collrt.get_rank()), [large * r for r in range(3)])
    pool.run(lambda: remember(collrt.new_group([0, 2])))
    gathered = pool.run(lambda: collrt.get_rank() == 1 or collrt.all_gather_object(1, recall()))
    assert gathered == [[1, 1], True, [1, 1]] and not collrt.is_initialized()


def fail_on_rank_1(others):
    if collrt.get_rank() == 1:
        raise KeyError("mine")
    others()


FAILURES = {
    "peers in a call": (lambda: fail_on_rank_1(collrt.barrier), KeyError, "mine"),
    "peers done": (lambda: fail_on_rank_1(int), KeyError, "mine"),
    "a root ran ahead": (lambda: fail_on_rank_1(lambda: collrt.broadcast(np.ones(1), 0)), KeyError, "mine"),
    "peers busy": (lambda: fail_on_rank_1(lambda: time.sleep(600)), KeyError, "mine"),
    "a mismatch": (
        lambda: collrt.all_reduce(np.ones(1 + collrt.get_rank())),
        collrt.MismatchError,
        "disagree",
    ),
    "one skips a call": (
        lambda: collrt.get_rank() and collrt.barrier(),
        collrt.MismatchError,
        "end of Pool.run",
    ),
    "an exit": (lambda: sys.exit(4), SystemExit, "4"),
    "a result that cannot travel": (collrt.init, TypeError, "cannot be pickled"),
}


@pytest.mark.parametrize("case", FAILURES)
def test_the_same_processes_go_on_after_a_failure(pool, monkeypatch, case):
    monkeypatch.setattr(pool_call, "_FINISH_SECONDS", 0.05)
    program, kind, message = FAILURES[case]
    pids = pool.run(os.getpid)
    with pytest.raises(kind, match=message):
        pool.run(program)
    assert_intact(pool, pids)


def test_a_call_that_cannot_be_pickled_reaches_no_rank(pool):
    pids = pool.run(os.getpid)
    with pytest.raises(TypeError, match="pickle"):
        pool.run(print, threading.Lock())
    pool.run(collrt.shutdown)
    assert_intact(pool, pids)


@pytest.mark.parametrize("handler", ["Ctrl-C", "an alarm"])
def test_an_interrupt_ends_the_call_but_not_the_ranks(pool, handler):
    pids, caller, rung = pool.run(os.getpid), os.getpid(), []
    number, kind = (signal.SIGINT, KeyboardInterrupt) if handler == "Ctrl-C" else (signal.SIGUSR1, OSError)

    def program():
        collrt.barrier()
        if collrt.get_rank():
            collrt.barrier()
        os.kill(caller, number)
        while True:
            time.sleep(0.01)
            os.kill(caller, signal.SIGUSR1 if number == signal.SIGUSR1 else 0)

    def ring(*_):
        if not rung:
            rung.append(True)
            raise OSError("the alarm")

    before = signal.signal(signal.SIGUSR1, ring)
    try:
        with pytest.raises(kind):
            pool.run(program)
    finally:
        signal.signal(signal.SIGUSR1, before)
    for pid in pids:
        os.kill(pid, signal.SIGINT)  # idle ranks ignore it
    assert_intact(pool, pids)


def test_ctrl_c_at_any_point_of_a_call_costs_no_rank(pool):
    def interrupted_at(point):
        seen = itertools.count()

        def profile(frame, event, _):
            ours = frame.f_globals["__name__"].startswith("collrt._runners.pool")
            if ours and event in ("call", "c_return") and next(seen) == point:
                signal.raise_signal(signal.SIGINT)

        with pytest.raises(ZeroDivisionError):  # so that the next call has a new job to join
            pool.run(lambda: 1 / 0)
        try:
            sys.setprofile(profile)
            pool.run(total)
        except KeyboardInterrupt:
            return True
        finally:
            sys.setprofile(None)
        assert next(seen) <= point, "the interrupt was lost"

    pids = pool.run(os.getpid)
    points = list(itertools.takewhile(interrupted_at, itertools.count(0, 7)))
    assert len(points) > 8 and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert_intact(pool, pids)


def test_ctrl_c_waits_for_a_rank_that_computes_until_it_comes_after_the_notice(pool, monkeypatch, capsys):
    def compute(seconds):
        """Like a long call of NumPy, it cannot answer."""
        if collrt.get_rank() == 1:
            handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
            for _ in range(seconds * 10):
                os.kill(caller, signal.SIGINT)
                end = time.monotonic() + 0.1
                while time.monotonic() < end:
                    pass
            signal.signal(signal.SIGINT, handler)

    pids, caller = pool.run(os.getpid), os.getpid()
    monkeypatch.setattr(pool_call, "_KILL_SECONDS", 0.4)
    monkeypatch.setattr(pool_call, "_COMPUTING", 0.001)
    monkeypatch.setattr(pool_call, "_NOTICE_SECONDS", 600)
    with pytest.raises(KeyboardInterrupt):
        pool.run(compute, 1)
    assert_intact(pool, pids)
    monkeypatch.setattr(pool_call, "_NOTICE_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt), pytest.warns(RuntimeWarning, match="was killed"):
        pool.run(compute, 600)
    assert "to stop; interrupt now to kill" in capsys.readouterr().err and pool.run(recall)[1] is None


def test_a_rank_that_dies_is_replaced_and_the_others_keep_their_state(pool):
    pids = pool.run(os.getpid)
    with pytest.raises(collrt.PeerLostError, match="rank 2 exited with status 3; the pool replaces it"):
        pool.run(lambda: os._exit(3) if collrt.get_rank() == 2 else collrt.barrier())
    assert_intact(pool, [*pids[:2], None])
    os.kill(pids[0], signal.SIGKILL)
    eventually(lambda: os.waitid(os.P_PID, pids[0], os.WEXITED | os.WNOHANG | os.WNOWAIT))
    with pytest.warns(RuntimeWarning, match="rank 0 was killed by SIGKILL; the pool replaces it"):
        assert_intact(pool, [None, pids[1], None])


def test_a_rank_that_ignores_the_interrupt_is_replaced(pool, monkeypatch):
    monkeypatch.setattr(pool_call, "_FINISH_SECONDS", 0)
    monkeypatch.setattr(pool_call, "_KILL_SECONDS", 0.05)
    pool.run(lambda: signal.signal(signal.SIGINT, signal.SIG_IGN) and None)
    pids = pool.run(os.getpid)
    with pytest.raises(KeyError), pytest.warns(RuntimeWarning, match="rank [02] was killed"):
        pool.run(fail_on_rank_1, lambda: time.sleep(600))
    assert_intact(pool, [None, pids[1], None])


def test_output_goes_to_the_callers_streams_in_whole_lines(pool, capsys):
    def chatter():
        for _ in range(200):
            print("é" * 300, collrt.get_rank(), flush=True)
        os.write(2, b"from C\n")
        print("end", end="")

    pool.run(chatter)
    out, err = capsys.readouterr()
    assert sorted(out.replace("end", "").splitlines()) == [
        f"{'é' * 300} {r}" for r in range(3) for _ in range(200)
    ]
    assert (out.count("end"), err) == (3, "from C\n" * 3)


def test_a_module_that_the_ranks_lack_travels_by_value_and_keeps_its_state(pool, monkeypatch):
    module = types.ModuleType("made_later")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    exec("count = 0\ndef bump():\n    global count\n    count += 1\n    return count", vars(module))
    assert [pool.run(module.bump) for _ in range(2)] == [[1] * 3, [2] * 3]


def test_a_pool_outlives_the_thread_that_made_it_and_serves_several():
    with ThreadPoolExecutor(1) as thread:
        pool = thread.submit(collrt.Pool, 2).result()
    with pool, ThreadPoolExecutor(3) as threads:
        assert list(threads.map(lambda scale: pool.run(total, scale), range(9))) == [
            [3 * k] * 2 for k in range(9)
        ]


def test_closing_and_dropping_leave_nothing():
    collrt.Pool(1).close()
    descriptors = len(os.listdir("/proc/self/fd"))
    closed, dropped = collrt.Pool(2), collrt.Pool(2)
    pids = closed.run(os.getpid) + dropped.run(os.getpid)
    with pytest.raises(RuntimeError, match="only by the process that made it"):
        collrt.spawn(lambda: closed.run(int), 1)
    closed.close()
    closed.close()
    with pytest.raises(ValueError, match="closed"):
        closed.run(int)
    del dropped
    gc.collect()
    assert all(map(has_ended, pids)) and len(os.listdir("/proc/self/fd")) <= descriptors


def test_ranks_die_with_their_caller_even_if_its_other_children_live():
    pids = shared_numbers(3)

    def caller():
        pool = collrt.Pool(2)
        pids[:2] = pool.run(os.getpid)
        if not (other := os.fork()):
            os.closerange(0, 3)
            time.sleep(60)
            os._exit(0)
        pids[2], parent = other, os.getpid()
        pool.run(lambda: collrt.get_rank() or os.kill(parent, signal.SIGKILL) or time.sleep(60))

    try:
        with pytest.raises(collrt.PeerLostError, match="SIGKILL"):
            collrt.spawn(caller, 1)
        eventually(lambda: all(has_ended(int(pid)) for pid in pids[:2]))
        assert not has_ended(int(pids[2]))
    finally:
        with contextlib.suppress(ProcessLookupError):
            if pids[2]:
                os.kill(int(pids[2]), signal.SIGKILL)


def test_bad_arguments():
    with pytest.raises(ValueError, match="n must be from 1"):
        collrt.Pool(0)
    with pytest.raises(ValueError, match="start_method must be"):
        collrt.Pool(2, start_method="thread")

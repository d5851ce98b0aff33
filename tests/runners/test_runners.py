"""spawn and simulate: results, errors, and what they leave behind."""

import dataclasses
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import collrt

both = pytest.mark.parametrize("run", [collrt.spawn, collrt.simulate])


@both
def test_closures_and_arguments_give_results_in_rank_order(run):
    base = np.arange(200_000)
    results = run(lambda scale: base * scale + collrt.get_rank(), 3, args=[2])
    np.testing.assert_array_equal(results, [base * 2 + rank for rank in range(3)])
    assert not collrt.is_initialized()


def test_ranks_are_processes_under_spawn_and_threads_under_simulate():
    assert len({os.getpid(), *collrt.spawn(os.getpid, 3)}) == 4
    assert set(collrt.simulate(os.getpid, 3)) == {os.getpid()}


@both
def test_results_are_instances_of_the_callers_own_classes(run):
    @dataclasses.dataclass
    class Point:
        rank: int

    results = run(lambda: (Point(rank := collrt.get_rank()), lambda: rank), 2)
    assert [(point, function()) for point, function in results] == [(Point(0), 0), (Point(1), 1)]


@both
@pytest.mark.parametrize("baggage", [None, (number for number in ())])
def test_the_error_of_the_rank_at_fault_is_raised_with_its_own_class(run, baggage):
    class Refusal(Exception):
        def __init__(self, who, why):
            super().__init__(f"{who}: {why}")
            self.baggage = baggage

    def program():
        if collrt.get_rank() == 2:
            raise Refusal("two", "no")
        collrt.barrier()

    with pytest.raises(Refusal, match="two: no") as caught:
        run(program, 3)
    if run is collrt.spawn:
        assert 'raise Refusal("two", "no")' in str(caught.value.__cause__)
        assert "rank 2" in str(caught.value.__cause__)
    else:
        assert caught.traceback[-1].name == "program"


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    code: int


class Unprintable(Exception):
    def __str__(self):
        raise ValueError


@both
@pytest.mark.parametrize("kind", [Frozen, Unprintable])
def test_an_awkward_error_is_not_replaced_by_another(run, kind):
    def program():
        raise kind(7)

    with pytest.raises(kind) as caught:
        run(program, 1)
    assert (caught.value.args, caught.value.__notes__) == ((7,), ["raised on rank 0 of 1"])


@both
def test_a_successful_exit_ends_only_its_rank(run):
    assert run(lambda: collrt.get_rank() or sys.exit(), 3) == [None, 1, 2]
    with pytest.raises(SystemExit) as caught:
        run(lambda: sys.exit(7) if collrt.get_rank() else collrt.barrier(), 2)
    assert caught.value.code == 7


def test_spawn_names_a_rank_that_ends_without_a_result():
    with pytest.raises(collrt.PeerLostError, match=r"rank 1 .*3"):
        collrt.spawn(lambda: os._exit(3) if collrt.get_rank() == 1 else collrt.barrier(), 3)


def test_spawn_ends_busy_ranks_when_one_fails():
    with pytest.raises(ZeroDivisionError):
        collrt.spawn(lambda: time.sleep(600) if collrt.get_rank() else 1 / 0, 3)


def test_spawn_reports_a_result_that_cannot_travel():
    with pytest.raises(TypeError, match="cannot be pickled"):
        collrt.spawn(collrt.init, 2)


def test_spawn_from_a_short_lived_thread():
    def program():
        time.sleep(0.1)
        return collrt.all_gather_object(collrt.get_rank())

    with ThreadPoolExecutor(2) as threads:
        slow, fast = (
            threads.submit(collrt.spawn, program, 3),
            threads.submit(collrt.spawn, collrt.get_rank, 2),
        )
    assert (slow.result(), fast.result()) == ([[0, 1, 2]] * 3, [0, 1])


def test_spawn_refuses_to_run_blind():
    before = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        with pytest.raises(RuntimeError, match="SIGCHLD is ignored"):
            collrt.spawn(int, 2)
    finally:
        signal.signal(signal.SIGCHLD, before)


async def asynchronous():
    pass


@both
@pytest.mark.parametrize(
    ("fn", "n", "error", "message"),
    [
        (int, 0, ValueError, "n must be from 1 to 4096, not 0"),
        (int, 4097, ValueError, "n must be from 1 to 4096, not 4097"),
        (int, 1.5, TypeError, "integer"),
        (3, 2, TypeError, "fn must be callable"),
        (asynchronous, 2, TypeError, "fn is async"),
    ],
)
def test_bad_arguments(run, fn, n, error, message):
    with pytest.raises(error, match=message):
        run(fn, n)


@both
@pytest.mark.parametrize("inner", [collrt.spawn, collrt.simulate])
def test_a_job_inside_a_rank_is_private(run, inner):
    def program():
        sizes = inner(collrt.get_world_size, 1 + collrt.get_rank())
        return collrt.all_gather_object(sizes)

    assert run(program, 2) == [[[1], [2, 2]]] * 2


@both
def test_nothing_is_left_behind(run):
    def holdings():
        return len(os.listdir("/proc/self/fd")), threading.active_count()

    def program():
        collrt.all_reduce(np.ones(3), async_op=True).get_future().result()

    run(program, 2)
    before = holdings()
    for _ in range(3):
        run(program, 3)
        with pytest.raises(ZeroDivisionError):
            run(lambda: 1 / collrt.get_rank() and collrt.barrier(), 3)
    assert holdings() == before


def crossed_groups():
    groups = collrt.new_group([0, 1, 2]), collrt.new_group([0, 1, 2])
    collrt.barrier(groups[collrt.get_rank() % 2])


@pytest.mark.parametrize(
    "program",
    [
        lambda: collrt.recv(np.zeros(1), (collrt.get_rank() + 1) % 3),
        lambda: collrt.send(np.zeros(1 << 21), (collrt.get_rank() + 1) % 3),
        lambda: collrt.irecv(np.zeros(1)).get_future().result() if collrt.get_rank() else collrt.barrier(),
        crossed_groups,
    ],
)
def test_simulate_raises_on_a_deadlock(program):
    with pytest.raises(collrt.CollectiveTimeoutError, match="deadlock"):
        collrt.simulate(program, 3)


def test_simulate_takes_a_slow_rank_for_no_deadlock():
    def program():
        if collrt.get_rank() == 0:
            time.sleep(0.15)
        collrt.barrier()
        if collrt.get_rank() == 0:
            timer = threading.Timer(0.15, collrt.send, (np.ones(1), 0, collrt.init()))
            timer.start()
            assert collrt.recv(np.zeros(1)) == 0
            timer.join()
        collrt.barrier()

    collrt.simulate(program, 2)


@pytest.mark.slow
def test_functions_and_classes_of_an_interactive_session():
    session = """
import collrt, numpy as np
class Refusal(Exception): pass
class Box:
    def __init__(self, value): self.value = value
def total():
    x = np.array([collrt.get_rank() + offset])
    collrt.all_reduce(x)
    return Box(int(x[0]))
def refuse(): raise Refusal
offset = 10
for method in ("fork", "spawn"):
    print([box.value for box in collrt.spawn(total, 2, start_method=method) if type(box) is Box])
try:
    collrt.spawn(refuse, 2)
except Refusal:
    print("caught")
"""
    done = subprocess.run([sys.executable, "-c", session], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[21, 21]\n[21, 21]\ncaught\n", "")


def test_spawned_ranks_print_whole_lines_when_python_is_unbuffered():
    program = """
import sys, collrt
def greet():
    for stream in sys.stdout, sys.stderr:
        print("rank", end=" ", file=stream)
        collrt.barrier()
        print(collrt.get_rank(), file=stream)
collrt.spawn(greet, 3)
"""
    done = subprocess.run([sys.executable, "-uc", program], capture_output=True, text=True, check=True)
    for output in done.stdout, done.stderr:
        assert sorted(output.splitlines()) == ["rank 0", "rank 1", "rank 2"]

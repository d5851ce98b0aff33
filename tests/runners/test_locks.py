"""Real signals, at any moment, leave no lock held."""

import signal
import threading

import pytest

from collrt._platform.locks import Condition, Lock


def hold(lock):
    with lock:
        pass


def hold_twice_and_wait(condition):
    with condition, condition:
        condition.wait(0)
        condition.notify_all()


@pytest.mark.timeout(60, method="thread")  # the other method needs SIGALRM
@pytest.mark.parametrize(("kind", "use"), [(Lock, hold), (Condition, hold), (Condition, hold_twice_and_wait)])
def test_an_interrupt_leaves_the_lock_free(kind, use):
    lock, before = kind(), signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for attempt in range(1000):
            try:
                signal.setitimer(signal.ITIMER_REAL, (20 + attempt % 50) * 1e-6)
                while True:
                    use(lock)
            except KeyboardInterrupt:
                assert not lock._is_owned()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def test_a_condition_wakes_its_waiters_and_times_out():
    changed, turns = Condition(), []

    def take_turn(number):
        with changed:
            changed.wait_for(lambda: len(turns) == number)
            turns.append(number)
            changed.notify_all()

    threads = [threading.Thread(target=take_turn, args=(number,)) for number in (2, 1, 0)]
    for thread in threads:
        thread.start()
    with changed:
        assert changed.wait_for(lambda: len(turns) == 3, 50) and turns == [0, 1, 2]
        assert not changed.wait(0.001) and not changed.wait(-1) and not changed._waiters
    for thread in threads:
        thread.join()

"""A job of the chaos run: a Pool meets two faults, and must work after each."""

import itertools
import os
import random
import signal
import sys
import threading

from faults.forked_job import PATIENCE, shared_numbers
from faults.traffic import COMPOSITE_KINDS, KINDS, AllTraffic

import collrt

ERRORS = {"kill": collrt.PeerLostError, "exception": KeyError, "interrupt": KeyboardInterrupt}


def make_calls(seed, steps, fault=None, victim=None, delay=0):
    world, together = collrt.init(timeout=PATIENCE), random.Random(seed)
    if world.rank == victim and fault != "exception":
        target = (os.getpid(), signal.SIGKILL) if fault == "kill" else (os.getppid(), signal.SIGINT)
        threading.Timer(delay, os.kill, target).start()
    for step in itertools.count():
        if step == steps and fault is None:
            sys.calls_that_ended = getattr(sys, "calls_that_ended", 0) + 1
            return sys.calls_that_ended
        if (step, fault, world.rank) == (steps, "exception", victim):
            raise KeyError("the fault")
        AllTraffic(world).run(
            together.choice(KINDS + COMPOSITE_KINDS), int(20_000 ** together.random()), step
        )


class PoolTrial:
    fault = "in a pool"

    def __init__(self, seed, index):
        self.seed = f"{seed}/{index}"
        self.choices = random.Random(self.seed)
        self.size = self.choices.choice([2, 3, 5])
        self.checked = shared_numbers(self.size)

    def __str__(self):
        return f"job {self.seed}: a pool of {self.size}"

    def run(self):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with collrt.Pool(self.size) as pool:
            counts = pool.run(make_calls, self.seed, 2)
            for _ in range(2):
                fault, victim = self.choices.choice(list(ERRORS)), self.choices.randrange(self.size)
                steps, delay = self.choices.randrange(10), self.choices.uniform(0, 0.02)
                try:
                    pool.run(make_calls, self.seed, steps, fault, victim, delay)
                except BaseException as error:
                    assert type(error) is ERRORS[fault], f"{fault} on rank {victim}: {error!r}"
                    assert fault != "kill" or f"rank {victim} was killed" in str(error), error
                expected = [
                    1 if (fault, rank) == ("kill", victim) else 1 + counts[rank] for rank in range(self.size)
                ]
                try:
                    counts = pool.run(make_calls, self.seed, 5)
                except collrt.CollectiveError as error:
                    raise AssertionError(f"after {fault} on rank {victim}: {error!r}") from None
                assert counts == expected, f"the ranks' state is {counts} after {fault} on rank {victim}"
                self.checked += 5

"""What a check is given: one rank's view of a group, seeded values, and calls that verify themselves."""

import contextlib
import os
import random
import re

import numpy as np
from conformance import oracle
from conformance.layouts import Placed

import collrt

CHECKS = {}


def check(function=None, *, ranks=1, fake=False):
    """Register a check that needs at least `ranks`. With `fake`, it also holds under the fake back end."""

    def register(function):
        function.ranks, function.fake = ranks, fake
        CHECKS[function.__name__] = function
        return function

    return register(function) if function else register


@contextlib.contextmanager
def raises(kind, pattern=""):
    try:
        yield
    except kind as error:
        assert re.search(pattern, str(error), re.S), f"{error!r} does not say {pattern!r}"
    else:
        raise AssertionError(f"no {kind} that says {pattern!r}")


def expect_mismatch(group, words, call, *args):
    # A rank that needed nothing from the odd one may raise only at its next call.
    with raises(collrt.MismatchError, "".join(f"(?=.*{word})" for word in words)):
        call(*args, group=group)
        collrt.barrier(group)
    with raises(collrt.CollectiveError):
        collrt.barrier(group)


@contextlib.contextmanager
def case(*description):
    try:
        yield
    except Exception as error:
        raise AssertionError(f"{' '.join(map(str, description))}: {error}") from error


class Trial:
    """`rng` runs alike on all members, so each knows everybody's values; `own_rng` is this rank's alone."""

    def __init__(self, group, seed, *, fake=False, hosts=False):
        self.group, self.rank, self.size, self.ranks = group, group.rank, group.size, group.ranks
        self.fake, self.hosts = fake, hosts
        self.rng, self.own_rng = random.Random(seed), random.Random(f"{seed} {group.rank}")
        self.ring_bytes = int(os.environ.get("COLLRT_RING_BYTES") or 1 << 20)
        self.layouts = ["plain"]  # each array takes one of them
        self.async_share = 0.5  # each rank decides for itself
        self._expected, self._works = [], []

    @contextlib.contextmanager
    def subgroup(self, ranks=None, **options):
        group = collrt.new_group(self.ranks if ranks is None else ranks, **options)
        try:
            yield Trial(group, repr(group.ranks), fake=self.fake, hosts=self.hosts)
        finally:
            group.close()

    def draw(self, dtype, shape):
        return oracle.draw(self.rng, dtype, shape, self.hosts)

    def draw_each(self, dtype, shape):
        return [self.draw(dtype, shape) for _ in range(self.size)]

    def _place(self, values, expected, any_zero=False):
        placed = Placed(self.own_rng.choice(self.layouts), expected.shape, expected.dtype)
        if values is not None:
            placed.array[...] = values
        self._expected.append((placed, expected, any_zero or self.hosts, values is expected))
        return placed.argument

    def input(self, values):
        """An argument that must stay as it is."""
        return self._place(values, values)

    def output(self, expected, op=None):
        return self._place(None, expected, op in ("min", "max"))

    def inout(self, values, expected, op=None):
        return self._place(values, expected, op in ("min", "max"))

    def issue(self, call, *args):
        if self.own_rng.random() < self.async_share:
            self._works.append(call(*args, self.group, True))
        else:
            assert call(*args, group=self.group) is None

    def track(self, work):
        self._works.append(work)

    def settle(self):
        """Wait for the calls, in any order, and compare every array with what it should hold."""
        works, arrays, self._works, self._expected = self._works, self._expected, [], []
        self.own_rng.shuffle(works)
        for work in works:
            work.wait()
        for index, (placed, expected, any_zero, is_input) in enumerate(arrays):
            with case("input" if is_input else "output", index, f"({placed.layout})"):
                if is_input or not self.fake:
                    oracle.assert_same(placed.array, expected, any_zero)
                placed.assert_gaps_untouched()

    def run(self, call, dtype, shape, op="sum"):
        with case(call.__name__, np.dtype(dtype), shape, op):
            call(self, np.dtype(dtype), shape, op)
            self.settle()

    def assert_usable(self):
        ranks = np.empty(self.size, np.int64)
        collrt.all_gather(ranks, np.array([self.rank], np.int64), self.group)
        assert ranks.tolist() == ([self.rank] * self.size if self.fake else list(range(self.size)))

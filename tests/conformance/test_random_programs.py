"""Random programs (calls, groups, sizes, layouts, sync and async, delays) against the NumPy model."""

import contextlib
import os
import random
import time
from unittest import mock

import pytest
from conformance import calls, oracle
from conformance.layouts import NUMPY_LAYOUTS, SHARED_LAYOUTS
from conformance.trial import Trial, case
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import collrt


def write_program(seed, size, ring_bytes, length):
    """Some groups, and steps of which each is a call on one of them."""
    rng = random.Random(seed)
    groups = [range(size), *(rng.sample(range(size), rng.randint(1, size)) for _ in range(3))]
    steps = []
    for _ in range(length):
        call = rng.choice(calls.EVERY)
        dtype = rng.choice(oracle.REDUCIBLE + (oracle.ONLY_MOVABLE if call in calls.MOVING else []))
        row = rng.choice([(), (), (3,), (2, 2)])
        rows = int((5 * ring_bytes / dtype.itemsize / (4 if row else 1)) ** rng.random() ** 0.5) - 1
        op = rng.choice(oracle.reductions_of(dtype))
        steps.append((rng.randrange(len(groups)), call, dtype, (rows, *row), op))
    return groups, steps


def run_program(seed, groups, steps):
    world = Trial(collrt.init(timeout=40), seed)
    whim = world.own_rng
    with contextlib.ExitStack() as stack:
        parts = [stack.enter_context(world.subgroup(ranks, sort_ranks=False)) for ranks in groups]
        for part in parts:
            part.rng.seed(f"{seed} {part.ranks}")
            part.async_share = whim.choice([0, 0.5, 0.9, 1])
        for index, (group, call, *arguments) in enumerate(steps):
            part = parts[group]
            if part.rank is None:
                continue
            part.layouts = [["plain"], ["shared"], NUMPY_LAYOUTS + SHARED_LAYOUTS][(index + seed) // 7 % 3]
            if whim.random() < 0.05:
                time.sleep(whim.random() / 500)
            with case("up to step", index, call.__name__, *arguments):
                call(part, *arguments)
                if whim.random() < 0.2:
                    whim.choice(parts).settle()
        for part in parts:
            part.settle()
    assert collrt.outstanding() == 0


@pytest.mark.parametrize(
    ("examples", "rings"),
    [
        (20, [1024, 4096]),
        pytest.param(60, [1024, 8192, 1 << 16, 1 << 20], marks=[pytest.mark.slow, pytest.mark.timeout(900)]),
    ],
)
def test_random_programs(examples, rings):
    @settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],  # a smaller seed is no smaller program
        suppress_health_check=list(HealthCheck),
    )
    @given(
        runner=st.sampled_from([collrt.spawn, collrt.simulate]),
        size=st.integers(2, 5),
        ring_bytes=st.sampled_from(rings),
        single_copy=st.sampled_from("01"),
        seed=st.integers(0, 1 << 32),
    )
    def run(runner, size, ring_bytes, single_copy, seed):
        with mock.patch.dict(os.environ, COLLRT_RING_BYTES=str(ring_bytes), COLLRT_SINGLE_COPY=single_copy):
            runner(
                run_program,
                size,
                (seed, *write_program(seed, size, ring_bytes, 120 if ring_bytes < 1 << 20 else 25)),
            )

    run()

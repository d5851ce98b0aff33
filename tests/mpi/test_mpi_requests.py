"""Requests, polling, buffers and neighbour collectives."""

import os
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("request_programs.py")


@pytest.mark.parametrize(
    ("ranks", "variables"),
    [
        (3, {}),
        pytest.param(2, {}, marks=pytest.mark.slow),
        pytest.param(5, {"COLLRT_RING_BYTES": "4096"}, marks=pytest.mark.slow),
    ],
)
def test_the_programs_pass(launch, ranks, variables):
    done = launch(ranks, PROGRAMS, env=os.environ | variables)
    assert done.returncode == 0, done.stderr
    assert len(done.stdout.split()) == ranks * PROGRAMS.read_text().count("\ndef case_")

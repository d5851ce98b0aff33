"""Runs the cases of cases/; conftest.py says how."""

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(120)]


def test_calls(server, case, size):
    server.run("calls", case, size)


def test_failures(server, case, size):
    server.run("failures", case, size)


def test_training(server, case, size):
    server.run("training", case, size)

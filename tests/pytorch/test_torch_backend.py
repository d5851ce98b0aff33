"""Runs the cases of cases/; conftest.py says how."""

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.timeout(120)]


def test_calls(server, case, size):
    server.run("calls", case, size)


def test_failures(server, case, size):
    server.run("failures", case, size)


def test_training(server, case, size):
    server.run("training", case, size)


def test_tools(server, case, size):
    server.run("tools", case, size)


def test_as_gloo(server, case, size):
    server.run("as_gloo", case, size)


def test_order(server, case, size):
    server.run("order", case, size)

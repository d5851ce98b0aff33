"""The programs of examples/frameworks give Gloo's losses when collrt stands in for it."""

import importlib.util
import socket
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(300),
    pytest.mark.skipif(not importlib.util.find_spec("lightning"), reason="`make test-torch` installs these"),
]

PROGRAMS = sorted(path.name for path in (Path(__file__).parents[2] / "examples" / "frameworks").glob("*.py"))


def losses(server, program, backend):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    ranks = server.ask(module="frameworks", case=f"{program} on {backend} port {port}", size=2)
    outputs = "\n".join(output for _, _, output in ranks)
    assert [status for status, _, _ in ranks] == [0, 0], outputs
    return [float(line.split()[1]) for line in outputs.splitlines() if line.startswith("loss ")]


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_framework_gives_gloos_losses(server, program):
    """Exactly, since a sum of two terms has only one order."""
    expected = losses(server, program, "gloo")
    assert len(set(expected)) >= 3
    assert losses(server, program, "collrt") == expected

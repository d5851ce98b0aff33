import subprocess
import sys
import textwrap

import pytest

PRELUDE = """\
import os, sys
from mpi4py import MPI
comm = MPI.COMM_WORLD
rank = comm.rank
"""


def _launch(ranks, *words, flags=("--mpi",), timeout=50, **options):
    launcher = [sys.executable, "-m", "collrt", "--timeout", timeout, "-n", ranks, *flags]
    command = [str(word) for word in (*launcher, *words)]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.run(command, text=True, **streams | options)


@pytest.fixture(scope="session")
def launch():
    """Run `collrt-launch --mpi -n RANKS WORDS...` to its end."""
    return _launch


@pytest.fixture(scope="session")
def run_code():
    """The same for a piece of code that has `comm` and `rank`."""
    return lambda ranks, code, **options: _launch(ranks, "-c", PRELUDE + textwrap.dedent(code), **options)

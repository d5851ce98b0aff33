import contextlib
import subprocess
import sys
import textwrap

import pytest
from faults.forked_job import PATIENCE, ForkedJob

from collrt._system import sweep_segments


@pytest.fixture
def fork_job():
    """Makes ForkedJobs, and ends what is left of them."""
    with contextlib.ExitStack() as stack:
        stack.callback(sweep_segments)
        yield lambda *args, **kwargs: stack.enter_context(ForkedJob(*args, **kwargs))


@pytest.fixture
def launch(tmp_path, pytestconfig):
    """Runs a script under collrt-launch, with the test helpers on its path."""

    def run(options, body, prefix=()):
        script = tmp_path / "script.py"
        prelude = (
            f"import os, signal, sys, time; sys.path.append({str(pytestconfig.rootpath / 'tests')!r})\n"
            "import numpy as np, collrt; rank = int(os.environ['RANK'])\n"
        )
        script.write_text(prelude + textwrap.dedent(body))
        command = [*prefix, sys.executable, "-m", "collrt", "--timeout", str(2 * PATIENCE)]
        return subprocess.run(
            [*command, *options.split(), script],
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )

    return run

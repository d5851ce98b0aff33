"""One run of one library: start its ranks, pass on results as they come, leave nothing running."""

import contextlib
import json
import os
import select
import signal
import subprocess
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..._runners.pool_call import holding_signal_errors
from .libraries import Library

GRACE_SECONDS = 5
KEPT_LINES = 40
LONGEST_TIMEOUT = 1e9  # select refuses much more


class JobFailed(Exception):
    """A run ended early; the message holds its last output."""


def _start(command: list[str], environment: dict[str, str]) -> Any:
    streams: Any = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    try:
        return subprocess.Popen(command, env=environment, start_new_session=True, **streams)
    except OSError as error:
        raise JobFailed(f"could not start: {error}") from error


def _stop(job: Any) -> None:
    # SIGTERM first: some launchers put ranks in other process groups, and only they can end those.
    for number in (signal.SIGTERM, signal.SIGKILL):
        if job.poll() is None:
            os.killpg(job.pid, number)
            with contextlib.suppress(subprocess.TimeoutExpired):
                job.wait(GRACE_SECONDS)
    job.stdout.close()


def run(
    command: list[str],
    environment: dict[str, str],
    timeout: float,
    on_result: Callable[[dict[str, Any]], None],
) -> None:
    """Run a job to its end. `timeout` bounds the wait for each result."""
    output: deque[str] = deque(maxlen=KEPT_LINES)
    timeout, held = min(timeout, LONGEST_TIMEOUT), list[BaseException]()
    pending, deadline, job = b"", time.monotonic() + timeout, None
    try:
        with holding_signal_errors(held.append):  # or Ctrl-C could leave a job that nobody knows of
            job = _start(command, environment)
        if held:
            raise held[0]
        while select.select([job.stdout], [], [], max(0, deadline - time.monotonic()))[0]:
            chunk = os.read(job.stdout.fileno(), 65536)
            *lines, pending = (pending + (chunk or b"\n")).split(b"\n")
            for line in lines:
                text = line.decode(errors="replace")
                try:
                    result = json.JSONDecoder().raw_decode(text.partition("RESULT ")[2])[0]
                except ValueError:
                    output.append(text)
                else:
                    on_result(result)
                    deadline = time.monotonic() + timeout
            if not chunk or time.monotonic() > deadline:
                break
        status = job.wait(max(0, deadline - time.monotonic()))
        problem = f"ended with status {status}" if status else ""
    except subprocess.TimeoutExpired:
        problem = f"gave no result for {timeout:g} s (see --timeout)"
    finally:
        if job:
            _stop(job)
    if problem:
        raise JobFailed("\n".join([problem, *output]).strip())


def worker_command(library: Library, ranks: int, plan: dict[str, Any]) -> tuple[list[str], dict[str, str]]:
    plan = plan | {"library": library.name, "api": library.api, "ranks": ranks}
    plan |= {"shared": library.shared, "async": library.asynchronous}
    command, environment = library.launch(ranks, ["-m", "bench_worker", json.dumps(plan).replace(" ", "")])
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), environment.get("PYTHONPATH", "")]))
    # The working folder may be a clone, whose `collrt` has no extension. Python heeds this from 3.11.
    return command, environment | {"PYTHONPATH": path, "PYTHONSAFEPATH": "1"}

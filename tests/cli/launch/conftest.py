"""Fixtures that run the launcher on plain scripts, which need no compiled core."""

import contextlib
import os
import select
import signal
import subprocess
import sys
import textwrap
import time

import pytest

PRELUDE = """\
import os, signal, sys, time
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
def wait_until(condition):
    while not condition():
        time.sleep(0.005)
def meet(name="met"):
    open(f"{name}.{rank}", "w").close()
    wait_until(lambda: all(os.path.exists(f"{name}.{peer}") for peer in range(size)))
def recorded_status(peer):
    from collrt import _system
    with open(_system.open_address(os.environ["COLLRT_BOARD"], os.O_RDONLY)) as board:
        return _system.board_read(board.fileno(), peer, _system.BOARD_RETURNCODE)
def blame(peer):
    from collrt import _system
    with open(_system.open_address(os.environ["COLLRT_BOARD"], os.O_RDWR)) as board:
        _system.board_write(board.fileno(), rank, _system.BOARD_BLAMED, peer)
"""
PATIENCE = 20


class Launcher:
    command = (sys.executable, "-m", "collrt")

    def __init__(self, folder):
        self.folder = folder
        self.started = []
        dropped = ("OMP_", "OPENBLAS_", "MKL_", "PYTHONUNBUFFERED", "PYTHONBREAKPOINT", "COLLRT_")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}

    def script(self, body):
        path = self.folder / f"script{len(self.started)}.py"
        path.write_text(PRELUDE + textwrap.dedent(body))
        return str(path)

    def start(self, options, body=None, *args, env=None, prefix=(), **popen):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        program = [] if body is None else [self.script(body)]
        process = subprocess.Popen(
            [*prefix, *self.command, *options.split(), *program, *args],
            cwd=self.folder,
            env={**self.env, **(env or {})},
            start_new_session=True,
            bufsize=0,
            **{**pipes, **popen},
        )
        self.started.append(process)
        return process

    def run(self, *args, input=None, **kwargs):
        if input is not None:
            kwargs["stdin"] = subprocess.PIPE
        return self.finish(self.start(*args, **kwargs), input)

    def run_with_limit(self, options, *args, until):
        """For `options` with a time limit, "{}", which must come after something that the ranks do.

        The limit grows until the result shows that it did. Returns the last result, and its limit.
        """
        for limit in 0.25, 1, 8:
            if until(result := self.run(options.format(limit), *args)):
                break
        return result, limit

    @staticmethod
    def finish(process, input=None):
        out, err = process.communicate(input, timeout=PATIENCE)
        result = subprocess.CompletedProcess(process.args, process.returncode, out, err)
        result.lines = (out or b"").decode(errors="replace").splitlines()
        result.errors = (err or b"").decode(errors="replace").splitlines()
        return result

    @staticmethod
    def read_until(fd, text, count=1):
        seen = b""
        while seen.count(text) < count:
            assert select.select([fd], [], [], PATIENCE)[0], f"no {text!r} in {seen!r}"
            data = os.read(fd, 65536)
            assert data, f"no {text!r} in {seen!r}"
            seen += data
        return seen

    def read_pids(self, process, lines):
        return [int(word) for word in self.read_until(process.stdout.fileno(), b"\n", lines).split()]

    @staticmethod
    def state(pid):
        """The process's state letter, or None once it is dead."""
        with contextlib.suppress(OSError), open(f"/proc/{pid}/stat") as status:
            state = status.read().rpartition(")")[2].split()[0]
            return None if state in "ZX" else state

    @staticmethod
    def eventually(condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.005)


@pytest.fixture
def launcher(tmp_path):
    launcher = Launcher(tmp_path)
    yield launcher
    for process in launcher.started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        with process:
            pass

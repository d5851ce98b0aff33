"""Importing torch takes seconds, so one server imports it and forks the ranks of every case.

The cases live in cases/, which pytest never imports: collecting these tests needs no torch.
"""

import ast
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


class Server:
    def __init__(self, make_folder):
        self.process, self.make_folder = None, make_folder

    def ask(self, **request):
        if self.process is None:
            self.process = subprocess.Popen(
                [sys.executable, HERE / "fork_server.py", self.make_folder("torch")],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                env=os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"},
                start_new_session=True,
            )
        try:
            print(json.dumps(request), file=self.process.stdin, flush=True)
            answer = self.process.stdout.readline()
            assert answer, "the server has died; is torch installed?"
        except BaseException:
            self.stop()
            raise
        return json.loads(answer)

    def run(self, module, case, size):
        """Every rank must end as the case expects, and in silence."""
        ranks = self.ask(module=module, case=case, size=size)
        problems = [
            f"rank {rank} ended with {status}, expected {expected}:\n{output}"
            for rank, (status, expected, output) in enumerate(ranks)
            if status != expected or output
        ]
        assert not problems, "\n".join(problems)

    def stop(self):
        if self.process:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.communicate()
        self.process = None


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp)
    yield server
    server.stop()


def pytest_generate_tests(metafunc):
    """`test_NAME(case, size)` gets each function of cases/NAME.py that is marked with `@ranks(...)`."""
    if "case" not in metafunc.fixturenames:
        return
    source = HERE / "cases" / f"{metafunc.function.__name__.removeprefix('test_')}.py"
    cases = [
        (function.name, size.value)
        for function in ast.parse(source.read_text()).body
        for mark in getattr(function, "decorator_list", [])
        if ast.unparse(mark).startswith("ranks(")
        for size in mark.args
    ]
    assert cases
    metafunc.parametrize(("case", "size"), cases)

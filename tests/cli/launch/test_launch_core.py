"""The launcher together with the compiled core."""

import json
import os
import signal

import pytest

JOIN = "import collrt, numpy as np; collrt.init(); collrt.barrier()\n"


@pytest.mark.parametrize(
    ("ending", "status", "last_line"),
    [
        ("sys.exit(7)", 7, "first failure: rank 2 exited with status 7"),
        ("os.kill(os.getpid(), signal.SIGKILL)", 137, "first failure: rank 2 was killed by SIGKILL"),
        ("sys.exit(0)", 1, "rank 2 left early"),
    ],
)
def test_the_rank_that_its_peers_lost_is_named(launcher, ending, status, last_line):
    result = launcher.run("-n 3", f"{JOIN}if rank == 2: {ending}\ncollrt.barrier()")
    assert result.returncode == status
    assert last_line in result.errors[-1]


def test_ctrl_c_in_a_collective(launcher):
    process = launcher.start("-n 3", f"{JOIN}print(0); collrt.barrier() if rank else time.sleep(60)")
    launcher.read_pids(process, 3)
    os.killpg(process.pid, signal.SIGINT)
    result = launcher.finish(process)
    assert (result.returncode, result.errors[-1]) == (130, "collrt-launch: stopped by SIGINT")
    assert b"SIGKILL" not in result.stderr


def test_a_real_trace_shows_the_late_rank(launcher):
    call = "work = collrt.all_reduce(np.ones((4, 5), np.float32), async_op=True)"
    body = f"{JOIN}rank == 1 and meet(); {call}; rank == 1 or meet(); work.wait()"
    result = launcher.run("-n 3 --bind core --trace out.json", body)
    assert (result.returncode, result.stderr) == (0, b"")
    events = json.loads((launcher.folder / "out.json").read_text())["traceEvents"]
    calls = [event["args"] for event in events if event["name"] == "all_reduce"]
    assert [(call["last_rank"], call["status"]) for call in calls] == [(1, "ok")] * 3

"""Start one process per rank and wait for them."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys

from .._core import cpus, names
from .._core.board import Board, describe_exit


def main() -> int:
    if len(sys.argv) < 4 or sys.argv[1] != "-n":
        sys.exit("usage: collrt-launch -n N (script.py | -m module) [args...]")
    size = int(sys.argv[2])
    names.sweep()
    board = Board.create()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    threads = str(max(1, cpus.usable() // size))
    env = {"OMP_NUM_THREADS": threads, **os.environ, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    env.update(WORLD_SIZE=str(size), LOCAL_WORLD_SIZE=str(size), COLLRT_RESTART_COUNT="0")
    env.update(COLLRT_JOB=os.urandom(12).hex(), COLLRT_BOARD=board.address)
    command = [sys.executable, *sys.argv[3:]]
    ranks = [subprocess.Popen(command, env={**env, "RANK": str(r), "LOCAL_RANK": str(r)}) for r in range(size)]
    live = {process.pid: rank for rank, process in enumerate(ranks)}
    signal.signal(signal.SIGALRM, lambda *_: [os.kill(pid, signal.SIGKILL) for pid in live])
    status = 0
    while live:
        pid, raw = os.wait()
        rank, code = live.pop(pid), os.waitstatus_to_exitcode(raw)
        board.record_exit(rank, code)
        if code and not status:
            status = code if code > 0 else 128 - code
            print(f"collrt-launch: rank {rank} {describe_exit(code)}", file=sys.stderr)
            signal.alarm(1)
    names.sweep()
    return status

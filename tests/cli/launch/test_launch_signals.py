import fcntl
import os
import pty
import re
import signal
import struct
import subprocess
import sys
import termios
import time

import pytest

COUNT_SIGNALS = """
    number = signal.Signals[sys.argv[1]]
    signal.pthread_sigmask(signal.SIG_BLOCK, [number])
    print(os.getpid())
    signal.sigwait([number])
    print("again" if signal.sigtimedwait([number], 0.25) else "once")
"""
# Each rank prints its parent, itself, a child, and a grandchild that is a daemon in a session of its own.
FAMILY = "sleep 60 & echo $PPID $$ $! $(setsid sleep 60 >/dev/null 2>&1 & echo $!)"


@pytest.fixture
def terminal():
    """The user's end of a terminal, and the arguments that start a process under it."""
    user, device = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], device)
    yield user, {**streams, "preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)}
    os.close(user)
    os.close(device)


@pytest.mark.parametrize(
    ("name", "target", "status"),
    [
        ("SIGTERM", "launcher", 143),
        ("SIGINT", "launcher", 130),
        ("SIGINT", "group", 130),
        ("SIGHUP", "supervisor", 129),
        ("SIGUSR1", "launcher", 0),
    ],
)
def test_a_signal_reaches_each_rank_once(launcher, name, target, status):
    process = launcher.start("-n 3 --max-restarts 1", COUNT_SIGNALS, name)
    with open(f"/proc/{launcher.read_pids(process, 3)[0]}/stat") as stat:
        supervisor = int(stat.read().rpartition(")")[2].split()[1])
    os.kill(
        {"launcher": process.pid, "group": -process.pid, "supervisor": supervisor}[target],
        signal.Signals[name],
    )
    result = launcher.finish(process)
    assert (result.returncode, result.lines) == (status, ["once"] * 3)
    assert result.errors == ([f"collrt-launch: stopped by {name}"] if status else [])


def test_ctrl_c_reaches_each_rank_once(launcher, terminal):
    user, attached = terminal
    process = launcher.start(
        "-n 3", "if rank == 2: os.setsid()\nif True:" + COUNT_SIGNALS, "SIGINT", **attached
    )
    launcher.read_until(user, b"\n", 3)
    os.write(user, b"\x03")
    assert launcher.read_until(user, b"stopped by SIGINT").count(b"once") == 3
    assert process.wait(20) == 130


@pytest.mark.parametrize("preload", ["", "--preload json"])
def test_shown_ranks_get_a_terminal_that_follows_the_launchers_size(launcher, terminal, preload):
    user, attached = terminal
    body = """
        open(f"ttys{rank}", "w").write(f"{os.isatty(1)} {os.isatty(2)}")
        if rank < 2:
            print(os.get_terminal_size().columns, "wide")
            wait_until(lambda: os.get_terminal_size().columns == 55)
            os.write(1, b"\\x1b[31ma\\tb\\n" * 3000)
    """
    fcntl.ioctl(user, termios.TIOCSWINSZ, struct.pack("4H", 30, 123, 0, 0))
    process = launcher.start(
        f"-n 3 --show-ranks 0,1 {preload}", body, **attached | {"stderr": subprocess.PIPE}
    )
    assert launcher.read_until(user, b"\n", 2) == b"123 wide\r\n" * 2
    fcntl.ioctl(user, termios.TIOCSWINSZ, struct.pack("4H", 30, 55, 0, 0))
    assert launcher.read_until(user, b"\n", 6000) == b"\x1b[31ma\tb\r\n" * 6000
    assert launcher.finish(process).returncode == 0
    seen = [(launcher.folder / f"ttys{rank}").read_text() for rank in range(3)]
    assert seen == ["True False", "True False", "False False"]


def test_ranks_that_die_of_ctrl_c_are_no_failure(launcher):
    process = launcher.start("-n 8 --max-restarts 2 --no-python sh -c", None, "echo $$; exec sleep 60")
    launcher.read_pids(process, 8)
    os.killpg(process.pid, signal.SIGINT)
    result = launcher.finish(process)
    assert (result.returncode, result.errors) == (130, ["collrt-launch: stopped by SIGINT"])


def test_ctrl_c_while_ranks_are_starting(launcher):
    process = launcher.start("-n 200 --grace-period 60 --no-python sh -c", None, "echo $$; exec sleep 60")
    launcher.read_pids(process, 1)
    os.killpg(process.pid, signal.SIGINT)
    assert launcher.finish(process).returncode == 130


def test_a_second_ctrl_c_ends_the_grace_period(launcher):
    body = "signal.signal(signal.SIGINT, lambda *_: print('no')); print(0); time.sleep(60)"
    process = launcher.start("-n 2 --grace-period 60", body)
    launcher.read_pids(process, 2)
    process.send_signal(signal.SIGINT)
    launcher.read_until(process.stdout.fileno(), b"no", 2)
    time.sleep(0.15)
    process.send_signal(signal.SIGINT)
    assert launcher.finish(process).returncode == 130


def test_a_hang_up_under_nohup_changes_nothing(launcher):
    process = launcher.start("-n 2", "print(0); wait_until(lambda: os.path.exists('go'))", prefix=["nohup"])
    launcher.read_pids(process, 2)
    os.killpg(process.pid, signal.SIGHUP)
    (launcher.folder / "go").touch()
    assert launcher.finish(process).returncode == 0


def test_ctrl_z_and_fg(launcher, terminal):
    user, attached = terminal
    body = (
        "print('pid', os.getpid()); wait_until(lambda: os.path.exists('go')); rank or print('got', input())"
    )
    shell = ["bash", "-mc", '"$@"; echo paused; read; fg; echo status $?', "bash"]
    launcher.start("-n 2", body, prefix=shell, **attached)
    pids = [int(pid) for pid in launcher.read_until(user, b"\n", 2).split()[1::2]]
    os.write(user, b"\x1a")
    launcher.read_until(user, b"paused")
    launcher.eventually(lambda: [launcher.state(pid) for pid in pids] == ["T", "T"])
    (launcher.folder / "go").touch()
    os.write(user, b"\nword\n")
    assert b"got word" in launcher.read_until(user, b"status 0")


def test_breakpoint_stops_the_chosen_rank_and_shows_its_prompt(launcher, terminal):
    user, attached = terminal
    body = "rank == 0 or wait_until(lambda: recorded_status(0) == 0)\nbreakpoint()\npass"
    process = launcher.start("-n 2 --stdin 1", body, **attached)
    assert b"rank 0 skips breakpoint(); --stdin 0" in launcher.read_until(user, b"(Pdb) ")
    os.write(user, b"p rank + 4100\n")
    # From Python 3.15, pdb changes the terminal's mode meanwhile. The next test checks the line ends.
    assert re.search(rb"4101\r*\n", launcher.read_until(user, b"(Pdb) "))
    os.write(user, b"c\n")
    assert process.wait(20) == 0


@pytest.mark.parametrize("turned_off", ["0", "termios.OPOST", "termios.ONLCR"])
def test_lines_start_at_the_left_edge_while_a_rank_edits_a_line(launcher, terminal, turned_off):
    user, attached = terminal
    body = f"""
        import termios
        if rank == 0:
            modes = termios.tcgetattr(0)
            modes[1] &= ~{turned_off}
            termios.tcsetattr(0, termios.TCSANOW, modes)
        meet()
        os.write(1, b"one\\ntwo\\n")
    """
    process = launcher.start("-n 2", body, **attached)
    assert launcher.read_until(user, b"\n", 4) == b"one\r\ntwo\r\n" * 2
    assert process.wait(20) == 0


@pytest.mark.parametrize(
    ("victim", "number"),
    [("launcher", signal.SIGTERM), ("launcher", signal.SIGKILL), ("supervisor", signal.SIGKILL)],
)
def test_no_orphans_when_the_launcher_is_killed(launcher, victim, number):
    process = launcher.start("-n 3 --no-python sh -c", None, f"{FAMILY}; wait")
    pids = launcher.read_pids(process, 3)
    assert len(pids) == 12 and all(map(launcher.state, pids))
    os.kill(process.pid if victim == "launcher" else pids[0], number)
    assert process.wait(20) in (128 + number, -number)
    launcher.eventually(lambda: not any(map(launcher.state, pids)))


def test_ranks_die_with_both_launcher_processes(launcher):
    process = launcher.start("-n 2 --no-python sh -c", None, "echo $PPID $$; exec sleep 60")
    pids = launcher.read_pids(process, 2)
    for number in signal.SIGSTOP, signal.SIGKILL:
        os.kill(pids[0], number)
        os.kill(process.pid, number)
    launcher.eventually(lambda: not any(map(launcher.state, pids)))


def test_a_clean_job_leaves_no_descendant_even_one_that_ignores_sigterm(launcher):
    result = launcher.run("-n 2 --grace-period 0.1 --no-python sh -c", None, f"trap '' TERM; {FAMILY}")
    assert (result.returncode, len(result.errors), len(result.stdout.split())) == (0, 1, 8)
    assert "cut short" in result.errors[0] and result.errors[0].count("'sleep' (pid ") == 4
    assert not any(map(launcher.state, map(int, result.stdout.split())))


def test_children_from_before_an_exec_are_not_ours_to_kill(launcher):
    shell = ["sh", "-c", 'sleep 60 >/dev/null 2>&1 & echo $!; exec "$@"', "sh"]
    result = launcher.run("-n 1 --no-python sh -c", None, "kill -9 $PPID", prefix=shell)
    outsider = int(result.stdout)
    alive = launcher.state(outsider)
    os.kill(outsider, signal.SIGKILL)
    assert alive and result.returncode == 137


def test_a_launch_from_a_short_lived_thread_survives_it(launcher):
    starter = (
        "import subprocess, sys, threading; jobs = [];"
        "start = lambda: (jobs.append(subprocess.Popen(sys.argv[1:], stdout=-1)), jobs[0].stdout.readline());"
        "thread = threading.Thread(target=start); thread.start(); thread.join(); sys.exit(jobs[0].wait())"
    )
    prefix = [sys.executable, "-c", starter]
    assert launcher.run("-n 1 --no-python sh -c", None, "echo; sleep 0.2", prefix=prefix).returncode == 0

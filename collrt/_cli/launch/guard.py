"""The launcher is two processes, so that either can clean up when the other is killed.

The guard is the one that the user started. It passes signals on to its child, the supervisor, which
runs the job and is the ranks' parent. Both adopt orphans, so no descendant slips away. They and the
ranks stay in the user's process group: Ctrl-C, Ctrl-Z and reading the terminal work as for one process.
"""

import contextlib
import os
import signal
import sys
from collections.abc import Callable

from ..._system import adopt_orphans, describe_exit, set_process_name, sweep_segments
from . import linux
from .errors import LAUNCHER_FAILED, LaunchError, shell_status

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_PASSED_SIGNALS = (*ENDING_SIGNALS, signal.SIGUSR1, signal.SIGUSR2)
_PING = signal.SIGRTMIN  # the kernel hands it over only after every ordinary signal that is pending


class Signals:
    """The supervisor's view of the signals sent to the launcher.

    One that reached both processes went to their whole group, so the ranks have it already. The
    supervisor learns whether the guard has one too by a ping, which the guard echoes after it.
    """

    def __init__(self, guard: int, relay: int, numbers: set[int], original_mask: set[int]) -> None:
        self.original_mask = original_mask
        self.guard_lives = True
        self.resized = False  # the terminal was; for the reader to reset
        self.undecided: set[int] = set()
        self.direct_fd = linux.open_signals({*numbers, signal.SIGWINCH})
        self.relay_fd = relay
        self._guard = guard
        self._pings = 0
        os.set_blocking(relay, False)

    @property
    def end_is_coming(self) -> bool:
        """Whether a signal that ends the job has arrived, though `read` has yet to return it."""
        return not self.undecided.isdisjoint(ENDING_SIGNALS)

    def read(self) -> tuple[list[tuple[int, bool]], list[int]]:
        """The new signals, each with whether the whole group got it, and children that changed state."""
        try:
            relayed = os.read(self.relay_fd, 4096)
            self.guard_lives = bool(relayed)
        except BlockingIOError:
            relayed = b""
        children = []
        for number, sender in linux.read_signals(self.direct_fd):
            if number == signal.SIGCHLD:
                children.append(sender)
            elif number == signal.SIGWINCH:
                self.resized = True
            elif os.getppid() == self._guard:
                self.undecided.add(number)
                self._pings += 1
                linux.send([self._guard], _PING)
        received = []
        for number in relayed:
            if number != _PING:
                received.append((number, number in self.undecided))
                self.undecided.discard(number)
            elif self._pings:
                self._pings -= 1
        if not self._pings or not self.guard_lives:
            received += [(number, False) for number in self.undecided]
            self.undecided.clear()
        return received, children


def _kill_descendants(spared: list[int]) -> None:
    while killed := linux.send(linux.descendants(spared), signal.SIGKILL):
        reaped = False
        for pid in killed:  # parents come first, so each is ours by its turn
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)
                reaped = True
        if not reaped:
            return


def _watch(supervisor: int, relay: int, numbers: set[int]) -> int:
    while True:
        number = signal.sigwait(numbers)
        if number != signal.SIGCHLD:
            with contextlib.suppress(BrokenPipeError):
                os.write(relay, bytes([number]))
        elif (ended := os.waitpid(supervisor, os.WNOHANG))[0]:
            return os.waitstatus_to_exitcode(ended[1])


def _supervise(work: Callable[[], int]) -> None:
    status = LAUNCHER_FAILED
    try:
        adopt_orphans()
        set_process_name(b"collrt-job")
        status = work()
    except (LaunchError, OSError) as error:
        status = error.status if isinstance(error, LaunchError) else status
        print(f"collrt-launch: {error}", file=sys.stderr, flush=True)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(status)


def run(work: Callable[[Signals], int]) -> int:
    """Run `work` in the supervisor and return its exit status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, exit statuses would be lost
    # What `nohup` or the shell's `&` made us ignore stays ignored.
    numbers: set[int] = {number for number in _PASSED_SIGNALS if signal.getsignal(number) != signal.SIG_IGN}
    numbers.add(signal.SIGCHLD)
    original_mask = set(signal.pthread_sigmask(signal.SIG_BLOCK, {*numbers, _PING, signal.SIGWINCH}))
    inherited = linux.descendants() if linux.has_children() else []  # from a shell that ran `exec`
    adopt_orphans()
    guard = os.getpid()
    try:
        relay_out, relay_in = os.pipe()
        supervisor = os.fork()
    except OSError as error:
        raise LaunchError(f"cannot start the job: {error.strerror}") from None
    if not supervisor:
        os.close(relay_in)
        _supervise(lambda: work(Signals(guard, relay_out, numbers, original_mask)))
    os.close(relay_out)
    returncode = _watch(supervisor, relay_in, {*numbers, _PING})
    if returncode < 0 or returncode == LAUNCHER_FAILED:
        _kill_descendants(inherited)
        sweep_segments()
    if returncode < 0:
        raise LaunchError(f"the job's supervisor {describe_exit(returncode)}", shell_status(returncode))
    return returncode

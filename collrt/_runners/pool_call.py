"""The caller's wait for one call on all ranks of a Pool, through their output, failures and interrupts."""

import _signal  # type: ignore[import-not-found]  # `signal` makes an enum of each value, which is slow
import contextlib
import itertools
import math
import os
import select
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .. import _system
from .._diagnostics.board import Board
from .._diagnostics.errors import PeerLostError
from .._system import describe_exit
from . import channel, reports
from .outcome import Outcomes
from .pool_worker import Output, Worker

_LOOK_MILLISECONDS = 50
_FINISH_SECONDS = 1.0  # after a failure, for the other ranks to end the call by themselves
_NOTICE_SECONDS = 2.0  # before which a second Ctrl-C is taken for impatience
_KILL_SECONDS = 10.0  # for a rank that neither answers an interrupt nor computes
_COMPUTING = 0.05  # of one CPU


def describe_death(rank: int, status: int) -> str:
    return f"rank {rank} {describe_exit(status)}; the pool replaces it with a new process, without its state"


@contextlib.contextmanager
def holding_signal_errors(take: Callable[[BaseException], None]) -> Iterator[None]:
    """What a signal's handler raises, as Ctrl-C's does, goes to `take`, and so leaves no step half done."""
    numbers = range(1, _signal.NSIG) if threading.current_thread() is threading.main_thread() else ()
    present = list(map(_signal.getsignal, numbers))
    handlers = dict(itertools.compress(enumerate(present, 1), map(callable, present)))
    holder = os.getpid()

    def handle(number: int, frame: Any) -> None:
        try:
            handlers[number](number, frame)
        except BaseException as error:
            if os.getpid() != holder:
                raise
            take(error)

    try:
        for number in handlers:
            _signal.signal(number, handle)
        yield
    finally:
        try:
            for number, handler in reversed(handlers.items()):  # so Ctrl-C is still held for the others
                if _signal.getsignal(number) is handle:
                    _signal.signal(number, handler)
        finally:
            holder = 0


class PoolCall:
    def __init__(self, workers: Iterable[Worker], interruptible: bool) -> None:
        self.outcomes = Outcomes()
        self.flags: dict[int, int] = {}
        self.busy: dict[int, Worker] = {}  # by the descriptor of their reports
        self.interruption: BaseException | None = None
        self._interruptible = interruptible
        self._interrupt_at = math.inf
        self._noticed = self._insisted = False
        self._window: tuple[float, dict[int, float]] | None = None  # its start, and the ranks' CPU times then
        self._outputs = {out.pipe.fileno(): out for one in workers for out in one.outputs if not out.ended}
        self._heard: set[Output] = set()
        self._poll = select.poll()
        for fd in self._outputs:
            self._poll.register(fd, select.POLLIN)

    def start(self, worker: Worker, request: channel.Message) -> None:
        worker.send(request)
        self._poll.register(fd := worker.requests.fileno(), select.POLLIN)
        self.busy[fd] = worker

    def interrupt(self, error: BaseException) -> None:
        self._insisted = self._insisted or (self._noticed and isinstance(error, KeyboardInterrupt))
        self.interruption = self.interruption or error
        self._interrupt_at = min(self._interrupt_at, time.monotonic())

    def wait(self, board: Board) -> None:
        while self.busy:
            events = self._poll.poll(_LOOK_MILLISECONDS)
            for fd, _ in events:
                self._collect(fd, board) if fd in self.busy else self._relay(fd)
            if self.busy and time.monotonic() > self._interrupt_at:
                self._press_ranks()
            if not events or self._interrupt_at < math.inf:
                for fd, worker in list(self.busy.items()):  # a rank's own children may hold its socket open
                    if worker.process.exitcode is not None and fd not in dict(self._poll.poll(0)):
                        self._collect(fd, board, died=True)
        for fd, _ in self._poll.poll(0):  # a rank has written all its output before its report
            self._heard.add(self._outputs[fd])
        for output in self._heard:
            output.drain()

    def _relay(self, fd: int) -> None:
        self._heard.add(output := self._outputs[fd])
        try:
            output.relay()
        except Exception as error:  # from the program's stdout
            self.interrupt(error)
        if output.ended:
            self._poll.unregister(fd)

    def _press_ranks(self) -> None:
        must_end = self._insisted or (self._interruptible and self._are_stuck())
        for worker in self.busy.values():
            worker.kill() if must_end else worker.interrupt()
        if not self._noticed and time.monotonic() > self._interrupt_at + _NOTICE_SECONDS:
            self._noticed, ranks = True, _system.name_ranks(sorted(each.rank for each in self.busy.values()))
            advice = "interrupt now to kill instead, and lose their variables and all handles"
            print(f"collrt: waiting for {ranks} to stop; {advice}", file=sys.stderr, flush=True)

    def _are_stuck(self) -> bool:
        """A rank in a long call of NumPy cannot answer yet, but it is healthy, and so are those that wait."""
        if (window := self._window) and time.monotonic() < window[0] + _KILL_SECONDS:
            return False
        used = {fd: worker.cpu_seconds() for fd, worker in self.busy.items()}
        self._window = time.monotonic(), used
        least = _COMPUTING * _KILL_SECONDS
        return window is not None and all(used[fd] - window[1][fd] < least for fd in used)

    def _collect(self, fd: int, board: Board, died: bool = False) -> None:
        worker = self.busy.pop(fd)
        self._poll.unregister(fd)
        rank, error = worker.rank, None
        try:
            if died:
                raise EOFError
            self.flags[rank], (report,) = channel.receive(worker.requests)
        except EOFError:
            worker.kill()
            status = worker.process.exitcode or 0
            self.outcomes.add_crash(rank, PeerLostError(describe_death(rank, status)))
        except OSError as lost:
            self.flags[rank], status = 0, 1
            self.outcomes.add(rank, None, lost)
        else:
            try:
                result, error = reports.unpack(report, rank)
            except Exception as unreadable:
                result, error = None, unreadable
            if not (status := int(error is not None)):
                return self.outcomes.add(rank, result, None)
            if not (isinstance(error, KeyboardInterrupt) and self.outcomes.errors):  # which we asked for
                self.outcomes.add(rank, None, error)
        board.record_exit(rank, status)  # for ranks that wait in init
        self._interrupt_at = min(self._interrupt_at, time.monotonic() + _FINISH_SECONDS)

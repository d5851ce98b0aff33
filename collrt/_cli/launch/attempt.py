"""One run of all ranks: start them, wait, and end whatever is left."""

import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence

from ..._diagnostics.board import Board
from . import binding, linux, summary
from .environment import Environment
from .errors import LaunchError
from .guard import Signals
from .options import Options
from .output import Output
from .rank import Rank

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .preload import ForkServer

_SETTLE_SECONDS = 0.5  # for the peers of a failed rank to report their own errors
_BLAME_SECONDS = 3.0  # for a rank that has left its peers to finish exiting
_LINGER_SECONDS = 1.0  # for the ranks' helper processes to notice that they are done
_KILL_SECONDS = 10.0  # for the kernel to take down a killed process


class Attempt:
    def __init__(self, options: Options, output: Output, signals: Signals) -> None:
        self.ranks: list[Rank] = []
        self.first_to_fail: Rank | None = None  # after those that --tolerate allows
        self.hurried = False  # no more grace
        self._called_off = False
        self._tolerated = 0
        self._server: ForkServer | None = None
        self._live: dict[int, Rank] = {}
        self._options = options
        self._output = output
        self._loop = output.loop
        self._signals = signals
        self._board = Board()

    def run(self, restarts: int, trace_folder: str | None) -> None:
        def over() -> bool:
            return not self._live or self._called_off or self._output.reader_left

        try:
            self._start(Environment(self._options, restarts, self._board.address, trace_folder))
            self._loop.wait(lambda: over() or self.first_to_fail)
            self._loop.wait(over, _SETTLE_SECONDS)
            self._loop.wait(lambda: over() or self._blame_is_settled(), _BLAME_SECONDS)
            # Ctrl-C can end the ranks before the guard has told us of it.
            self._loop.wait(lambda: not self._signals.undecided)
        finally:
            self._end_ranks()
            self._end_leftovers()
            for rank in self.ranks:
                for stream in rank.streams:
                    stream.close()
            self._board.close()

    @property
    def pids(self) -> list[int]:
        """Of the ranks that are running."""
        return list(self._live)

    def call_off(self, number: int = signal.SIGTERM, group_has_it: bool = False) -> None:
        """Ask the ranks to end, by this signal. The grace period begins."""
        self._called_off = True
        for rank in self._live.values():
            rank.stopped = True
        self.forward(number, group_has_it)
        linux.send(self._live, signal.SIGCONT)  # a paused rank could not act on it

    def forward(self, number: int, group_has_it: bool = False) -> None:
        group = os.getpgrp()
        linux.send([pid for pid in self._live if not group_has_it or os.getpgid(pid) != group], number)

    def reap(self, earliest: int) -> None:
        """Collect the children that ended. SIGCHLD names the earliest; waitpid knows no order."""
        ended = []
        if earliest in self._live:
            ended.append(os.waitpid(earliest, os.WNOHANG))
        while linux.has_children() and (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended.append(child)
        for pid, status in ended:
            if rank := self._live.pop(pid, None):
                self._record_exit(rank, os.waitstatus_to_exitcode(status))
            elif self._server and pid == self._server.process.pid:
                self._server.process.returncode = os.waitstatus_to_exitcode(status)

    def blame_chain(self) -> list[Rank]:
        """The first rank seen to fail, the peer that it had lost, the peer that that had lost, ..."""
        chain: list[Rank] = []
        rank = self.first_to_fail
        while rank and rank not in chain:
            chain.append(rank)
            rank = None if rank.lost is None else self.ranks[rank.lost]
        return chain

    def _blame_is_settled(self) -> bool:
        return all(rank.returncode is not None for rank in self.blame_chain())

    def _record_exit(self, rank: Rank, returncode: int) -> None:
        self._board.record_exit(rank.number, returncode)
        rank.returncode, rank.ended_ns = returncode, time.monotonic_ns()
        rank.stopped |= self._signals.end_is_coming
        lost = self._board.blamed_by(rank.number)
        if lost is not None and 0 <= lost < len(self.ranks):
            rank.lost = lost
            self.ranks[lost].aborted = self._board.blamed_by(lost) == lost
        if rank.aborted and not returncode and not self.first_to_fail:
            self.call_off()
        if rank.failed and not self.first_to_fail:
            self._judge_failure(rank)

    def _judge_failure(self, rank: Rank) -> None:
        allowed = self._options.tolerate
        if self._tolerated == allowed or (rank.lost is not None and self.ranks[rank.lost].aborted):
            self.first_to_fail = rank
            return
        self._tolerated += 1
        for stream in rank.streams:
            stream.drain()
        self._output.say(f"{summary.describe_end(rank)}; going on (failure {self._tolerated} of {allowed})")

    def _is_ending(self) -> bool:
        return self._called_off or self._signals.end_is_coming

    def _start_ranks(self, environment: Environment) -> None:
        options, mask = self._options, self._signals.original_mask
        places: Sequence[set[int] | None] = [None] * options.size
        if options.bind != "none":
            places = binding.plan(options.bind, options.size, os.sched_getaffinity(0))
        if not options.preload:
            for rank, cpus in self._new_ranks(places):
                variables = environment.common | environment.of_rank(rank.number, cpus)
                rank.start(options.programs[rank.number], variables, cpus, rank.number == options.stdin, mask)
            return
        from .preload import ForkServer

        # Libraries read their thread counts as they load, so those of the smallest place hold for all.
        smallest = min(places, key=lambda cpus: len(cpus or ()))
        server = self._server = ForkServer(options, self._output, self._is_ending)
        try:
            server.start(environment.common | environment.thread_counts(smallest), mask)
            for rank, cpus in self._new_ranks(places):
                variables = environment.of_rank(rank.number, smallest)
                server.fork(rank, variables, cpus, rank.number == options.stdin)
        finally:
            if len(self.ranks) < options.size or self._is_ending():
                self.call_off(signal.SIGKILL)  # none of them has begun
            server.close(release=0 if self._called_off else options.size)

    def _new_ranks(self, places: Sequence[set[int] | None]) -> Iterator[tuple[Rank, set[int] | None]]:
        """Yields each rank for the caller to start, and then takes charge of it."""
        for number, cpus in enumerate(places):
            yield (rank := Rank(number, self._output.open_streams(number))), cpus
            if rank.pid:
                self.ranks.append(rank)
                self._live[rank.pid] = rank
            self._loop.step()
            if self._is_ending():
                if rank.pid in self._live:  # it may be younger than the signal, and has done nothing yet
                    rank.stopped = True
                    linux.send([rank.pid], signal.SIGKILL)
                return

    def _start(self, environment: Environment) -> None:
        try:
            self._start_ranks(environment)
        except OSError as error:
            is_limit = isinstance(error, BlockingIOError)
            cause = "too many processes (see ulimit -u and pids.max)" if is_limit else error.strerror
            rank, size = len(self.ranks), self._options.size
            raise LaunchError(f"cannot start rank {rank} of {size}: {cause}") from None

    def _wait_in_grace(self, condition: Callable[[], object], seconds: float) -> None:
        self._loop.wait(lambda: condition() or self.hurried, seconds)

    def _end_ranks(self) -> None:
        if not self._called_off:
            self.call_off()
        self._wait_in_grace(lambda: not self._live, self._options.grace_period)
        for rank in self._live.values():
            rank.killed = True
        linux.send(self._live, signal.SIGKILL)
        self._loop.wait(lambda: not self._live, _KILL_SECONDS)

    def _end_leftovers(self) -> None:
        """End the processes that the ranks started; by now they are our own children."""

        def none_left() -> bool:
            return not linux.has_children()

        went_well = not any(rank.returncode or rank.stopped for rank in self.ranks)
        self._wait_in_grace(none_left, _LINGER_SECONDS if went_well else _LINGER_SECONDS / 4)
        if none_left():
            return
        if went_well and (left := linux.describe(linux.descendants())):
            self._output.say(
                f"the ranks are done, so these processes that they started are cut short: {left}"
            )
        if not self.hurried and linux.send(linux.descendants(), signal.SIGTERM, signal.SIGCONT):
            self._wait_in_grace(none_left, self._options.grace_period)
        # Each death wakes the loop for another round, which catches what was forked meanwhile.
        self._loop.wait(lambda: not linux.send(linux.descendants(), signal.SIGKILL), _KILL_SECONDS)
        if survivors := linux.descendants():
            self._output.say(f"could not end these processes: {linux.describe(survivors)}")

"""The supervisor's work: attempts at the job, signals, the time limit and the exit status."""

import os
import resource
import select
import signal
import time

from ..._system import sweep_segments
from . import mpi, summary
from .attempt import Attempt
from .errors import LAUNCHER_FAILED, TIMED_OUT, LaunchError, shell_status
from .guard import ENDING_SIGNALS, Signals
from .loop import Loop
from .options import Options
from .output import Output
from .recording import Recording

_LIFELINE = 0  # a socket to the rank that has spawned the job; see native/mpi/environment/spawn.c
_SPARE_DESCRIPTORS = 32
_LAST_OUTPUT_SECONDS = 1.0  # how long a job that was told to end waits for a stalled reader
_ECHO_SECONDS = 0.1  # wrappers such as `timeout` deliver one signal twice
_KEYBOARD_SIGNALS = (signal.SIGINT, signal.SIGQUIT)


def _reserve_descriptors(size: int) -> None:
    inherited = len(os.listdir("/proc/self/fd")) if os.path.isdir("/proc/self/fd") else 0
    needed = 2 * size + inherited + _SPARE_DESCRIPTORS
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < needed:
        raise LaunchError(
            f"{size} ranks need {needed} file descriptors, but the hard limit is {hard}; raise `ulimit -n`"
        )
    if 0 <= soft < needed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))


class Job:
    def __init__(self, options: Options, signals: Signals) -> None:
        self._options = options
        self._signals = signals
        self._loop = Loop()
        self._output = Output(self._loop, options)
        self._attempt = Attempt(options, self._output, signals)
        self._stop_status = 0  # set once something from outside has ended the job
        self._stop_reason = ""
        self._interrupts = 0
        self._last_interrupt = -_ECHO_SECONDS

    def run(self) -> int:
        _reserve_descriptors(self._options.size)
        recording = Recording(self._options.trace) if self._options.trace else None
        for fd in self._signals.direct_fd, self._signals.relay_fd:
            self._loop.watch(fd, self._on_signals)
        if self._options.timeout:
            self._loop.call_later(self._options.timeout, self._on_timeout)
        if self._options.size > 1 and not self._options.mpi:
            mpi.watch_libraries(self._loop, lambda: self._attempt.pids, self._stop)
        if self._options.spawned:
            self._loop.watch(_LIFELINE, self._on_lifeline_closed, select.EPOLLHUP)
        try:
            self._output.create_logs()
            status, last_lines = self._run_attempts(recording)
        except LaunchError as error:
            status, last_lines = error.status, [str(error)]
        sweep_segments()
        if recording:
            self._save(recording)
        if self._output.stdout.error and not self._output.reader_left:
            self._output.report_loss("stdout", self._output.stdout.error)
        self._output.say(*last_lines)
        self._loop.wait(lambda: self._output.is_drained or self._stop_status)
        self._loop.wait(lambda: self._output.is_drained, _LAST_OUTPUT_SECONDS)
        if self._output.reader_left:
            status = status or shell_status(-signal.SIGPIPE)
        lost_output = self._output.lost_some or self._output.stderr.error
        return status or self._stop_status or (LAUNCHER_FAILED if lost_output else 0)

    def _run_attempts(self, recording: Recording | None) -> tuple[int, list[str]]:
        """Return the job's exit status and the lines that explain it."""
        restarts, allowed = 0, self._options.max_restarts
        while True:
            attempt = self._attempt
            sweep_segments()
            attempt.run(restarts, recording.new_folder(attempt.ranks) if recording else None)
            if not (chain := attempt.blame_chain()):
                reason = [self._stop_reason] if self._stop_reason else []
                return self._stop_status, summary.describe_kills(attempt.ranks) + reason
            lines = summary.describe_failure(attempt.ranks, chain)
            if not self._options.mpi and not self._stop_status and any("PMI" in line for line in lines):
                lines.append(mpi.ANOTHER_LIBRARY)
            if self._interrupts:
                return self._stop_status, [self._stop_reason, *lines]
            if self._stop_status:  # the time ran out after the failure, which says more
                lines.insert(0, self._stop_reason)
            if restarts == allowed or self._stop_status or self._output.reader_left:
                return shell_status(summary.first_failure(chain).returncode or 0), lines
            restarts += 1
            self._output.say(*lines, f"starting all ranks again (restart {restarts} of {allowed})")
            self._attempt = Attempt(self._options, self._output, self._signals)

    def _save(self, recording: Recording) -> None:
        interrupts = self._interrupts

        def interrupted() -> bool:
            self._loop.step()
            return self._interrupts > interrupts

        if problem := recording.save(interrupted):
            self._output.say(problem)
            self._output.lost_some = True

    def _stop(
        self, status: int, reason: str, number: int = signal.SIGTERM, group_has_it: bool = False
    ) -> None:
        if not self._stop_status:
            self._stop_status, self._stop_reason = status, reason
        self._attempt.call_off(number, group_has_it)

    def _on_lifeline_closed(self) -> None:
        self._loop.unwatch(_LIFELINE)
        self._stop(shell_status(-signal.SIGTERM), "the rank that spawned this job has ended")

    def _on_timeout(self) -> None:
        reason = f"timed out after {self._options.timeout:g} s"
        if running := [rank for rank in self._attempt.ranks if rank.returncode is None]:
            reason += f" with {summary.name_ranks(running)} still running"
        elif self._output.is_drained and not self._attempt.first_to_fail:
            return  # the ranks made it; only our own tidying is left
        if not self._stop_status:
            self._stop(TIMED_OUT, reason)

    def _on_signals(self) -> None:
        received, children = self._signals.read()
        for number, group_has_it in received:
            self._on_signal(number, group_has_it)
        if not self._signals.guard_lives:
            self._loop.unwatch(self._signals.relay_fd)
            self._attempt.hurried = True
            self._stop(shell_status(-signal.SIGKILL), "the launcher was killed", signal.SIGKILL)
        if self._signals.resized and self._output.resize_terminals():
            self._attempt.forward(signal.SIGWINCH)  # the terminal's own came before the new size
        self._signals.resized = False
        if children:
            self._attempt.reap(children[0])

    def _on_signal(self, number: int, group_has_it: bool) -> None:
        if number not in ENDING_SIGNALS:
            self._attempt.forward(number)
            return
        if time.monotonic() < self._last_interrupt + _ECHO_SECONDS:
            return
        self._interrupts, self._last_interrupt = self._interrupts + 1, time.monotonic()
        from_keyboard = number in _KEYBOARD_SIGNALS
        if from_keyboard and self._stop_status:
            self._attempt.hurried = True
        # `pkill -f` also reaches both of our processes, and a SIGTERM too few is worse than one too many.
        reason = f"stopped by {signal.Signals(number).name}"
        self._stop(shell_status(-number), reason, number, group_has_it and from_keyboard)

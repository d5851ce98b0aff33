"""A group whose members are on several hosts. The core runs its messages, and this its collectives."""

import threading
from collections import deque
from collections.abc import Callable, Sequence

from ... import _native
from ..._diagnostics.errors import CollectiveError
from ..._platform.locks import Condition
from ..interface import Communicator, Explanation
from . import moves, reductions
from .hierarchy import GRACE, Hierarchy, StepGroup
from .plan import Plan
from .relay import Relay

_ALGORITHMS: dict[str, Callable[[Hierarchy, Plan], None]] = {
    "barrier": lambda hierarchy, plan: None,  # agreeing on the call is all there is to it
    "all_reduce": reductions.all_reduce,
    "reduce": reductions.reduce,
    "reduce_scatter": reductions.reduce_scatter,
    **dict.fromkeys(("scan", "exclusive scan"), reductions.scan),
    "all_gather": moves.all_gather,
    "broadcast": moves.broadcast,
    **dict.fromkeys(("gather", "scatter", "all_to_all", "all_to_all_single"), moves.exchange),
}
_LINGER_SECONDS = 1.0  # of an idle progress thread


class HostsCommunicator(_native.SpanningGroup, Communicator):
    """Collectives run in order: a blocking one on its caller's thread if it can, else on a progress thread.

    A thread for each busy group keeps groups that overlap from blocking each other.
    """

    def start(self, relay: Relay, ranks: tuple[int, ...], host_of: Sequence[int], local: StepGroup) -> None:
        self.data_path, self._relay, self.flush = self, relay, relay.flush
        self._local, self._hierarchy = local, Hierarchy(ranks, host_of, local, self)
        self._changed = Condition()
        self._queue: deque[Plan] = deque()  # collectives that have not started
        self._running: Plan | None = None
        self._thread: threading.Thread | None = None
        self._issued = 0

    def set_timeout(self, seconds: float) -> None:
        if self.data_path:
            self._hierarchy.timeout = seconds
            self.set_timeouts(seconds, GRACE)

    def explain(self) -> Explanation:
        self.is_sound()  # which completes the fault, if it was the core's progress thread that found it
        self._relay.await_blocks()
        return super().explain()

    def submit(self, work: _native.Work, is_async: bool, /) -> None:
        """Other hosts may find the fault in a call before this rank makes it. It is still that call's."""
        plan = Plan(work)
        if not self.is_sound() and (self.explanation or not is_async):
            raise self.error()
        try:
            with self._changed:
                self._issued += 1
                if is_async or self._queue or self._running:
                    self._queue.append(plan)
                    self._wake_thread()
                    return
                self._running = plan
            self._run(plan)
        except BaseException:
            if not work._ended:  # the caller gets its arrays back, so the call cannot go on
                self.abort(plan.text)
            raise

    def wait(self, works: Sequence[_native.Work], seconds: float, /) -> None:
        """Return once one of these collectives has ended, or the time has passed."""
        with self._changed:
            limit = min(seconds, threading.TIMEOUT_MAX)
            self._changed.wait_for(lambda: any(work._ended for work in works), limit)

    def _wake_thread(self) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._progress, name="collrt-group", daemon=True)
            self._thread.start()
        self._changed.notify_all()

    def _progress(self) -> None:
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        with self._changed:
            self._changed.wait_for(
                lambda: not self._running if self._queue else not self.data_path, _LINGER_SECONDS
            )
            if not self._queue:
                self._thread = None
                return False
            if self._running:
                return True
            plan = self._running = self._queue.popleft()
        self._run(plan)
        return True

    def _run(self, plan: Plan) -> None:
        succeeded = False
        try:
            _native.stage_plan(plan.work, False)
            self._run_collective(plan)
            while _native.advance_plan(plan.work):
                self._run_collective(Plan(plan.work))
            _native.stage_plan(plan.work, True)
            succeeded = True
        except CollectiveError:
            pass
        except Exception as error:
            if threading.current_thread() is not self._thread and not isinstance(error, MemoryError):
                raise  # from a signal handler
            if self.is_sound():
                cause = f"{plan.text} failed on rank {self._local.rank}: {type(error).__name__}: {error}"
                self.explanation = CollectiveError, cause
        finally:
            self._end(plan, succeeded)

    def _run_collective(self, plan: Plan) -> None:
        hierarchy = self._hierarchy
        hierarchy.begin(plan)
        if plan.kind != "all_reduce":
            hierarchy.agree()
        _ALGORITHMS[plan.kind](hierarchy, plan)

    def _end(self, plan: Plan, succeeded: bool) -> None:
        with self._changed:
            try:
                self.finish(succeeded)
            finally:
                self._running = None
                _native.end_plan(plan.work, not succeeded)
                self._changed.notify_all()
            while self._queue and not succeeded:
                _native.end_plan(self._queue.popleft().work, True)
        for step in () if succeeded else self._local.steps.unfinished():
            step.exception()  # a failure is kept until it is seen

    def interrupt(self) -> None:
        with self._changed:
            if plan := self._running or next(iter(self._queue), None):
                self.abort(plan.text)
        super().interrupt()
        self.is_sound()  # which tells the members

    def retire(self, sent_all: bool) -> None:
        self.retire_after(self._issued, sent_all)

    def close(self) -> None:
        self.interrupt()
        with self._changed:
            self._changed.wait_for(lambda: not (self._running or self._queue), _LINGER_SECONDS)
            self.data_path = None
            self._changed.notify_all()
        super().close()
        self._local.path.close()
        vars(self).pop("_hierarchy", None)  # it refers to this through objects that the collector cannot see

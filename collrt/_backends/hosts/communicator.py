"""A group whose members are on several hosts."""

from __future__ import annotations

import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence

from ... import _native
from ..._diagnostics.errors import CollectiveError, PeerLostError
from ..interface import Communicator, Explanation
from . import moves, reductions
from .channel import TICK
from .hierarchy import BrokenError, Hierarchy
from .messages import Messages
from .plan import Plan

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


class HostsCommunicator(Communicator):
    """Collectives run in order: a blocking one on its caller's thread if it can, else on a progress thread.

    A thread for each busy group keeps groups that overlap from blocking each other.
    """

    def __init__(self, hierarchy: Hierarchy, timeout: float, release: Callable[[Hierarchy], None]) -> None:
        self.data_path = self
        self._hierarchy, self._channel, self._release = hierarchy, hierarchy.channel, release
        self._changed, self._rank, self._pid = (
            hierarchy.channel.endpoint.changed,
            hierarchy.channel.endpoint.rank,
            os.getpid(),
        )
        self._queue: deque[Plan] = deque()  # collectives that have not started
        self._running: Plan | None = None
        self._messages = Messages(hierarchy)
        self._thread: threading.Thread | None = None
        self._issued = 0
        self._closed = False
        self.set_timeout(timeout)
        with self._changed:
            self._channel.members, self._channel.on_break = hierarchy.ranks, self._fail_pending

    def set_timeout(self, seconds: float) -> None:
        self._hierarchy.set_timeout(seconds)

    def explain(self) -> Explanation:
        assert self._channel.fault is not None
        return self._channel.fault[1:]

    def _refuse_forked_child(self) -> None:
        if os.getpid() != self._pid:
            raise RuntimeError("a forked child cannot use its parent's group: it is not a rank")

    def submit(self, work: _native.Work, is_async: bool, /) -> None:
        self._refuse_forked_child()
        plan = Plan(work)
        is_message = plan.kind in ("send", "recv")
        if is_message:
            plan.pack()
        try:
            with self._changed:
                if self._channel.broken:
                    self._refuse(plan, is_async and not is_message)
                elif self._closed:
                    raise ValueError("the group is closed")
                elif is_message:
                    self._messages.start(plan, is_async)
                else:
                    self._enqueue(plan, is_async)
            if self._running is plan and not is_async:
                self._run(plan)
        except BaseException:
            if work in self._messages.pending or plan in self._queue or plan is self._running:
                self._give_up(plan.text)  # the caller gets its arrays back, so the call cannot go on
            raise

    def wait(self, works: Sequence[_native.Work], seconds: float, /) -> None:
        self._refuse_forked_child()
        deadline = time.monotonic() + seconds
        with self._changed:
            waiter = self._messages.waiter(works, blocking=seconds == math.inf)
            self._messages.check_partner(waiter)
            while not any(work._ended for work in works) and (left := deadline - time.monotonic()) > 0:
                self._changed.wait(min(left, TICK))
                self._messages.check(waiter)

    def hand_over(self, work: _native.Work, /) -> None:
        self._refuse_forked_child()
        with self._changed:
            if work._watched and work in self._messages.pending and work not in self._messages.watched:
                self._messages.watched[work] = self._messages.waiter([work], blocking=False)
                self._wake_thread()

    def cancel(self, work: _native.Work, /) -> bool:
        self._refuse_forked_child()
        with self._changed:
            return self._messages.cancel(work)

    def _refuse(self, plan: Plan, has_handle: bool) -> None:
        """Other hosts may find the fault in a call before this rank makes it. It is still that call's."""
        fault = self._channel.fault
        if not (has_handle and fault and self._issued < fault.number and self.explanation is None):
            raise self.error()
        self._issued += 1
        self._end(plan, failed=True)

    def _enqueue(self, plan: Plan, is_async: bool) -> None:
        self._issued += 1
        if not (is_async or self._queue or self._running):
            self._running = plan
            return
        self._queue.append(plan)
        self._wake_thread()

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
                lambda: self._closed or (self._queue and not self._running),
                TICK if self._messages.watched else _LINGER_SECONDS,
            )
            for work, waiter in list(self._messages.watched.items()):
                if work._watched:
                    self._messages.check(waiter)
                else:
                    self._messages.watched.pop(work, None)
            if not (self._queue or self._messages.watched):
                self._thread = None
                return False
            if self._running or not self._queue:
                return True
            plan = self._running = self._queue.popleft()
        self._run(plan)
        return True

    def _run(self, plan: Plan) -> None:
        hierarchy, succeeded = self._hierarchy, False
        try:
            plan.pack()
            self._run_collective(plan)
            while _native.advance_plan(plan.work):
                self._run_collective(Plan(plan.work))
            plan.unpack()
            succeeded = True
        except BrokenError:
            pass
        except BaseException as error:
            if threading.current_thread() is not self._thread and not isinstance(error, MemoryError):
                self._give_up(plan.text)
                raise
            with self._changed:
                cause = f"{plan.text} failed on rank {self._rank}: {type(error).__name__}: {error}"
                self._channel.fail(CollectiveError, cause)
        finally:
            with self._changed:
                hierarchy.end()
                self._running = None
                self._end(plan, failed=not succeeded)
                if succeeded:
                    self._channel.count_finished()

    def _run_collective(self, plan: Plan) -> None:
        self._hierarchy.begin(plan)
        if plan.kind != "all_reduce":
            self._hierarchy.agree()
        _ALGORITHMS[plan.kind](self._hierarchy, plan)

    def _end(self, plan: Plan, failed: bool) -> None:
        _native.end_plan(plan.work, failed)
        self._changed.notify_all()

    def _pending(self) -> list[Plan]:
        """But for the one that is running."""
        return [*self._queue, *(message.plan for message in self._messages.pending.values())]

    def _fail_pending(self) -> None:
        while self._queue:
            self._end(self._queue.popleft(), failed=True)
        self._messages.fail_all()
        self._hierarchy.interrupt()

    def _give_up(self, call: str) -> None:
        with self._changed:
            if not self._channel.broken:
                message = f"rank {self._rank} was interrupted in {call} and gave it up"
                self._channel.fail(*self.explanation or (PeerLostError, message))
                self.explanation = self.explanation or (CollectiveError, message)

    def interrupt(self) -> None:
        with self._changed:
            if plan := self._running or next(iter(self._pending()), None):
                self._give_up(plan.text)

    def abort(self, call: str, /) -> None:
        self.interrupt()
        self._give_up(call)

    def retire(self, sent_all: bool) -> None:
        with self._changed:
            self._channel.retire(self._issued)

    def close(self) -> None:
        self.interrupt()
        with self._changed:
            self._closed = True
            self._channel.retire(self._issued)
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._running, _LINGER_SECONDS)
        self._release(self._hierarchy)
        self.data_path = None  # it refers to itself

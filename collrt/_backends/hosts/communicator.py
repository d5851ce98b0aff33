"""A group whose members are on several hosts."""

from __future__ import annotations

import functools
import os
import threading
import time
from collections import deque
from collections.abc import Callable

from ... import _native
from ..._diagnostics.errors import CollectiveError, CollectiveTimeoutError, PeerLostError
from ..interface import Communicator, Explanation
from . import moves, reductions
from .channel import TICK
from .endpoint import Transfer
from .hierarchy import BrokenError, Hierarchy, IdleTimer
from .packets import MESSAGE, Packet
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
        self._messages: dict[_native.Work, tuple[Plan, Transfer, IdleTimer]] = {}  # that have not ended
        self._unattended: set[_native.Work] = set()  # messages whose time-outs the progress thread checks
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
                    self._start_message(plan)
                else:
                    self._enqueue(plan, is_async)
            if self._running is plan and not is_async:
                self._run(plan)
        except BaseException:
            if work in self._messages or plan in self._queue or plan is self._running:
                self._give_up(plan.text)  # the caller gets its arrays back, so the call cannot go on
            raise

    def wait(self, work: _native.Work, seconds: float, /) -> None:
        self._refuse_forked_child()
        deadline = time.monotonic() + seconds
        with self._changed:
            self._check_message(work)
            while not work._ended and (left := deadline - time.monotonic()) > 0:
                self._changed.wait(min(left, TICK))
                self._check_message(work)

    def hand_over(self, work: _native.Work, /) -> None:
        self._refuse_forked_child()
        with self._changed:
            if work in self._messages:
                self._unattended.add(work)
                self._wake_thread()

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
                TICK if self._unattended else _LINGER_SECONDS,
            )
            for work in list(self._unattended):
                self._check_message(work)
            if not (self._queue or self._unattended):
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

    def _end(self, plan: Plan, failed: bool, sender: int | None = None) -> None:
        _native.end_plan(plan.work, failed, sender or 0)
        self._changed.notify_all()

    def _start_message(self, plan: Plan) -> None:
        ((data, form),) = plan.send
        packet = Packet(MESSAGE, self._channel.group, plan.tag, nbytes=data.size, form=form, text=plan.text)
        peer = self._hierarchy.ranks[plan.root] if plan.root >= 0 else None
        transfer = Transfer(peer, data, packet, functools.partial(self._end_message, plan.work))
        self._messages[plan.work] = plan, transfer, IdleTimer(self._hierarchy.timeout)
        (self._channel.endpoint.send if plan.kind == "send" else self._channel.expect)(transfer)

    def _end_message(self, work: _native.Work) -> None:
        if work in self._messages:
            plan, transfer, _ = self._messages.pop(work)
            self._unattended.discard(work)
            plan.unpack()
            self._end(plan, False, transfer.peer)

    def _check_message(self, work: _native.Work) -> None:
        """Fail a message that has lost its peer or run out of time."""
        if work not in self._messages:
            return
        plan, transfer, timer = self._messages[work]
        if not timer.is_due():
            return
        self._channel.check(transfer)
        peers = self._hierarchy.ranks if transfer.peer is None else [transfer.peer]
        if timer.is_over(max(self._channel.endpoint.moved_at[peer] for peer in peers)):
            awaited = "any rank" if transfer.peer is None else f"rank {transfer.peer}"
            message = f"{plan.text} timed out after {self._hierarchy.timeout:g} s waiting for {awaited}"
            self._channel.fail(CollectiveTimeoutError, message)

    def _pending(self) -> list[Plan]:
        """But for the one that is running."""
        return [*self._queue, *(plan for plan, _, _ in self._messages.values())]

    def _fail_pending(self) -> None:
        plans = self._pending()
        self._queue.clear()
        self._messages.clear()
        self._unattended.clear()
        for plan in plans:
            self._end(plan, failed=True)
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

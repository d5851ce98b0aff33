"""A group whose members are on several hosts."""

from __future__ import annotations

import functools
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from ... import _native
from ..._api.group import ProcessGroup, World
from ..._diagnostics.errors import CollectiveError, CollectiveTimeoutError, PeerLostError
from . import moves, reductions
from .mailbox import TICK
from .notes import MESSAGE, Note
from .plan import Plan
from .post import Transfer
from .team import BrokenError, Patience, Team
from .work import Settler, SpanningWork

_ALGORITHMS: dict[str, Callable[[Team, Plan], None]] = {
    "barrier": lambda team, plan: None,  # agreeing on the call is all there is to it
    "all_reduce": reductions.all_reduce,
    "reduce": reductions.reduce,
    "reduce_scatter": reductions.reduce_scatter,
    "all_gather": moves.all_gather,
    "broadcast": moves.broadcast,
    **dict.fromkeys(("gather", "scatter", "all_to_all", "all_to_all_single"), moves.exchange),
}
_LINGER_SECONDS = 1.0  # of an idle runner


class SpanningGroup(ProcessGroup):
    """Collectives run in order, a blocking one on its caller's thread if it can, else on the group's runner.

    A thread for each busy group keeps groups that overlap from blocking each other.
    """

    def __init__(self, world: World, team: Team, settler: Settler, timeout: float) -> None:
        self._team, self._mailbox, self._settler = team, team.mailbox, settler
        self._changed = team.mailbox.post.changed
        super().__init__(world, team.ranks, timeout)
        self._span_hosts(team.local)
        self._id = team.mailbox.group
        self._line: deque[SpanningWork] = deque()  # collectives that have not started
        self._messages: dict[SpanningWork, None] = {}  # that have not ended
        self._running: SpanningWork | None = None
        self._unseen_failures: list[SpanningWork] = []
        self._runner: threading.Thread | None = None
        self._places = threading.local()
        self._issued = 0
        self._closed = False
        with self._changed:
            self._mailbox.members, self._mailbox.on_break = team.ranks, self._break

    def _change_timeout(self, seconds: float) -> None:
        self._timeout = seconds
        self._team.set_timeout(seconds)

    def _refuse_forked_child(self) -> None:
        if self._world.is_forked():
            raise RuntimeError("a forked child cannot use its parent's group: it is not a rank")

    def _explain(self) -> tuple[type[CollectiveError], str]:
        assert self._mailbox.fault is not None
        return self._mailbox.fault[1:]

    def _issue(self, planned: _native.Work, is_async: bool) -> Any:
        """The extension calls this with every call, once it has checked the arguments."""
        self._refuse_forked_child()
        work = SpanningWork(self, Plan(planned))
        is_message = work._kind in ("send", "recv")
        if is_message:
            work._plan.pack()
        try:
            with self._changed:
                if self._mailbox.broken:
                    return self._refuse(work, is_async and not is_message)
                if self._closed:
                    raise ValueError("the group is closed")
                if is_message:
                    self._start_message(work)
                else:
                    self._enqueue(work, is_async)
            if is_async:
                return work
            if self._running is work:
                self._run(work)
            work.wait()
        except BaseException:
            if work in self._messages or work in self._line or work is self._running:
                self._give_up(work)  # the caller gets its arrays back, so the call cannot go on
            raise
        return work.source_rank() if work._kind == "recv" else None

    def _refuse(self, work: SpanningWork, has_handle: bool) -> SpanningWork:
        """Other hosts may find the fault in a call before this rank makes it. It is still that call's."""
        fault = self._mailbox.fault
        if not (has_handle and fault and self._issued < fault.number and self._explanation is None):
            raise self._error()
        self._issued += 1
        self._end(work, failed=True)
        return work

    def _enqueue(self, work: SpanningWork, is_async: bool) -> None:
        place, self._places.next = getattr(self._places, "next", None), None
        if place is not None and place in self._line:
            self._line[self._line.index(place)] = work
            self._end(place, failed=False)
        else:
            self._issued += 1
            if not (is_async or self._line or self._running):
                self._running = work
                return
            self._line.append(work)
        if self._runner is None:
            self._runner = threading.Thread(target=self._run_line, name="collrt-group", daemon=True)
            self._runner.start()
        self._changed.notify_all()

    def _take_place(self, place: Any) -> None:
        self._places.next = place

    def _run_line(self) -> None:
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        with self._changed:
            self._changed.wait_for(
                lambda: self._closed or (self._line and not self._running), _LINGER_SECONDS
            )
            if not self._line:
                self._runner = None
                return False
            if self._running:
                return True
            work = self._line[0]
            if work._kind != "reserved":
                self._running = self._line.popleft()
        if work._kind != "reserved":
            self._run(work)
            return True
        self._fill_reserved()
        with self._changed:
            self._changed.wait_for(lambda: not self._line or self._line[0] is not work, TICK)
        return True

    def _run(self, work: SpanningWork) -> None:
        plan, team, succeeded = work._plan, self._team, False
        try:
            plan.pack()
            team.begin(plan)
            if plan.kind != "all_reduce":
                team.agree()
            _ALGORITHMS[plan.kind](team, plan)
            plan.unpack()
            succeeded = True
        except BrokenError:
            pass
        except BaseException as error:
            if threading.current_thread() is not self._runner and not isinstance(error, MemoryError):
                self._give_up(work)
                raise
            with self._changed:
                cause = f"{plan.text} failed on rank {self._world.rank}: {type(error).__name__}: {error}"
                self._mailbox.fail(CollectiveError, cause)
        finally:
            with self._changed:
                team.end()
                self._running = None
                self._end(work, failed=not succeeded)
                if succeeded:
                    self._mailbox.count_finished()

    def _end(self, work: SpanningWork, failed: bool) -> None:
        work._failed, work._ended = failed, True
        if failed:
            self._unseen_failures.append(work)
        self._changed.notify_all()

    def _start_message(self, work: SpanningWork) -> None:
        plan = work._plan
        ((data, form),) = plan.send
        note = Note(MESSAGE, self._id, plan.tag, nbytes=data.size, form=form, text=plan.text)
        peer = self._ranks[plan.root] if plan.root >= 0 else None
        work._transfer = Transfer(peer, data, note, functools.partial(self._end_message, work))
        work._patience = Patience(self._timeout)
        self._messages[work] = None
        (self._mailbox.post.send if plan.kind == "send" else self._mailbox.expect)(work._transfer)

    def _end_message(self, work: SpanningWork) -> None:
        if work in self._messages:
            del self._messages[work]
            work._plan.unpack()
            self._end(work, failed=False)

    def _check_message(self, work: SpanningWork) -> None:
        """Whoever waits for a message, or asks about it, looks after it."""
        transfer, patience, heard_at = work._transfer, work._patience, self._mailbox.post.heard_at
        if work._ended or not (transfer and patience and patience.is_due()):
            return
        self._mailbox.check(transfer)
        peers = self._ranks if transfer.peer is None else [transfer.peer]
        if patience.is_over(max(heard_at[peer] for peer in peers)):
            awaited = "any rank" if transfer.peer is None else f"rank {transfer.peer}"
            message = f"{work._plan.text} timed out after {self._timeout:g} s waiting for {awaited}"
            self._mailbox.fail(CollectiveTimeoutError, message)

    def _break(self) -> None:
        for work in [*self._line, *self._messages]:
            self._end(work, failed=True)
        self._line.clear()
        self._messages.clear()
        self._team.interrupt()

    def _give_up(self, work: SpanningWork) -> None:
        with self._changed:
            work._observed = True
            if self._mailbox.broken:
                return
            message = f"rank {self._world.rank} was interrupted in {work._plan.text} and gave it up"
            self._mailbox.fail(*self._explanation or (PeerLostError, message))
            self._explanation = self._explanation or (CollectiveError, message)

    def _interrupt(self) -> None:
        with self._changed:
            if work := self._running or next(iter([*self._line, *self._messages]), None):
                self._give_up(work)

    def _in_flight(self) -> list[SpanningWork]:
        """The calls that have not ended, and failures that nobody has seen."""
        with self._changed:
            self._unseen_failures = [work for work in self._unseen_failures if not work._observed]
            running = [self._running] if self._running else []
            return [*self._unseen_failures, *running, *self._line, *self._messages]

    def _retire(self, sent_all: bool) -> None:
        super()._retire(sent_all)
        with self._changed:
            self._mailbox.retire(self._issued)

    def _close(self) -> None:
        super()._close()
        self._interrupt()
        with self._changed:
            self._closed = True
            self._mailbox.retire(self._issued)
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._running, _LINGER_SECONDS)
            self._unseen_failures.clear()

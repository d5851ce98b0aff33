"""A group's pending sends, receives and probes. Call the methods with `endpoint.changed` held."""

from __future__ import annotations

import functools
import threading
import time
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ... import _native
from ..._diagnostics.errors import CollectiveError, CollectiveTimeoutError
from .endpoint import UNEXPECTED_BYTES, Transfer
from .hierarchy import Hierarchy, IdleTimer
from .link import Bytes
from .packets import MESSAGE, SIDE_MESSAGE, Packet
from .plan import Plan

_SHOWN_KINDS = 8
_OVERFLOW_SECONDS = 2.0  # for a thread that has yet to start receiving


class _Pending(NamedTuple):
    plan: Plan
    transfer: Transfer
    number: int


class Waiter:
    """One wait for some messages. As in native/engine/health.c, only those issued before it are progress."""

    def __init__(self, works: Sequence[_native.Work], timeout: float, horizon: int, blocking: bool) -> None:
        self.works, self.timer, self.horizon, self.blocking = works, IdleTimer(timeout), horizon, blocking


class Messages:
    def __init__(self, hierarchy: Hierarchy) -> None:
        self._hierarchy, self._channel, self._endpoint = (
            hierarchy,
            hierarchy.channel,
            hierarchy.channel.endpoint,
        )
        self._member_of = {rank: member for member, rank in enumerate(hierarchy.ranks)}
        self.pending: dict[_native.Work, _Pending] = {}
        self.watched: dict[_native.Work, Waiter] = {}  # that a future waits for
        self._issued = 0
        self._last_ended: dict[int | None, tuple[int, float]] = {}  # by peer, and under None for any
        self._threads: set[int] = set()  # up to two of those that have issued messages

    def start(self, plan: Plan, is_async: bool) -> None:
        ((data, form),) = plan.send
        work = plan.work
        any_tag, is_probe, is_side = _native.read_message(work)
        kind = SIDE_MESSAGE if is_side else MESSAGE
        packet = Packet(kind, self._channel.group, plan.tag, nbytes=data.size, form=form, text=plan.text)
        peer = self._hierarchy.ranks[plan.root] if plan.root >= 0 else None
        transfer = Transfer(peer, data, packet, functools.partial(self._end, work), any_tag, is_probe)
        self._issued += 1
        self.pending[work] = _Pending(plan, transfer, self._issued)
        if len(self._threads) < 2:
            self._threads.add(threading.get_ident())
        if plan.kind == "send":
            self._endpoint.send(transfer, blocking=not is_async)
        else:
            transfer.accept = functools.partial(self._accept, work)
            self._channel.expect(transfer)

    def _accept(self, work: _native.Work, peer: int, packet: Packet) -> Bytes | None:
        return _native.match_message(work, self._member_of[peer], packet.key, packet.nbytes, packet.form)

    def _end(self, work: _native.Work, failed: bool = False) -> None:
        if work in self.pending:
            plan, transfer, number = self.pending.pop(work)
            self.watched.pop(work, None)
            self._last_ended[transfer.peer] = self._last_ended[None] = number, time.monotonic()
            transfer.accept = transfer.on_end = None  # they refer to the call
            if plan.kind == "recv" and transfer.ended:
                plan.unpack()
            _native.end_plan(work, failed)
            self._endpoint.changed.notify_all()

    def fail_all(self) -> None:
        for work in list(self.pending):
            self._end(work, failed=True)

    def cancel(self, work: _native.Work) -> bool:
        if work not in self.pending or not self._channel.matcher.is_posted(self.pending[work].transfer):
            return False
        self._channel.matcher.unpost(self.pending[work].transfer)
        _native.cancel_message(work)
        self._end(work)
        return True

    def waiter(self, works: Sequence[_native.Work], blocking: bool) -> Waiter:
        return Waiter(works, self._hierarchy.timeout, self._issued, blocking)

    def check_partner(self, waiter: Waiter) -> None:
        """Fail the group if a peer has died, or if none of the messages can end any more."""
        transfers = [self.pending[work].transfer for work in waiter.works if work in self.pending]
        losses = [self._channel.loss_of(transfer) for transfer in transfers]
        hopeless = all(losses) and len(losses) == len(waiter.works)
        for transfer, loss in zip(transfers, losses, strict=True):
            if loss and (loss.is_death or (hopeless and (waiter.blocking or not transfer.is_probe))):
                self._channel.report_loss(transfer.packet, *loss)
                return

    def check(self, waiter: Waiter) -> None:
        """The same, and if the first of them has run out of time."""
        if not waiter.timer.is_due():
            return
        self.check_partner(waiter)
        first = next((self.pending[work] for work in waiter.works if work in self.pending), None)
        if first is None:
            return
        plan, transfer, _ = first
        number, progress_at = self._last_ended.get(transfer.peer, (0, 0.0))
        if transfer.moving and transfer.peer is not None:
            progress_at = self._endpoint.moved_at[transfer.peer]
        elif number > waiter.horizon:
            progress_at = 0.0
        if waiter.timer.is_over(progress_at) and (waiter.blocking or not transfer.is_probe):
            awaited = "any rank" if transfer.peer is None else f"rank {transfer.peer}"
            message = f"{plan.text} timed out after {self._hierarchy.timeout:g} s waiting for {awaited}"
            self._channel.fail(CollectiveTimeoutError, message + self._describe_unexpected())
        elif waiter.blocking and waiter.timer.idle >= _OVERFLOW_SECONDS and self._behind_the_bound(transfer):
            message = (
                f"{plan.text} on rank {self._endpoint.rank} cannot end: the messages ahead of it exceed "
                f"their sender's share of the limit of {UNEXPECTED_BYTES >> 20} MiB for unreceived ones. "
                "Receive those first"
            )
            self._channel.fail(CollectiveError, message + self._describe_unexpected())

    def _behind_the_bound(self, transfer: Transfer) -> bool:
        senders = set(self._member_of) - {self._endpoint.rank} if transfer.peer is None else {transfer.peer}
        stalled = self._channel.matcher.is_posted(transfer) and senders <= self._channel.stalled_senders
        return stalled and len(self._threads) == 1

    def _describe_unexpected(self) -> str:
        messages = list(self._channel.matcher.unexpected_messages())
        counts = Counter((peer, packet.key) for peer, packet in messages)
        oldest = {(peer, packet.key): packet for peer, packet in reversed(messages)}
        lines, others = [], len(messages)
        for (peer, tag), count in list(counts.items())[:_SHOWN_KINDS]:
            size = _native.describe_size(oldest[peer, tag].nbytes, oldest[peer, tag].form)
            lines.append(f"from rank {peer} with tag={tag}, {size}" + f", and {count - 1} more" * (count > 1))
            others -= count
        lines += [f"{others} other messages"] * (others > 0)
        return "".join(f"\n  unreceived: {line}" for line in lines)

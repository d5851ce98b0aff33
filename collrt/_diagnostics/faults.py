"""Putting the engine's record of a fault into words."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from .._platform.names import SHM_FOLDER
from .activity import Activity, is_stopped
from .board import describe_exit
from .errors import CollectiveError, CollectiveTimeoutError, MismatchError, PeerLostError
from .wording import name_ranks

_SHOWN_STATES = 8
_PROBED_RANKS = 64  # every rank writes the message, so each may look at only a few processes


class Fault(NamedTuple):
    """cr_fault in native/shm/layout.h."""

    kind: str
    rank: int
    peer: int
    number: int
    call: str
    peer_call: str
    sent: tuple[int, int, str, int]  # bytes, form, dtype, bytes of an element
    expected: tuple[int, int, str, int]

    @property
    def lost_rank(self) -> int | None:
        """The rank whose going, and not this rank's own doing, broke the group."""
        return {"died": self.peer, "left": self.peer, "closed": self.peer, "interrupted": self.rank}.get(
            self.kind
        )

    @property
    def subject(self) -> str:
        return f"call {self.number}, {self.call}," if self.number else self.call


class Scene(NamedTuple):
    """What else is known when the fault is reported."""

    own_rank: int
    group_id: int
    ranks: Sequence[int]
    started: Sequence[int]  # how many collectives each member has started
    activities: Sequence[Activity]  # by world rank
    timeout: float
    returncode: int | None  # of the lost rank
    arena_in_shm: bool = False


def explain(fault: Fault, scene: Scene) -> tuple[type[CollectiveError], str]:
    if fault.kind == "call":
        return MismatchError, _different_calls(fault)
    if fault.kind == "piece":
        return MismatchError, _different_pieces(fault)
    if fault.kind in ("timeout", "deadlock"):
        return CollectiveTimeoutError, _stall(fault, scene)
    if fault.kind == "memory":
        kib = -(-fault.expected[0] // 1024)
        need = f"{fault.subject} needs up to {kib} KiB more memory, which rank {fault.rank} was refused"
        return CollectiveError, f"{need}; enlarge {SHM_FOLDER}" if scene.arena_in_shm else need
    if fault.kind == "interrupted":
        error = CollectiveError if fault.rank == scene.own_rank else PeerLostError
        return error, f"rank {fault.rank} was interrupted in {fault.subject} and gave it up"
    return (
        PeerLostError,
        f"{fault.subject} needs rank {fault.peer}, which {_departure(fault, scene.returncode)}",
    )


def _departure(fault: Fault, returncode: int | None) -> str:
    if returncode is not None:
        return describe_exit(returncode)
    return {"died": "died", "left": "has left the job", "closed": "has closed the group or is exiting"}[
        fault.kind
    ]


def _different_calls(fault: Fault) -> str:
    sides = sorted([(fault.rank, fault.call), (fault.peer, fault.peer_call)])
    text = ", but ".join(f"rank {rank} called {call}" for rank, call in sides)
    hint = "; they differ in a shape or dtype that is not shown" if fault.call == fault.peer_call else ""
    return f"ranks disagree in call {fault.number}: {text}{hint}"


def _amount(piece: tuple[int, int, str, int], in_rows: bool) -> str:
    nbytes, form, dtype, element_bytes = piece
    if in_rows:
        return "1 row" if form == 1 else f"{form} rows"
    return f"{nbytes // element_bytes} x {dtype}" if element_bytes else f"{nbytes} bytes"


def _different_pieces(fault: Fault) -> str:
    in_rows = fault.call.startswith("all_to_all_single")
    sent, expected = _amount(fault.sent, in_rows), _amount(fault.expected, in_rows)
    hint = " in another shape" if sent == expected else ""
    pair = f"rank {fault.peer} sends {sent} to rank {fault.rank}, which expects {expected}{hint}"
    return f"ranks disagree in {fault.subject.rstrip(',')}: {pair}"


def _stall(fault: Fault, scene: Scene) -> str:
    absent = {
        rank for rank, started in zip(scene.ranks, scene.started, strict=False) if started < fault.number
    }
    awaited = name_ranks(absent or [fault.peer]) if absent or fault.peer >= 0 else "any rank"
    if fault.kind == "deadlock":
        headline = (
            f"deadlock: every rank is waiting, and {fault.subject} on rank {fault.rank} waits for {awaited}"
        )
    else:
        after = f" after {scene.timeout:g} s" if fault.rank == scene.own_rank else f" on rank {fault.rank}"
        headline = f"{fault.subject} timed out{after} waiting for {awaited}"
    return "\n".join([headline, *_ranks_by_state(scene, absent)])


def _stopped_ranks(scene: Scene, absent: set[int]) -> set[int]:
    """One that stopped in mid-call would look just like those that wait for it."""
    records = scene.activities
    suspects = [*sorted(absent), *(record.waiting_for for record in records), *scene.ranks]
    known = [rank for rank in dict.fromkeys(suspects) if 0 <= rank < len(records)]
    return {rank for rank in known[:_PROBED_RANKS] if is_stopped(records[rank].pid)}


def _ranks_by_state(scene: Scene, absent: set[int]) -> list[str]:
    ranks_in: dict[str, list[int]] = defaultdict(list)
    stopped = _stopped_ranks(scene, absent)
    for rank in scene.ranks:
        if rank < len(scene.activities):
            call = scene.activities[rank].last_call(scene.group_id)
            how = "stopped" if rank in stopped else "absent" if rank in absent else None
            ranks_in[f"{how}; last: {call}" if how else call].append(rank)
    states = sorted(ranks_in.items(), key=lambda state: len(state[1]))
    lines = [f"  {name_ranks(ranks)}: {state}" for state, ranks in states]
    if len(states) > 1 and len(states[0][1]) < len(states[1][1]):
        lines[0] += "  <- the odd one"
    if len(lines) > _SHOWN_STATES:
        lines[_SHOWN_STATES - 1 : -1] = [f"  ... and {len(lines) - _SHOWN_STATES} other states"]
    return lines

"""The words with which a failed job ends. The last line names the first failure and its cause."""

from __future__ import annotations

import signal
from collections.abc import Iterable

from ..._diagnostics import wording
from ..._diagnostics.board import describe_exit
from .rank import Rank

_TRACEBACK = "Traceback (most recent call last):"
_CRASH = "Fatal Python error:"
_REPORT_LINES = 12
_PLAIN_LINES = 3
_LINE_WIDTH = 400


def name_ranks(ranks: Iterable[Rank]) -> str:
    return wording.name_ranks(rank.number for rank in ranks)


def last_words(stderr: bytes) -> tuple[list[str], str]:
    """The lines worth repeating from the end of a rank's stderr, and the exception among them."""
    lines = [line.rstrip().rpartition("\r")[2] for line in stderr.decode(errors="replace").split("\n")]
    lines = [line[:_LINE_WIDTH] for line in lines if line]
    for start in reversed(range(len(lines))):
        if _CRASH in lines[start]:
            return lines[start : start + _REPORT_LINES], ""
        if lines[start].endswith(_TRACEBACK) or lines[start].startswith('  File "'):
            raised = next((at for at in range(start + 1, len(lines)) if not lines[at].startswith(" ")), None)
            if raised is None:
                continue
            while start and lines[start].startswith(" "):
                start -= 1
            if _CRASH in lines[max(start - 1, 0)]:
                continue
            shown = lines[max(start, raised + 1 - _REPORT_LINES) : raised + _PLAIN_LINES]
            return shown, lines[raised]
    return lines[-_PLAIN_LINES:], ""


def first_failure(chain: list[Rank]) -> Rank:
    """The rank whose status becomes the job's: the last one along the blame chain that failed."""
    return next(rank for rank in reversed(chain) if rank.failed)


def describe_kills(ranks: list[Rank]) -> list[str]:
    killed = [rank for rank in ranks if rank.killed]
    return [f"{name_ranks(killed)} did not end in time and got SIGKILL"] if killed else []


def _describe_others(ranks: list[Rank], first: Rank) -> list[str]:
    others = [rank for rank in ranks if rank.failed and rank is not first]
    groups = {
        "{} failed after losing a peer": [rank for rank in others if rank.lost is not None],
        "{} also failed": [rank for rank in others if rank.lost is None],
        "stopped {}": [rank for rank in ranks if rank.stopped],
    }
    return [text.format(name_ranks(group)) for text, group in groups.items() if group]


def describe_failure(ranks: list[Rank], chain: list[Rank]) -> list[str]:
    first, origin = first_failure(chain), chain[-1]
    assert first.returncode is not None
    lines = _describe_others(ranks, first) + describe_kills(ranks)
    quoted, exception = last_words(first.streams[-1].tail)
    if quoted:
        lines += [f"the last lines from rank {first.number}:", *(f"  | {line}" for line in quoted)]
    ending = f"rank {first.number} {describe_exit(first.returncode)}"
    if first.returncode == -signal.SIGKILL:
        ending += " (by someone else, or for lack of memory)"
    elif exception and first.returncode > 0:
        ending += f": {exception}"
    if origin is not first:
        how = "it was still running" if origin.stopped else "it exited with status 0"
        if origin.stopped and (its_exception := last_words(origin.streams[-1].tail)[1]):
            how += f" after {its_exception}"
        return [*lines, ending, f"rank {origin.number} left early, while its peers needed it; {how}"]
    return [*lines, f"first failure: {ending}"]

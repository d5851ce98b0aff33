"""The words with which a failed job ends. The last line names the first failure and its cause."""

import signal
from collections.abc import Iterable

from ... import _system
from ..._system import describe_exit
from .rank import Rank

_TRACEBACK = "Traceback (most recent call last):"
_CRASH = "Fatal Python error:"
_SURVIVED = ("Exception ignored", "Exception in thread")  # these head errors that end no process
_REPORT_LINES = 12
_PLAIN_LINES = 3
_LINE_WIDTH = 400


def name_ranks(ranks: Iterable[Rank]) -> str:
    return _system.name_ranks(rank.number for rank in ranks)


def _plain_lines(stderr: bytes | bytearray) -> list[str]:
    """As a terminal would show them, without colours and without PyTorch's prefix."""
    import re

    text = re.sub(r"\x1b\[[0-?]*[ -/]*[@-~]", "", stderr.decode(errors="replace"))
    lines = [line.rstrip().rpartition("\r")[2] for line in text.split("\n")]
    lines = [re.sub(r"^\[rank\d+\]: ?", "", line)[:_LINE_WIDTH] for line in lines]
    return [line for line in lines if line]


def _reports(lines: list[str]) -> list[tuple[int, int | None]]:
    """Where each of Python's error reports starts, and the line of its exception. A crash has none."""
    reports: list[tuple[int, int | None]] = []
    start, margin = None, ""
    for at, line in enumerate(lines):
        if _CRASH in line:
            return [(at, None)]
        if line.endswith(_TRACEBACK) and not line.startswith("   "):  # deeper ones are a group's members
            start, margin = at, "  | " if line.endswith(f"Group {_TRACEBACK}") else ""
        elif start is None:
            if line.startswith('  File "'):  # a syntax error, or a traceback whose start was cut off
                start, margin = at, ""
        elif not line.removeprefix(margin).startswith(" "):
            reports.append((start, at))
            start = None
    return reports


def last_words(stderr: bytes | bytearray) -> tuple[list[str], str]:
    """The lines worth repeating from the end of a rank's stderr, and the exception among them."""
    lines = _plain_lines(stderr)
    if not (reports := _reports(lines)):
        return lines[-_PLAIN_LINES:], ""
    fatal = [(start, at) for start, at in reports if not (start and lines[start - 1].startswith(_SURVIVED))]
    start, raised = (fatal or reports)[-1]
    if raised is None:
        return lines[start : start + _REPORT_LINES], ""
    shown = lines[max(start, raised + 1 - _REPORT_LINES) : raised + _PLAIN_LINES]
    return shown, lines[raised].removeprefix("  | ")


def describe_end(rank: Rank) -> str:
    assert rank.returncode is not None
    ending = f"rank {rank.number} {describe_exit(rank.returncode)}"
    if rank.aborted and rank.returncode > 0:
        return f"rank {rank.number} called abort({rank.returncode})"
    if rank.returncode == -signal.SIGKILL:
        return f"{ending} (by someone else, or for lack of memory)"
    exception = last_words(rank.streams[-1].tail)[1]
    return f"{ending}: {exception}" if exception and rank.returncode > 0 else ending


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
    lines = _describe_others(ranks, first) + describe_kills(ranks)
    if quoted := last_words(first.streams[-1].tail)[0]:
        lines += [f"the last lines from rank {first.number}:", *(f"  | {line}" for line in quoted)]
    ending = describe_end(first)
    if origin is not first:
        how = "it was still running" if origin.stopped else "it exited with status 0"
        if origin.stopped and (its_exception := last_words(origin.streams[-1].tail)[1]):
            how += f" after {its_exception}"
        return [*lines, ending, f"rank {origin.number} left early, while its peers needed it; {how}"]
    return [*lines, f"first failure: {ending}"]

"""collrt-status: what each rank of this user's live jobs is doing.

A running job has no name, so it is found through the descriptors that its ranks hold. Nothing is written or
locked, so looking never disturbs a job. Only --stacks sends the ranks a signal.
"""

import argparse
import contextlib
import os
import re
import shlex
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from .. import _system
from .._diagnostics import stacks
from .._system import name_ranks

_SHOWN_ROWS = 16
_RANKS_WIDTH = 32
_COMMAND_WIDTH = 200
_ANY, _OUTSIDER = -1, -2  # as in native/api/wait_record.h
_HEADINGS = ("RANK", "PID", "STATE", "WAITED", "FOR", "CURRENT OR LAST CALL")
_THREAD_ID = re.compile(r"^(Current t|T)hread 0x[0-9a-f]+", re.MULTILINE)
_LAST_LOCKED_BYTE = re.compile(r"^lock:.* OFDLCK .* (\d+)$", re.MULTILINE)


class Holder(NamedTuple):
    """A process's descriptor of a job's file."""

    pid: int
    fd: str


class Activity(NamedTuple):
    pid: int
    state: str  # "present", "left" or "died"
    group_id: int  # 0 before its first call
    number: int  # 0 for a message
    call: str  # for instance "call 7 of a subgroup, barrier"
    waiting_for: int  # a world rank, or -1 for any
    waiting_since: int  # time.monotonic_ns(), or 0 if it is not waiting


class Rank(NamedTuple):
    number: int
    pid: int  # 0 if unknown
    state: str
    call: str
    waited: float = 0
    awaited: frozenset[int] = frozenset()
    stuck_on: int | None = None  # after a second: the only rank that could end its wait, or as above
    place: str = ""  # its source line, by then


class Job(NamedTuple):
    pid: int
    command: str
    ranks: list[Rank]  # empty if its layout is not this version's


def _holders_in(pid: int) -> Iterator[Holder]:
    prefixes = (f"/memfd:{_system.ARENA_LABEL} ", _system.segment_prefix())
    for fd in os.listdir(f"/proc/{pid}/fd"):
        with contextlib.suppress(OSError):
            path = os.readlink(f"/proc/{pid}/fd/{fd}")
            if path.startswith(prefixes) and not path.endswith(".name"):  # of MPI_Publish_name
                yield Holder(pid, fd)


def _holders_by_file() -> Iterable[list[Holder]]:
    found = defaultdict(list)
    for pid in sorted(int(name) for name in os.listdir("/proc") if name.isdecimal()):
        with contextlib.suppress(OSError):  # another user's, or it has just ended
            for holder in _holders_in(pid):
                status = os.stat(f"/proc/{pid}/fd/{holder.fd}")
                if status.st_uid == os.geteuid():
                    found[status.st_dev, status.st_ino].append(holder)
    return found.values()


def _pids_by_rank(holders: list[Holder]) -> dict[int, int]:
    """From who holds each rank's lock, since a rank in another pid namespace records a pid of that one."""
    pids: dict[int, int] = {}
    for holder in holders:
        with contextlib.suppress(OSError), open(f"/proc/{holder.pid}/fdinfo/{holder.fd}") as details:
            for byte in _LAST_LOCKED_BYTE.findall(details.read()):
                pids.setdefault(int(byte) - 1, holder.pid)
    return pids


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _command_of(pid: int) -> str:
    with open(f"/proc/{pid}/cmdline", "rb") as file:
        program, *arguments = file.read().decode(errors="replace").removesuffix("\0").split("\0")
    text = _printable(shlex.join([os.path.basename(program), *arguments]))
    return text if len(text) <= _COMMAND_WIDTH else f"{text[:_COMMAND_WIDTH]}..."


def _state(fd: int, rank: int, pid: int, waits: bool) -> str:
    if not _system.rank_lives(fd, rank):
        return "dead"
    return "stopped" if _system.is_stopped(pid) else "waiting" if waits else "running"


def _working_ranks(fd: int, pids: dict[int, int]) -> list[Rank]:
    records, now = [Activity(*fields) for fields in _system.inspect_job(fd)], time.monotonic_ns()
    in_world = {
        rank: record.number
        for rank, record in enumerate(records)
        if record.group_id == 0 or (record.group_id == _system.WORLD_ID and record.number)
    }
    # A waiting rank records only the first peer that it lacks.
    behind = {
        number: frozenset(rank for rank, reached in in_world.items() if reached < number)
        for number in set(in_world.values())
    }
    ranks = []
    for number, record in enumerate(records):
        pid = pids.get(number, record.pid)
        state = "left" if record.state == "left" else _state(fd, number, pid, bool(record.waiting_since))
        rank = Rank(number, pid, state, record.call)
        if state == "waiting":
            awaited = behind[record.number] if number in in_world else frozenset()
            if not awaited:  # with ranks behind, the one that it last looked at may since have come
                awaited |= {record.waiting_for}
            rank = rank._replace(waited=max(now - record.waiting_since, 0) / 1e9, awaited=awaited)
        if state in ("waiting", "running") and (stuck := _system.inspect_stuck(fd, number)):
            stuck_on, peer, since, call, place = stuck
            rank = rank._replace(stuck_on=None if stuck_on == _OUTSIDER else stuck_on, place=place)
            if state == "running":  # it waits in another of its jobs, such as that of the MPI library
                waited, awaited = max(now - since, 0) / 1e9, frozenset([peer])
                rank = rank._replace(state="waiting", call=_printable(call), waited=waited, awaited=awaited)
        ranks.append(rank)
    return ranks


def _joining_ranks(fd: int, pids: dict[int, int]) -> list[Rank]:
    arrived, last_arrival = _system.inspect_rendezvous(fd)
    absent = frozenset(number for number, is_there in enumerate(arrived) if not is_there)
    since_last_arrival = max(time.monotonic_ns() - last_arrival, 0) / 1e9
    ranks = []
    for number in range(len(arrived)):
        pid = pids.get(number, 0)
        if number in absent:
            ranks.append(Rank(number, 0, "absent", "has not called init"))
        elif (state := _state(fd, number, pid, waits=True)) == "waiting":
            ranks.append(Rank(number, pid, state, "init", since_last_arrival, absent))
        else:
            ranks.append(Rank(number, pid, state, "init"))
    return ranks


def _inspect(holder: Holder, pids: dict[int, int]) -> Job | None:
    """None for a file that ranks hold only on their way in."""
    path = f"/proc/{holder.pid}/fd/{holder.fd}"
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        status = os.fstat(fd)
        ranks = _joining_ranks(fd, pids) if status.st_nlink else _working_ranks(fd, pids)
        in_use = status.st_size and (status.st_nlink or os.readlink(path).startswith("/memfd:"))
        return Job(holder.pid, _command_of(holder.pid), ranks) if ranks or in_use else None
    finally:
        os.close(fd)


def find_jobs() -> list[Job]:
    jobs = []
    for holders in _holders_by_file():
        pids = _pids_by_rank(holders)
        ranks = set(pids.values())
        # Ranks first: another collrt-status may have the file open too.
        for holder in sorted(holders, key=lambda holder: holder.pid not in ranks):
            with contextlib.suppress(OSError):  # it has just ended; another may still hold the file
                if job := _inspect(holder, pids):
                    jobs.append(job)
                break
    return jobs


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def _listed(numbers: frozenset[int] | set[int]) -> str:
    if min(numbers) < 0:
        return "any" if _ANY in numbers else "another job"
    text = name_ranks(numbers).partition(" ")[2]
    if len(text) <= _RANKS_WIDTH:
        return text
    return f"{text[: _RANKS_WIDTH // 2].rpartition(',')[0]}, ... ({len(numbers)} ranks)"


def _row(alike: list[Rank]) -> tuple[str, ...]:
    first = alike[0]
    awaited = frozenset().union(*{rank.awaited for rank in alike})
    return (
        _listed({rank.number for rank in alike}),
        str(first.pid) if first.pid and len(alike) == 1 else "-",
        first.state,
        _duration(max(rank.waited for rank in alike)) if awaited else "-",
        _listed(awaited) if awaited else "-",
        first.call,
    )


def _group_alike(ranks: list[Rank]) -> list[list[Rank]]:
    """Those that hold the others up come first, so that they are shown whatever is left out."""
    alike = defaultdict(list)
    for rank in ranks:
        alike[rank.state, rank.call].append(rank)
    urgency = ["dead", "stopped", "absent", "left", "running", "waiting"]
    return sorted(alike.values(), key=lambda group: (urgency.index(group[0].state), len(group)))


def _deadlocked(ranks: list[Rank]) -> list[Rank]:
    """All live ranks if all are stuck. Otherwise, those whose waits form cycles."""
    live = [rank for rank in ranks if rank.state not in ("dead", "left")]
    if all(rank.stuck_on is not None for rank in live):
        return live
    awaited, in_cycles = {rank.number: rank.stuck_on for rank in live}, []
    for start in live:
        path: list[int | None] = [start.number]
        while path[-1] in awaited:
            path.append(awaited.pop(path[-1]))
        in_cycles += path[path.index(path[-1]) : -1]
    return [ranks[number] for number in in_cycles if number is not None]


def _describe_deadlock(ranks: list[Rank]) -> Iterator[str]:
    if deadlocked := _deadlocked(ranks):
        yield "  deadlock, unless a thread, timer or signal handler acts:"
    for rank in deadlocked[:_SHOWN_ROWS]:
        peer = "any rank" if min(rank.awaited) < 0 else name_ranks(rank.awaited)
        place = f" at {_printable(rank.place)}" if rank.place else ""
        yield f"    rank {rank.number} waits for {peer} in {rank.call}{place}"
    if len(deadlocked) > _SHOWN_ROWS:
        yield f"    ... and {len(deadlocked) - _SHOWN_ROWS} more"


def describe(job: Job, all_ranks: bool = False, with_stacks: bool = False) -> str:
    if not job.ranks:
        return f"job of another version of collrt, in process {job.pid}: {job.command}"
    if all_ranks or len(job.ranks) <= _SHOWN_ROWS:
        groups, omitted = [[rank] for rank in job.ranks], 0
    else:
        groups = _group_alike(job.ranks)
        groups, omitted = groups[:_SHOWN_ROWS], sum(map(len, groups[_SHOWN_ROWS:]))
    rows = [_HEADINGS, *map(_row, groups)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [f"job of {len(job.ranks)} rank{'s' * (len(job.ranks) > 1)}: {job.command}"]
    lines += ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if omitted:
        lines.append(f"  ... and {omitted} more; --all-ranks shows each")
    lines += _describe_deadlock(job.ranks)
    return "\n".join([*lines, *(_describe_stacks(job) if with_stacks else ())])


def _describe_stacks(job: Job) -> Iterator[str]:
    """Ranks with the same stacks share an entry, and the rarest come first."""
    live = [rank for rank in job.ranks if rank.pid and rank.state in ("running", "waiting")]
    dumps = stacks.collect(rank.pid for rank in live)
    alike = defaultdict(list)
    for rank in live:
        text = _THREAD_ID.sub("Thread", dumps.get(rank.pid, "no answer")).strip()
        alike[text].append(rank.number)
    for text, ranks in sorted(alike.items(), key=lambda entry: len(entry[1])):
        yield from ["", f"  {name_ranks(ranks)}:", *(f"    {line}" for line in text.splitlines() if line)]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="collrt-status",
        description="Show this user's live collrt jobs: each rank's call, and whom it waits for.",
        allow_abbrev=False,
    )
    otherwise = f"in a job of over {_SHOWN_ROWS}, ranks in one state share a line"
    parser.add_argument("-a", "--all-ranks", action="store_true", help=f"one line per rank; else {otherwise}")
    parser.add_argument("-s", "--stacks", action="store_true", help="also show the ranks' Python stacks")
    parser.add_argument("pid", type=int, nargs="?", help="show only the job that has this process as a rank")
    options = parser.parse_args(argv)
    jobs = [job for job in find_jobs() if options.pid in (None, job.pid, *(rank.pid for rank in job.ranks))]
    report = "\n\n".join(describe(job, options.all_ranks, options.stacks) for job in jobs)
    try:
        print(report or "no live jobs", flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit would flush again
        return 128 + signal.SIGPIPE
    return 0


if __name__ == "__main__":
    sys.exit(main())

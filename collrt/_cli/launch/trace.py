"""Writes the ranks' calls as one timeline in Chrome's trace format, which Perfetto opens.

Each rank is a process. Slices on one track must nest, so a call that overlaps another takes a further
track. Events are written as they are read: only the calls in flight and the arrivals stay in memory.
"""

import functools
import heapq
import json
from collections.abc import Callable, Iterator

from .records import Arrivals, Group, Logs, Record

Call = tuple[int, int, str]  # when it began, its track, its description
_TID_STRIDE = 1 << 17  # above any rank: viewers want thread ids that differ between processes


def _micros(nanoseconds: int) -> str:
    return f"{nanoseconds // 1000}.{nanoseconds % 1000:03}"


@functools.lru_cache(maxsize=4096)
def _quoted(text: str) -> str:
    return json.dumps(text)


class _Timeline:
    """One rank's events."""

    def __init__(self, rank: int, origin: int) -> None:
        self._rank = rank
        self._pid = rank + 1  # 0 is the kernel's idle process to Perfetto
        self._origin = origin
        self._free_tracks: list[int] = []
        self._busy_until: list[int] = []

    def calls(self, records: Iterator[Record], arrivals: Arrivals, ended: int) -> Iterator[str]:
        in_flight: dict[tuple[Group, str], Call] = {}
        latest: dict[tuple[Group, str], tuple[Call, int, str]] = {}  # ended, unless further steps follow

        def flush() -> Iterator[str]:
            for (group, key), (call, end, status) in latest.items():
                yield from self._call(call, group, key, end, status, arrivals)
            latest.clear()

        for time, begins, group, key, text in records:
            if begins:
                yield from flush()
                in_flight[group, key] = time, self._take_track(time), text
            elif call := in_flight.pop((group, key), None):
                latest[group, key] = call, time, text
            elif (group, key) in latest:
                latest[group, key] = latest[group, key][0], time, text
        yield from flush()
        for (group, key), call in in_flight.items():
            yield from self._call(call, group, key, ended, "unfinished", arrivals)

    def labels(self) -> Iterator[str]:
        def label(kind: str, track: int, **args: object) -> str:
            return json.dumps(dict(ph="M", name=kind, pid=self._pid, tid=self._tid(track), args=args))

        yield label("process_name", 0, name=f"rank {self._rank}")
        yield label("process_sort_index", 0, sort_index=self._rank)
        for track in range(len(self._busy_until)):
            yield label("thread_name", track, name="overlapping calls" if track else "calls")

    def _tid(self, track: int) -> int:
        return self._pid + track * _TID_STRIDE

    def _take_track(self, time: int) -> int:
        # Threads log a little out of order, so a free track's last slice may reach past `time`.
        too_late = []
        while self._free_tracks and self._busy_until[self._free_tracks[0]] > time:
            too_late.append(heapq.heappop(self._free_tracks))
        if self._free_tracks:
            track = heapq.heappop(self._free_tracks)
        else:
            track = len(self._busy_until)
            self._busy_until.append(time)
        for other in too_late:
            heapq.heappush(self._free_tracks, other)
        return track

    def _slice(self, name: str, category: str, track: int, start: int, end: int, args: str = "") -> str:
        return (
            f'{{"ph":"X","name":{_quoted(name)},"cat":"{category}","pid":{self._pid},"tid":{self._tid(track)},'
            f'"ts":{_micros(start - self._origin)},"dur":{_micros(end - start)},"args":{{{args}}}}}'
        )

    def _call(
        self, call: Call, group: Group, key: str, end: int, status: str, arrivals: Arrivals
    ) -> Iterator[str]:
        start, track, description = call
        end = max(start, end)
        self._busy_until[track] = end
        heapq.heappush(self._free_tracks, track)
        name = description.partition(" ")[0].partition("(")[0]
        args = f'"call":{_quoted(description)},"group":{_quoted(group[0])},"status":{_quoted(status)}'
        if not key.isdecimal():
            yield self._slice(name, "point to point", track, start, end, args)
            return
        number = int(key)
        first, last, last_rank, arrived = arrivals.of(group, number)
        args += f',"number":{number},"last_rank":{last_rank},"late_us":{_micros(last - first)}'
        absent = arrivals.absent(group, number, arrived)
        if absent:
            args += f',"never_arrived":{absent}'
        yield self._slice(name, "collective", track, start, end, args)
        if absent and status != "ok":
            more = f" and {len(absent) - 1} more" if len(absent) > 1 else ""
            yield self._slice(f"rank {absent[0]}{more} never arrived", "wait", track, start, end)
        elif start < last <= end:  # a call that ended before the last rank came did not need it
            yield self._slice(f"waiting for rank {last_rank}", "wait", track, start, last)


def _events(runs: list[tuple[str, list[int]]], interrupted: Callable[[], bool]) -> Iterator[str]:
    attempts = [(Logs(folder, interrupted), ends) for folder, ends in runs]
    arrivals = [Arrivals(logs) for logs, _ in attempts]
    origin = min((each.earliest for each in arrivals if each.earliest is not None), default=0)
    for rank in sorted({rank for logs, ends in attempts for rank in (*logs.ranks, *range(len(ends)))}):
        timeline = _Timeline(rank, origin)
        for (logs, ends), times in zip(attempts, arrivals, strict=True):
            if rank in logs.ranks:
                ended = ends[rank] if rank < len(ends) else 0
                yield from timeline.calls(logs.records(rank), times, ended or times.latest)
        yield from timeline.labels()


def write(path: str, runs: list[tuple[str, list[int]]], interrupted: Callable[[], bool] = bool) -> None:
    """Merge the attempts' logs. Each run is a folder and the times at which its ranks ended."""
    with open(path, "w", encoding="ascii") as file:
        file.write('{"displayTimeUnit":"ns","traceEvents":[')
        separator = "\n"
        try:
            for event in _events(runs, interrupted):
                file.write(separator + event)
                separator = ",\n"
        finally:
            file.write("\n]}\n")  # an interrupted trace still opens

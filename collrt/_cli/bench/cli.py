"""`collrt-bench`: choose the libraries, run them in turns, and deliver the report."""

import argparse
import dataclasses
import json
import shutil
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Any

from . import algorithms, job, libraries, options
from .bench_worker.cases import sweeps
from .libraries import Library
from .report import Measurements, Report, ranks_text, size_text, table


def _complain(text: str) -> None:
    print(f"collrt-bench: {text}", file=sys.stderr)


def _choose(args: argparse.Namespace) -> tuple[Library, list[Library]]:
    if args.report:
        return algorithms.contenders(args.shared, args.asynchronous)
    subject = libraries.require(args.subject, args.peers, args.install)
    subject = dataclasses.replace(subject, shared=args.shared, asynchronous=args.asynchronous)
    peers: list[Library] = []
    for name in args.against:
        if name == "installed":
            peers += filter(None, (libraries.find(rival, args.peers) for rival in args.rivals))
        else:
            peers.append(libraries.require(name, args.peers, args.install))
    by_label = {subject.label: subject}
    for peer in peers:
        by_label.setdefault(peer.label, peer)
    if args.against and len(by_label) == 1:
        raise libraries.Unavailable(
            f"found no peer besides {subject.label}; `--against all --install` gets four"
        )
    return subject, list(by_label.values())[1:]


def _show_progress(line: str) -> None:
    """One line that rewrites itself on a terminal, and a line per case elsewhere. An empty one clears it."""
    if sys.stderr.isatty():
        width = shutil.get_terminal_size().columns - 1
        print(f"\r\033[K{line[:width]}", end="", file=sys.stderr, flush=True)
    elif line:
        print(line, file=sys.stderr)


def _plan(args: argparse.Namespace, ranks: int, with_copy: bool) -> dict[str, Any]:
    ops = [op for op in args.ops if ranks > 1 or op != "send_recv"]
    if with_copy and ops != ["barrier"]:
        ops.append("copy")
    keys = ("suite", "dtypes", "sizes", "reduction", "batch_seconds", "live")
    return {"ops": ops} | {key: getattr(args, key) for key in keys}


def _length(plan: dict[str, Any]) -> int:
    """How many results a run owes at least. Only a suite itself knows its programs."""
    return 1 if plan["suite"] else sum(len(sizes) for _, _, sizes in sweeps(plan))


def _measure(args: argparse.Namespace, subject: Library, peers: list[Library], found: Measurements) -> bool:
    """Libraries take turns, so a slow spell of the machine hits them alike. True if every run finished."""
    runs = [
        (library, ranks, _plan(args, ranks, with_copy=library is subject))
        for ranks in args.ranks
        for _ in range(args.rounds)
        for library in (subject, *peers)
    ]
    done, total, complete = 0, sum(_length(plan) for _, _, plan in runs), True

    def show(text: str = "") -> None:
        if not args.quiet:
            _show_progress(text and f"[{done}{'' if args.suite else f'/{total}'}] {who}: {text}")

    def record(result: dict[str, Any]) -> None:
        nonlocal done
        found.add(library.label, ranks, result)
        done += 1
        cost = f"{result['microseconds']:.2f} us" if "microseconds" in result else "not supported"
        show(f"{result['op']} {result['dtype']} {size_text(result['bytes'])}: {cost}")

    for library, ranks, plan in runs:
        who, done_after = f"{library.label}, {ranks_text(ranks)}", done + _length(plan)
        show("starting")
        try:
            try:
                job.run(*job.worker_command(library, ranks, plan), args.timeout, record)
            finally:
                show()
            if done < done_after:
                raise job.JobFailed("ended without all its results")
        except job.JobFailed as error:
            _complain(f"{who}: {error}")
            found.note(f"{who}: {str(error).splitlines()[0]}; its figures are incomplete")
            complete, done = False, done_after
            if library is subject:
                break
    return complete


def _show(text: str) -> None:
    # Not through sys.stdout, which after an error would try again at the exit and change the status.
    with open(1, "w", closefd=False) as stdout:
        print(text, file=stdout)


def _deliver(args: argparse.Namespace, report: Report) -> bool:
    """True if all was written. One destination that fails does not cost the others their figures."""
    text, json_to_stdout = json.dumps(report, indent=1), str(args.json) == "-"
    shown = text if json_to_stdout else table(report)
    writers: dict[object, Callable[[], object]] = {"stdout": lambda: _show(shown)}
    if args.json and not json_to_stdout:
        writers[args.json] = lambda: args.json.write_text(text + "\n")
    if args.report:
        whole = json.dumps(algorithms.with_topology(report), indent=1)
        writers[args.report] = lambda: args.report.write_text(whole + "\n")
    if args.plot:
        from .plot import draw

        writers[args.plot] = lambda: draw(report, args.plot)
    complete = True
    for place, write in writers.items():
        try:
            write()
        except OSError as error:
            _complain(f"cannot write to {place}: {error.strerror}")
            complete = False
    return complete


def shortfalls(report: Report, need: float | None, floor: float | None) -> list[str]:
    found = []
    for row in report["cases"]:
        case = " of ".join(filter(None, [row["op"], size_text(row["bytes"]), row["dtype"]]))
        case += f" on {ranks_text(row['ranks'])}"
        if report["subject"] not in row["microseconds"]:
            found.append(f"{report['subject']} has no figure for {case}")
        elif (need or floor) and not row["lead"]:
            found.append(f"no peer has a figure for {case}")
        elif floor and row["lead"] < floor:
            found.append(f"the lead in {case} is {row['lead']:.2f}, below {floor:g}")
    for entry in report["summary"]:
        if need and entry["mean_lead"] < need:
            where = ranks_text(entry["ranks"])
            found.append(f"the mean lead on {where} is {entry['mean_lead']:.2f}, below {need:g}")
    return found


def main(argv: Sequence[str] | None = None) -> int:
    args = options.parse(argv)
    try:
        subject, peers = _choose(args)
    except libraries.Unavailable as error:
        _complain(str(error))
        return 2
    except KeyboardInterrupt:
        return 130
    # A job runs in a session of its own, so these must unwind as Ctrl-C does, to end it.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    found = Measurements(subject.label, [peer.label for peer in peers], args.reduction)
    try:
        status = 0 if _measure(args, subject, peers, found) else 1
    except KeyboardInterrupt:
        found.note("interrupted; the figures are incomplete")
        status = 130
    report = found.report()
    if report["cases"] and not _deliver(args, report):
        status = status or 1
    for problem in shortfalls(report, args.need, args.floor):
        _complain(problem)
        status = status or 1
    return status

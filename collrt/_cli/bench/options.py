"""The command line. Whatever can be refused is refused here, before anything is measured."""

import argparse
import importlib.util
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from . import algorithms, libraries
from .bench_worker.cases import MAIN_OPS, OPS
from .bench_worker.data import DTYPES, FOLDS, INTEGERS, dtype_named
from .bench_worker.everyday import EVERYDAY_OPS
from .bench_worker.suites import SUITES
from .bench_worker.timing import BATCH_SECONDS

PLOT_FORMATS = (".png", ".svg", ".pdf")


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d+)\s*(?:([KMG])(?:i?B)?|B)?", text.strip(), re.IGNORECASE)
    if not match or not int(match[1]):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 64, 4K, 16M or 1G")
    return int(match[1]) << 10 * " KMG".index((match[2] or " ").upper())


def _count(text: str) -> int:
    if not text.strip().isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _positive(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")


def sizes(text: str) -> list[int]:
    found = set()
    for item in text.split(","):
        first, *rest = item.split(":")
        size, last = _size(first), _size(rest[0] if rest else first)
        factor = _count(rest[1]) if len(rest) > 1 else 4
        if len(rest) > 2 or factor < 2 or last < size:
            raise argparse.ArgumentTypeError(f"{item!r} is not a rising range such as 64:16M or 64:16M:2")
        while size < last:
            found.add(size)
            size *= factor
        found.add(last)
    return sorted(found)


def _counts(text: str) -> list[int]:
    return list(dict.fromkeys(map(_count, text.split(","))))


def _names(known: Sequence[str], groups: Mapping[str, Sequence[str]]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = [name for item in text.split(",") for name in groups.get(item.strip(), [item.strip()])]
        for name in names:
            if name not in known:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join([*known, *groups])}")
        return list(dict.fromkeys(names))

    return parse


def _writable(text: str) -> Path:
    path = Path(text)
    target = path if path.exists() else path.parent
    if text != "-" and (path.is_dir() or not path.parent.is_dir() or not os.access(target, os.W_OK)):
        raise argparse.ArgumentTypeError(f"cannot write the file {text}")
    return path


def _parser(names: Sequence[str]) -> argparse.ArgumentParser:
    """`names` are the libraries that can run the cases, with the default subject first."""
    parser = argparse.ArgumentParser(
        prog="collrt-bench",
        description="Check and time collectives, alone or beside MPI and Gloo. Lists are comma-separated.",
        allow_abbrev=False,
    )
    add = parser.add_argument_group("cases").add_argument
    add("-n", "--ranks", type=_counts, default="2", help="rank counts (default: 2)")
    ops = _names((*OPS, *EVERYDAY_OPS), {"all": OPS, "everyday": EVERYDAY_OPS})
    add("--ops", type=ops, default=",".join(MAIN_OPS),
        help=f"{', '.join(OPS)} or all; {', '.join(EVERYDAY_OPS)} or everyday "
        "(default: the first four)")  # fmt: skip
    add("--suite", choices=list(SUITES), help="time these programs in place of single calls")
    add("--sizes", type=sizes, default="64,4K,64K,1M,16M",
        help="bytes, and ranges FIRST:LAST[:FACTOR] (default: %(default)s)")  # fmt: skip
    add("--dtypes", type=_names(DTYPES, {"all": DTYPES}), default="float32",
        help="NumPy's names, bfloat16 or all (default: float32)")  # fmt: skip
    add("--reduction", type=str.lower, choices=list(FOLDS), default="sum", help="(default: sum)")
    add("--shared", action="store_true", help="give the subject arrays from collrt.empty")
    add("--async", dest="asynchronous", action="store_true", help="the subject starts each call, then waits")

    add = parser.add_argument_group("libraries").add_argument
    add("--subject", choices=names, default=names[0], help="the library to judge (default: %(default)s)")
    rivals = [name for name in names[1:] if "collrt" not in name]
    peers = _names((*names, "installed"), {"all": [name for name in rivals if name != "mpi"]})
    parser.set_defaults(rivals=rivals)
    add("--against", type=peers, default=[], metavar="PEERS",
        help=f"{', '.join(names)}, installed or all (default: none)")  # fmt: skip
    add("--peers", type=Path, metavar="FOLDER",
        help="holds one environment per peer (default: ~/.cache/collrt/peers)")  # fmt: skip
    add("--install", action="store_true", help="install missing peers there from PyPI")

    add = parser.add_argument_group("method").add_argument
    add("--rounds", type=_count, help="interleaved runs; the median counts (default: 3 with peers, else 1)")
    add("--live", action="store_true", help="time what a call adds to a loop that uses its arrays")
    add("--batch-seconds", type=_positive, default=BATCH_SECONDS, metavar="SECONDS",
        help="length of each of a case's timed batches (default: %(default)s)")  # fmt: skip
    add("--timeout", type=_positive, default=120, metavar="SECONDS", help="limit for one case (default: 120)")

    add = parser.add_argument_group("output").add_argument
    add("--json", type=_writable, metavar="FILE", help="write all figures; - is stdout, with no table")
    add("--report", type=_writable, metavar="FILE", help="time every algorithm; write that and the topology")
    add("--plot", type=_writable, metavar="FILE", help=f"draw them ({', '.join(PLOT_FORMATS)})")
    add("-q", "--quiet", action="store_true", help="show no progress")
    add("--need", type=_positive, metavar="LEAD", help="fail if the geometric mean lead is below this")
    add("--floor", type=_positive, metavar="LEAD", help="fail if any case's lead is below this")
    return parser


def _reduces(dtype: str, reduction: str) -> bool:
    whole = dtype == "bool" or dtype in INTEGERS
    if reduction in ("band", "bor", "bxor"):
        return whole
    if reduction in ("min", "max"):
        return not dtype.startswith("complex")
    return reduction != "avg" or not whole


def _conflict(args: argparse.Namespace) -> str | None:
    if "bfloat16" in args.dtypes and not importlib.util.find_spec("ml_dtypes"):
        return "bfloat16 needs ml_dtypes: pip install 'collrt[bfloat16]'"
    for dtype in args.dtypes:
        if args.sizes[0] < dtype_named(dtype).itemsize:
            return f"a size of {args.sizes[0]} B holds no {dtype} element"
        if not _reduces(dtype, args.reduction):
            return f"the reduction {args.reduction} is not defined for {dtype}"
    if args.live and set(args.ops) & set(EVERYDAY_OPS):
        return "--live is for the in-place calls"
    if args.ops == ["send_recv"] and 1 in args.ranks:
        return "send_recv needs at least 2 ranks"
    if (args.shared or args.asynchronous) and args.subject not in libraries.OURS:
        return "--shared and --async need collrt or torch-collrt as the subject"
    if args.report and (args.against or args.subject != "collrt" or str(args.report) == "-"):
        return "--report writes a file that compares collrt's own algorithms; it takes no other library"
    if (args.need or args.floor) and not args.against:
        return "--need and --floor judge the lead over peers; name some with --against"
    if (args.peers or args.install) and not args.against and args.subject in libraries.OURS:
        return "--peers is a folder and --install fills it; name the peers with --against"
    if args.plot and args.plot.suffix.lower() not in PLOT_FORMATS:
        return f"the name of a plot ends in one of {', '.join(PLOT_FORMATS)}"
    if args.plot and not importlib.util.find_spec("matplotlib"):
        return "--plot needs matplotlib: pip install 'collrt[plot]'"
    return None


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    first = argparse.ArgumentParser(prog="collrt-bench", add_help=False, allow_abbrev=False)
    first.add_argument("--suite", choices=list(SUITES))
    suite = SUITES.get(first.parse_known_args(argv)[0].suite)
    parser = _parser(suite.libraries if suite else libraries.NAMES)
    if suite:
        parser.set_defaults(sizes=suite.sizes)
    args = parser.parse_args(argv)
    for option in ("ops", "dtypes", "reduction", "shared", "asynchronous", "live", "report") if suite else ():
        if getattr(args, option) != getattr(parser.parse_args([]), option):
            parser.error(f"--{option.replace('asynchronous', 'async')} is for single calls, not for --suite")
    if args.report:
        parser.set_defaults(**algorithms.defaults())
        args = parser.parse_args(argv)
    if conflict := _conflict(args):
        parser.error(conflict)
    args.peers = args.peers or libraries.default_folder()
    args.rounds = args.rounds or (3 if args.against else 1)
    return args

"""The command line. argparse would cost more to import than starting eight ranks does."""

import os
import signal
import sys
from collections.abc import Callable, Mapping

from ..._platform import cpus
from .errors import BAD_USAGE, CANNOT_RUN, NOT_FOUND, LaunchError

MAX_RANKS = 4096  # that of the extension, which the launcher does not load
USAGE = "usage: collrt-launch -n N [options] (script.py | -m module | -c code | --no-python program) [args]"
HELP = f"""{USAGE}

Run N copies of a program as the ranks of one job. What follows the program goes to it unchanged.

program:
  -n, -np, --nproc N      the number of ranks; "auto" is one for each usable CPU
  -m MODULE               run a module, as python -m does
  -c CODE                 run a string, as python -c does
  --no-python             run the program itself, not through Python
  --preload MODULES       import these once and fork the ranks, such as numpy or torch,mylib
  --mpi                   run an MPI program (mpi4py, or built for MPICH) on collrt's MPI library
  --gloo                  make PyTorch's Gloo groups collrt's
  --jax                   run a JAX program: jax.distributed.initialize() finds the ranks and uses collrt
  --bind core|numa|none   pin each rank to a core or a NUMA node (default: none)

input and output:
  --tag-output            start each line with its rank
  --show-ranks LIST       show only these ranks' output, such as 0 or 0,4-7 or none
  --log-dir DIR           also write every rank's output to DIR/rank<R>.out and .err
  --stdin RANK|none       the rank that reads stdin and stops at breakpoint() (default: 0)
  --trace FILE            write a timeline of all calls, for https://ui.perfetto.dev

ending:
  --timeout TIME          stop the job after this long, with status 124; such as 90, 10m or 2h
  --grace-period TIME     how long ranks have to end before SIGKILL (default: 5 seconds)
  --max-restarts N        start all ranks again after a failure, up to N times (default: 0)
  --tolerate K            go on while at most K ranks have failed (default: 0)

  -h, --help              show this text
  --version               show collrt's version

The exit status is that of the first rank that failed, or 128 + the number of a signal."""


class Program:
    def __init__(self, command: list[str]) -> None:
        self.command = command
        self.variables: dict[str, str] = {}
        self.folder: str | None = None


class Options:
    size: int = 0
    programs: list[Program]  # one for each rank
    variables: Mapping[str, str] = {}
    spawned: bool = False  # by MPI_Comm_spawn
    no_python: bool = False
    preload: str = ""
    mpi: bool = False
    gloo: bool = False
    jax: bool = False
    bind: str = "none"
    tag_output: bool = False
    show_ranks: frozenset[int] | None = None
    log_dir: str | None = None
    stdin: int | None = 0
    trace: str | None = None
    timeout: float | None = None
    grace_period: float = 5.0
    max_restarts: int = 0
    tolerate: int = 0

    def shows(self, rank: int) -> bool:
        return self.show_ranks is None or rank in self.show_ranks


def _count(text: str, least: int = 0, most: int = sys.maxsize) -> int:
    if not text.isdecimal() or not least <= int(text) <= most:
        raise ValueError(text)
    return int(text)


def _size(text: str) -> int:
    return cpus.usable() if text == "auto" else _count(text, 1, MAX_RANKS)


def _duration(text: str) -> float:
    unit = {"s": 1, "m": 60, "h": 3600, "d": 86400}.get(text[-1:])
    seconds = float(text[:-1]) * unit if unit else float(text)
    if not seconds >= 0:
        raise ValueError(text)
    return seconds


def _positive_duration(text: str) -> float:
    if not (seconds := _duration(text)):
        raise ValueError(text)
    return seconds


def _rank_list(text: str) -> frozenset[int]:
    ranks: set[int] = set()
    for part in [] if text == "none" else text.split(","):
        low, dash, high = part.strip().partition("-")
        first = _count(low, 0, MAX_RANKS)
        ranks.update(range(first, _count(high if dash else low, first, MAX_RANKS) + 1))
    return frozenset(ranks)


def _binding(text: str) -> str:
    if text not in ("core", "numa", "none"):
        raise ValueError(text)
    return text


def _modules(text: str) -> str:
    names = [name.strip() for name in text.split(",")]
    if not all(part.isidentifier() for name in names for part in name.split(".")) or text.endswith(".py"):
        raise ValueError(text)
    return ",".join(names)


def _path(text: str) -> str:
    if not text or text.startswith("-") or text.endswith(".py"):  # the next option, or the script
        raise ValueError(text)
    return text


_FLAGS = ("--no-python", "--tag-output", "--mpi", "--gloo", "--jax")
_SIZE = ("size", _size, f'a number of ranks from 1 to {MAX_RANKS}, or "auto"')
_VALUED: dict[str, tuple[str, Callable[[str], object], str]] = {
    "-n": _SIZE,
    "-np": _SIZE,
    "--nproc": _SIZE,
    "--preload": ("preload", _modules, "module names such as numpy or torch,mylib"),
    "--bind": ("bind", _binding, '"core", "numa" or "none"'),
    "--show-ranks": ("show_ranks", _rank_list, 'ranks such as 0 or 0,4-7, or "none"'),
    "--log-dir": ("log_dir", _path, "a folder"),
    "--stdin": ("stdin", lambda text: None if text == "none" else _count(text), 'a rank or "none"'),
    "--trace": ("trace", _path, "a file name such as trace.json"),
    "--timeout": ("timeout", _positive_duration, "a time above zero, such as 90, 10m or 2h"),
    "--grace-period": ("grace_period", _duration, "a time such as 0, 30 or 2m"),
    "--max-restarts": ("max_restarts", _count, "a whole number, 0 or more"),
    "--tolerate": ("tolerate", _count, "a whole number, 0 or more"),
}


def _misuse(message: str) -> LaunchError:
    return LaunchError(f"{message}\n{USAGE}", BAD_USAGE)


def _unknown(name: str) -> LaunchError:
    import difflib

    known = [option for option in (*_FLAGS, *_VALUED, "--help", "--version") if option[1] == "-"]
    close = [option for option in known if name.startswith(option) or option.startswith(name)]
    close = close or difflib.get_close_matches(name, known, 1, 0.7)
    hint = f"did you mean {close[0]}?" if close else "the program's own options go after its name"
    return _misuse(f"unknown option {name}; {hint}")


def version(command: str) -> str:
    from importlib import metadata

    try:
        return f"{command} {metadata.version('collrt')}"
    except metadata.PackageNotFoundError:
        return f"{command} (from a source tree)"


def show_and_exit(text: str) -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # no traceback if the reader has left
    print(text)
    sys.exit(0)


def set_option(options: Options, name: str, value: str, spelled: str) -> None:
    attribute, convert, expected = _VALUED[name]
    try:
        setattr(options, attribute, convert(value))
    except ValueError:
        raise LaunchError(f"{spelled} needs {expected}, not {value!r}", BAD_USAGE) from None


def _take_option(options: Options, words: list[str]) -> None:
    word = words.pop(0)
    name, attached, value = word.partition("=")
    if word.startswith("-n") and (word[2:].isdecimal() or word == "-nauto"):
        name, attached, value = "-n", "=", word[2:]
    if word in ("-h", "--help", "--version"):
        show_and_exit(version("collrt-launch") if word == "--version" else HELP)
    if name in _FLAGS:
        if attached:
            raise _misuse(f"{name} takes no value")
        setattr(options, name[2:].replace("-", "_"), True)
        return
    if name not in _VALUED:
        raise _unknown(name)
    if not attached:
        if not words:
            raise _misuse(f"{name} needs {_VALUED[name][2]}")
        value = words.pop(0)
    if name == "--preload" and options.preload:
        value = f"{options.preload},{value}"
    set_option(options, name, value, name)


def find_program(program: str, places: list[str], folder: str = "") -> str:
    paths = [os.path.join(folder, place, program) for place in ([""] if "/" in program else places)]
    if not (files := list(filter(os.path.isfile, paths))):
        hint = f"; did you mean ./{program}?" if os.path.isfile(program) and not folder else ""
        raise LaunchError(f"cannot find the program {program!r}{hint}", NOT_FOUND)
    if not (runnable := [path for path in files if os.access(path, os.X_OK)]):
        raise LaunchError(f"{files[0]!r} is not executable", CANNOT_RUN)
    return runnable[0]


def _check_script(script: str) -> None:
    if os.path.exists(script):
        return
    import shutil

    hint = f"; to run the program of that name, use --no-python {script}" if shutil.which(script) else ""
    raise LaunchError(f"cannot find the script {script!r}{hint}", BAD_USAGE)


def _command(words: list[str], no_python: bool) -> list[str]:
    if words[:1] in (["-m"], ["-c"]):
        if no_python:
            raise _misuse(f"{words[0]} and --no-python exclude each other")
        if len(words) == 1:
            raise _misuse("-m needs a module" if words[0] == "-m" else "-c needs code")
        return [sys.executable, *words]
    if words[:1] == ["--"]:
        words = words[1:]
    if not words:
        raise _misuse("there is nothing to run")
    if no_python:
        find_program(words[0], os.get_exec_path())
        return words
    _check_script(words[0])
    return [sys.executable, *(["--"] if words[0].startswith("-") else []), *words]


def parse(arguments: list[str]) -> Options:
    options, words = Options(), list(arguments)
    while words and words[0].startswith("-") and words[0] not in ("-m", "-c", "--"):
        _take_option(options, words)
    if not options.size:
        raise _misuse("give the number of ranks with -n, before the program")
    for name, rank in ("--stdin", options.stdin), ("--show-ranks", max(options.show_ranks or [0])):
        if rank is not None and rank >= options.size:
            raise _misuse(f"{name} names rank {rank}, but the last rank is {options.size - 1}")
    if options.tolerate >= options.size:
        raise _misuse(
            f"--tolerate {options.tolerate} leaves none of the {options.size} ranks to finish the job"
        )
    if options.preload and options.no_python:
        raise _misuse("--preload and --no-python exclude each other")
    if "mpi4py.MPI" in options.preload.split(","):
        raise _misuse("--preload cannot take mpi4py.MPI, whose import joins the job; preload mpi4py instead")
    options.mpi |= options.jax
    options.programs = [Program(_command(words, options.no_python))] * options.size
    return options

"""`collrt-mpiexec`: the launcher with `--mpi --no-python`, and the command line of MPICH and Open MPI."""

import contextlib
import os
import select
import signal
import sys

from . import cli, mpi
from .errors import BAD_USAGE, LaunchError
from .options import MAX_RANKS, Options, Program, find_program, set_option, show_and_exit, version

HELP = """usage: collrt-mpiexec [options] program [args] [: [options] program [args]]...

Run MPI programs on this host as one job. An option takes one dash or two.

for one program:
  -n, -np N               the number of ranks (default: 1)
  -env NAME VALUE         set an environment variable
  -wdir DIR               run in this folder
  -path DIRS              look for the program here first
  -host localhost         the only host there is

for all:
  -genv NAME VALUE, -x NAME[=VALUE]
  -usize N                the value of MPI_UNIVERSE_SIZE (default: the usable CPUs)
  -bind-to core|numa|none, -tag-output or -l, -timeout TIME or MPIEXEC_TIMEOUT: as for collrt-launch
  -oversubscribe, -allow-run-as-root, -genvall, -envall: always so"""
_PATIENCE_SECONDS = 5
_ALWAYS_SO = ("oversubscribe", "allow-run-as-root", "genvall", "envall")
_LAUNCHERS = {"n": "-n", "np": "-n", "bind-to": "--bind", "timeout": "--timeout"}


def _check_hosts(hosts: str) -> None:
    here = os.uname().nodename.lower()
    for host in hosts.lower().split(","):
        if host.partition(":")[0] not in ("localhost", "127.0.0.1", here, here.partition(".")[0]):
            raise LaunchError(f"cannot run on {host!r}: all ranks run on this host, localhost", BAD_USAGE)


def _take_program(options: Options, words: list[str], for_all: dict[str, str]) -> Program:
    def take() -> str:
        if not attached and not words:
            raise LaunchError(f"{flag} needs a value", BAD_USAGE)
        return (attached or words).pop(0)

    program, options.size, path, length = Program([]), 1, [], None
    while words and words[0].startswith("-") and length is None:
        flag, *attached = words.pop(0).split("=", 1)
        if (name := flag.lstrip("-")) in _LAUNCHERS:
            set_option(options, _LAUNCHERS[name], take(), flag)
        elif name in ("env", "genv", "x"):
            variable, equals, value = take().partition("=")
            if not variable:
                raise LaunchError(f"{flag} needs the name of a variable", BAD_USAGE)
            if equals or name != "x":  # the ranks have our own variables anyway
                (program.variables if name == "env" else for_all)[variable] = value if equals else take()
        elif name in ("wdir", "wd"):
            program.folder = program.variables["PWD"] = os.path.abspath(take())
        elif name in ("host", "hosts", "H"):
            _check_hosts(take())
        elif name == "path":
            path = take().split(":")
        elif name == "usize":
            set_option(counted := Options(), "-n", take(), flag)
            for_all["MPIEXEC_UNIVERSE_SIZE"] = str(counted.size)
        elif name in ("l", "prepend-rank", "tag-output"):
            options.tag_output = True
        elif name == "words" and options.spawned:  # the command's length, since ":" may be part of it
            length = int(take())
        elif name in ("h", "help", "V", "version"):
            show_and_exit(HELP if name[0] == "h" else version("collrt-mpiexec"))
        elif name not in _ALWAYS_SO:
            raise LaunchError(f"the option {flag} is not supported; --help lists those that are", BAD_USAGE)
    length = length or [*words, ":"].index(":")
    program.command, words[:length] = words[:length], []
    if not program.command:
        raise LaunchError(f"there is nothing to run\n{HELP.splitlines()[0]}", BAD_USAGE)
    if program.folder and not os.path.isdir(program.folder):
        raise LaunchError(f"-wdir: there is no folder {program.folder!r}", BAD_USAGE)
    path += [*os.get_exec_path({**os.environ, **for_all, **program.variables}), "."]
    program.command[0] = find_program(program.command[0], path, program.folder or "")
    return program


def parse(arguments: list[str]) -> Options:
    options, for_all = Options(), dict[str, str]()
    options.mpi = options.no_python = True
    options.spawned = arguments[:1] == ["--spawned"]
    if options.spawned:
        options.stdin = None
    elif limit := os.environ.get("MPIEXEC_TIMEOUT"):
        set_option(options, "--timeout", limit, "MPIEXEC_TIMEOUT")
    words, options.programs, options.variables = [":", *arguments[options.spawned :]], [], for_all
    number = 0
    while words:
        program = _take_program(options, words := words[1:], for_all)
        program.variables["COLLRT_APPNUM"], number = str(number), number + 1
        mpi.prefer_library(program.variables)
        options.programs += [program] * options.size
    options.size = len(options.programs)
    if options.size > MAX_RANKS:
        raise LaunchError(f"a job has at most {MAX_RANKS} ranks, not {options.size}", BAD_USAGE)
    return options


def main() -> int:
    parent, status = os.getppid(), cli.main(parse, "collrt-mpiexec")
    if sys.argv[1:2] == ["--spawned"]:
        with contextlib.suppress(OSError):
            os.write(0, bytes([status]))
            # A failure ends the spawning rank too, unless that frees its communicators with the job in time.
            for number in (signal.SIGTERM, signal.SIGKILL) if status else ():
                if not select.select([0], [], [], _PATIENCE_SECONDS)[0]:
                    print(f"collrt-mpiexec: {number.name} for the rank that spawned the job", file=sys.stderr)
                    os.kill(parent, number)
    return status

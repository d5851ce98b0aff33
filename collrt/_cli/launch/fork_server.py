"""`--preload`, in the process that imports the modules and forks the ranks. preload.py is its other side."""

import _socket
import builtins
import gc
import importlib
import importlib.machinery
import io
import marshal
import os
import pkgutil
import random
import runpy
import signal
import struct
import sys
import threading
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any

from ..._platform.lifetime import renew_random_seeds
from ..._system import die_with_parent
from .quick_exit import QuickExit
from .rank import attach

_REQUEST_BYTES = 1 << 16


def _prepare_program(words: list[str]) -> Callable[[dict[str, Any]], object]:
    """Sets sys.argv and sys.path as `python` does for these arguments. Returns what runs the program."""
    sys.orig_argv = [sys.executable, *words]
    run_module = runpy._run_module_as_main  # type: ignore[attr-defined]  # what `python -m` calls

    def put_on_path(folder: str) -> None:
        if not getattr(sys.flags, "safe_path", False):
            sys.path.insert(0, folder)

    if words[0] in ("-c", "-m"):
        sys.argv = [words[0], *words[2:]]
        put_on_path("" if words[0] == "-c" else os.getcwd())
        return lambda main: exec(words[1], main) if words[0] == "-c" else run_module(words[1])
    sys.argv = words[words[0] == "--" :]
    path = os.path.abspath(sys.argv[0])
    if pkgutil.get_importer(path):  # a folder or a zip file
        sys.path.insert(0, path)
        return lambda _: run_module("__main__", alter_argv=False)
    put_on_path(os.path.dirname(os.path.realpath(path)))

    def run_script(main: dict[str, Any]) -> None:
        loader = importlib.machinery.SourceFileLoader("__main__", path)
        main.update(__file__=path, __cached__=None, __loader__=loader)
        with io.open_code(path) as file:
            code = pkgutil.read_code(file)  # that of a .pyc file
        exec(code or compile(loader.get_data(path), path, "exec", dont_inherit=True), main)

    return run_script


def _import(names: list[str]) -> None:
    for name in names:
        importlib.import_module(name)
    # collrt loads its parts at first use, which would be once in every rank.
    if "collrt" in names or "numpy" in sys.modules:
        package = sys.modules["collrt"]
        for name in package.__all__:
            if name not in ("functional", "jagged", "sharding", "spawn", "simulate", "Pool"):
                getattr(package, name)
    if threads := [thread.name for thread in threading.enumerate() if thread is not threading.main_thread()]:
        problem = f"the imports started threads, which the ranks will not have: {', '.join(threads)}"
        print(f"collrt-launch: --preload: {problem}", file=sys.stderr)


def _serve(socket: _socket.socket) -> None:
    """Forks a rank for each request. Returns only in the ranks."""
    while True:
        request, rights, _, _ = socket.recvmsg(_REQUEST_BYTES, _socket.CMSG_SPACE(2 * struct.calcsize("i")))
        if not request:
            os._exit(1)
        fds = [fd for (fd,) in struct.iter_unpack("i", rights[0][2])]
        try:
            answer = os.fork()
        except OSError as error:
            answer = -(error.errno or 1)
        if answer == 0:
            variables, cpus, reads_stdin = marshal.loads(request)
            os.environ.update(variables)
            attach(fds, cpus, reads_stdin)
        for fd in fds:
            os.close(fd)
        if answer == 0:
            return socket.close()
        socket.send(b"%d" % answer)


def _new_main() -> dict[str, Any]:
    """The program's globals. Made after the fork, since frozen objects are never finalized."""
    program = ModuleType("__main__")
    vars(program).update(__builtins__=builtins, __loader__=importlib.machinery.BuiltinImporter)
    for name in sys.modules.keys() & {"__main__", "__mp_main__"}:  # multiprocessing has a second name for it
        sys.modules[name] = program
    return vars(program)


def main() -> None:
    _, setup, modules, *words = sys.argv
    channel, gate, *signal_mask = map(int, setup.split(","))
    for fd in channel, gate:
        os.set_inheritable(fd, False)
    supervisor = os.getppid()
    random.gauss(0, 1)  # keeps a second number for later, which seeding drops
    quick_exit, spare, run = QuickExit(), random.getstate()[-1], _prepare_program(words)
    gc.disable()  # imports make little garbage, and looking for it is a good part of their time
    _import(modules.split(","))
    state = random.getstate()
    quick_exit.note_imports()
    gc.freeze()  # a collection in a rank would write to every object, and so copy its page
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*fork")  # about the idle threads of BLAS, which survives a fork
        _serve(_socket.socket(fileno=channel))
    gc.enable()
    renew_random_seeds()
    if state[-1] != spare:  # an import has set a seed, which the fork has replaced
        random.setstate(state)
    if not os.read(gate, 1):
        os._exit(1)
    os.close(gate)
    die_with_parent(supervisor)
    signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)
    try:
        run(_new_main())
    except SystemExit as request:
        if request.code not in (None, 0):
            sys.last_value = request  # which tells collrt's exit handler not to finish pending calls
        raise

"""Reads requests from stdin, one JSON object a line, and answers each with how its forked ranks ended."""

import gc
import importlib
import json
import os
import signal
import sys
from pathlib import Path

RANK_SECONDS = 50


def fork_ranks(size, folder):
    """Returns this process's rank in a child, and the children's ids in the server."""
    children = []
    gc.freeze()  # or each child's collector would walk, and so copy, all of torch
    for rank in range(size):
        if (child := os.fork()) == 0:
            output = os.open(folder / f"output-{rank}", os.O_WRONLY | os.O_CREAT)
            os.dup2(output, 1)
            os.dup2(output, 2)
            signal.alarm(RANK_SECONDS)
            return rank, None
        children.append(child)
    return None, children


def serve(root):
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for number, line in enumerate(sys.stdin):
        request = json.loads(line)
        module = importlib.import_module(f"cases.{request['module']}")
        if "case" not in request:
            print(json.dumps(module.names()), file=answers, flush=True)
            continue
        case, size, folder = getattr(module, request["case"]), request["size"], root / str(number)
        folder.mkdir()
        rank, children = fork_ranks(size, folder)
        if children is None:
            return case, rank, size, folder
        statuses = [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]
        ranks = [
            (status, case.statuses.get(rank, 0), (folder / f"output-{rank}").read_text())
            for rank, status in enumerate(statuses)
        ]
        print(json.dumps(ranks), file=answers, flush=True)
    sys.exit()


# A rank runs from here, so that it ends as any program does: through Python's exit handlers.
case, rank, size, folder = serve(Path(sys.argv[1]))
os.chdir(folder)
case(rank, size)

"""Many jobs, each with one random fault at a random moment.

No rank may hang, crash or return a wrong result, and no process or name may be left. A job's shared memory is
anonymous once its name is gone, so it cannot outlive those. The seed fixes each job's calls, victim and
delay; `--first K --jobs 1` repeats job K.
"""

import argparse
import contextlib
import importlib
import itertools
import os
import random
import re
import signal
import sys
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

import collrt
from collrt._diagnostics.board import Board
from collrt._system import name_ranks, sweep_segments

sys.path.insert(0, str(Path(__file__).parents[1]))
from faults.chaos_trials import MpiTrial, PoolTrial, ShrinkTrial
from faults.forked_job import NEVER, ForkedJob, shared_numbers
from faults.traffic import COMPOSITE_KINDS, KINDS, AllTraffic

FAULTS = [
    "kill",
    "kill",
    "kill in start-up",
    "pause",
    "stop",
    "interrupt",
    "leave",
    "extra call",
    "wrong size",
]
SIZED_KINDS = [kind for kind in KINDS if kind not in ("barrier", "objects")]
STOP_TIMEOUT = 0.15

# Python can drop a Ctrl-C that comes as an import ends, so what ranks load on first use is loaded here.
for _module in ("heapq", "collrt._api.user_reductions"):
    importlib.import_module(_module)


class Trial:
    def __init__(self, seed, index):
        self.seed = f"{seed}/{index}"
        choices = random.Random(self.seed)
        self.fault = choices.choice(FAULTS)
        self.size = choices.choice([2, 3, 3, 4, 5, 7])
        self.victim = choices.randrange(self.size)
        self.ring_bytes = choices.choice([1 << 10, 1 << 10, 1 << 14, 1 << 17])
        self.single_copy = choices.choice("011")
        self.delay = choices.uniform(0, 0.01 if self.fault == "kill in start-up" else 0.04)
        self.pause = choices.choice([0.001, 0.02, 0.15])
        self.step = choices.randrange(30)
        # Only a launcher can tell the others of a rank that died before it had joined.
        self.launched = self.fault == "kill in start-up" or choices.random() < 0.5
        self.algorithm = choices.choice(
            ["auto", "auto", "auto", "oneshot", "twoshot", "tree", "chain", "chain"]
        )
        self.topology = choices.choice(["1x1", "1x2", "2x1", "2x2"])
        self.checked = shared_numbers(self.size)
        self.survivors = [rank for rank in range(self.size) if rank != self.victim]

    def __str__(self):
        return f"job {self.seed}: {self.fault}, rank {self.victim} of {self.size}, ring of {self.ring_bytes}"

    def program(self, job):
        warnings.filterwarnings("ignore", "an async call failed")
        world = collrt.init(timeout=STOP_TIMEOUT if self.fault == "stop" else NEVER)
        together, alone = random.Random(self.seed + " calls"), random.Random(f"{self.seed} {job.rank}")
        try:
            job.mark()
            for step in itertools.count():
                self._take_step(world, step, together, alone)
                if self.fault == "leave" and (job.rank, step) == (self.victim, self.step):
                    return
                if self.fault == "pause" and step % 4 == 0:
                    collrt.all_reduce(over := np.array(job.test_reached()))
                    if over:
                        return
        finally:
            with contextlib.suppress(collrt.CollectiveTimeoutError):  # the stopped rank may hold a lock
                collrt.shutdown()

    def _take_step(self, world, step, together, alone):
        odd = step == self.step and self.fault in ("extra call", "wrong size")
        kind = together.choice(SIZED_KINDS if odd else KINDS + COMPOSITE_KINDS)
        count = int(self.ring_bytes ** together.random())  # of 4 bytes each, so up to four rings
        members = together.sample(range(self.size), together.randint(1, self.size))
        group = world if odd or together.random() < 0.8 else collrt.new_group(members)
        if group.rank is None:
            return
        traffic = AllTraffic(group, alone.choice([np.empty, collrt.empty]), alone.random() < 0.3)
        if odd and self.fault == "extra call" and kind == "messages":
            kind = "barrier"  # a call against a message is a time-out, which "stop" covers
        if odd and world.rank == self.victim:
            if self.fault == "extra call":
                collrt.all_reduce(np.zeros(count))
            count += self.fault == "wrong size"
        traffic.run(kind, count, step)
        self.checked[world.rank] += 1
        if group is not world:
            group.close()

    def run(self):
        env = {"COLLRT_RING_BYTES": str(self.ring_bytes), "COLLRT_SINGLE_COPY": self.single_copy}
        env.update(COLLRT_ALGORITHM=self.algorithm, COLLRT_TOPOLOGY=self.topology)
        with contextlib.ExitStack() as stack:
            board = stack.enter_context(contextlib.closing(Board())) if self.launched else None
            env["COLLRT_BOARD"] = board.address if board else ""
            job = stack.enter_context(ForkedJob(self.program, self.size, env=env))
            self._strike(job, board)
            self._judge(job)
        if self.fault == "kill in start-up":
            sweep_segments()  # as the launcher does
        assert not os.path.exists(job.segment_path), "its name was left"

    def _strike(self, job, board):
        if self.fault in ("leave", "extra call", "wrong size"):
            return
        if self.fault != "kill in start-up":
            job.await_marks([self.victim])
        time.sleep(self.delay)
        if self.fault.startswith("kill"):
            job.signal(self.victim, signal.SIGKILL)
            returncode = job.returncode(self.victim)
            if board:
                board.record_exit(self.victim, returncode)
            return
        if self.fault == "interrupt":
            job.signal(self.victim, signal.SIGINT)
            return
        job.stop(self.victim)
        if self.fault == "pause":
            time.sleep(self.pause)
        else:
            for rank in self.survivors:
                job.returncode(rank)
        job.signal(self.victim, signal.SIGCONT)
        job.mark()

    def _gone_before_deadlock(self, error):
        """A receive from any rank outlasts its sender, and then the ranks that are left deadlock."""
        stuck = {int(rank) for rank in re.findall(r"\n  rank (\d+) waits for ", str(error))}
        gone = set(range(self.size)) - stuck
        if self.fault.startswith("kill") or " waits for any rank in " not in str(error) or not gone:
            return set()
        return gone if f"  already gone: {name_ranks(gone)}" in str(error).splitlines() else set()

    def _kind_of(self, error):
        return collrt.PeerLostError if self._gone_before_deadlock(error) else type(error)

    def _blames_victim(self, error):
        return f"rank {self.victim}" in str(error) or self.victim in self._gone_before_deadlock(error)

    def _judge(self, job):
        if self.fault == "pause":
            job.values()
            return
        allowed = {
            "stop": (collrt.CollectiveTimeoutError, collrt.PeerLostError),
            "extra call": (collrt.MismatchError, collrt.PeerLostError),
            "wrong size": (collrt.MismatchError, collrt.PeerLostError),
        }.get(self.fault, (collrt.PeerLostError,))
        failing = range(self.size) if len(allowed) > 1 else self.survivors
        if self.fault == "interrupt":
            job.error(self.victim, KeyboardInterrupt)
        elif self.fault == "leave":
            job.value(self.victim)
        for rank in failing:
            outcome = job.outcome(rank)
            assert outcome and self._kind_of(outcome.error) in allowed, (
                f"rank {rank}: {outcome and outcome.trace}"
            )
        errors = [job.outcome(rank).error for rank in failing]
        assert any(self._kind_of(error) is allowed[0] for error in errors), f"nobody saw the cause: {errors}"
        if len(allowed) == 1:
            assert any(map(self._blames_victim, errors)), f"wrong blame: {errors}"
        expected = [0] * self.size
        expected[self.victim] = -signal.SIGKILL if self.fault.startswith("kill") else 0
        assert (returncodes := [job.returncode(rank) for rank in range(self.size)]) == expected, returncodes


TRIALS = [*[Trial] * 7, PoolTrial, ShrinkTrial, MpiTrial]


def has_children():
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=0, help="the number of the first job")
    options = parser.parse_args()
    faults, failures, checked = Counter(), 0, 0
    start, descriptors = time.monotonic(), len(os.listdir("/proc/self/fd"))
    for index in range(options.first, options.first + options.jobs):
        trial = TRIALS[index % len(TRIALS)](options.seed, index)
        faults[trial.fault] += 1
        try:
            trial.run()
            assert not has_children(), "a process was left"
            assert len(os.listdir("/proc/self/fd")) == descriptors, "a descriptor was left"
        except Exception as error:
            failures += 1
            print(f"FAILED {trial}: {error}", flush=True)
        checked += int(trial.checked.sum())
    print(
        f"{options.jobs} jobs with seed {options.seed} in {time.monotonic() - start:.0f} s: {failures} failed"
    )
    print("faults:", ", ".join(f"{count} {fault}" for fault, count in sorted(faults.items())))
    print(f"{checked} results checked")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())

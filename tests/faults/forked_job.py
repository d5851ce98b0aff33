"""Ranks that are forked from the caller: real processes that need no launcher and start in milliseconds."""

import contextlib
import gc
import mmap
import os
import pickle
import select
import signal
import sys
import time
import traceback
from typing import NamedTuple

import numpy as np

import collrt
from collrt import _system
from collrt._platform.environment import Placement, fresh_job_name
from collrt._system import die_with_parent, segment_path

for _name in ("init", "empty"):  # loaded once here, not by every rank
    getattr(collrt, _name)

PATIENCE = 20  # after which a test gives up on a hang
NEVER = 3600  # a time-out that cannot be what ends a wait


class Outcome(NamedTuple):
    value: object
    error: BaseException | None
    trace: str


def eventually(condition, what="the condition"):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"{what} never came true"
        time.sleep(0.002)
    return result


def process_state(pid):
    with open(f"/proc/{pid}/stat") as status:
        return status.read().rpartition(") ")[2][0]


def shared_numbers(count):
    """Zeros that forked children share with their parent."""
    return np.frombuffer(mmap.mmap(-1, 8 * count), np.float64)


class ForkedJob:
    """Runs `program(job)` in each rank, between `init` and `shutdown` unless `join` is false.

    In a rank, `job.rank` is set. Marks are flags outside collrt, by which ranks and the test keep in step.
    """

    def __init__(self, program, size=3, *, join=True, env=None, ranks=None, name=None, **init_arguments):
        self.size, self.name, self.rank = size, name or fresh_job_name(), None
        self.pids, self._reports, self._outcomes, self._statuses = {}, {}, {}, {}
        self._marks = shared_numbers(size + 1)
        self._program, self._join, self._env, self._init_arguments = program, join, env or {}, init_arguments
        for rank in range(size) if ranks is None else ranks:
            self.start(rank)

    @property
    def segment_path(self):
        return self.segment_path_of(os.geteuid())

    def segment_path_of(self, uid):
        return segment_path(os.fsencode(self.name)).replace(f"-{os.geteuid()}-", f"-{uid}-")

    def start(self, rank):
        reader, writer = os.pipe()
        parent, pid = os.getpid(), os.fork()
        if pid == 0:
            try:
                die_with_parent(parent)
                self._be_rank(rank, writer)
                os._exit(0)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(70)
        os.close(writer)
        self.pids[rank], self._reports[rank] = pid, reader

    def _be_rank(self, rank, report):
        self.rank = rank
        gc.freeze()  # a finalizer of the parent's garbage would swallow a Ctrl-C
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for variable in [name for name in os.environ if name.startswith("COLLRT_")]:
            del os.environ[variable]
        os.environ.update({**Placement(self.name, rank, self.size).as_environment(), **self._env})
        try:
            if self._join:
                collrt.init(**{"timeout": NEVER, **self._init_arguments})
            outcome = Outcome(self._program(self), None, "")
        except BaseException as error:
            outcome = Outcome(None, error, traceback.format_exc())
        with open(report, "wb") as file:
            pickle.dump(outcome, file)
        collrt.shutdown()
        sys.stderr.flush()

    def mark(self, stage=1):
        self._marks[self.size if self.rank is None else self.rank] = stage

    def await_marks(self, ranks, stage=1):
        def reached(rank):
            if self._marks[rank] < stage and self.rank is None and self._has_ended(rank):
                assert self._marks[rank] >= stage, f"rank {rank} ended early: {self.outcome(rank)}"
            return self._marks[rank] >= stage

        eventually(lambda: all(map(reached, ranks)), f"stage {stage} on ranks {list(ranks)}")

    def all_reached(self, stage=1):
        return self._marks[: self.size].min() >= stage

    def test_reached(self, stage=1):
        return self._marks[self.size] >= stage

    def await_test(self, stage=1):
        """In a rank: stay out of collrt until the test has called `mark`."""
        eventually(lambda: self.test_reached(stage), f"the test's stage {stage}")

    def await_sleep(self, ranks, stage=1):
        """Until these ranks have passed their mark and sleep in whatever follows it."""
        self.await_marks(ranks, stage)
        for _ in range(3):
            time.sleep(0.003)
            eventually(lambda: all(process_state(self.pids[rank]) == "S" for rank in ranks), "sleep")

    def await_joined(self, rank, uid=None):
        """Until the rank waits in `init` for the others."""
        path = self.segment_path_of(uid or os.geteuid())

        def joined():
            with contextlib.suppress(FileNotFoundError), open(path, "rb") as segment:
                return _system.inspect_rendezvous(segment.fileno())[0][rank : rank + 1] == b"\1"

        eventually(joined, f"the arrival of rank {rank}")
        self.await_sleep([rank], stage=0)

    def signal(self, rank, number):
        os.kill(self.pids[rank], number)

    def stop(self, rank):
        """Until all of its threads have stopped."""

        def stopped():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # a thread has just ended
                return all(
                    process_state(task) in "TZ" for task in os.listdir(f"/proc/{self.pids[rank]}/task")
                )

        self.signal(rank, signal.SIGSTOP)
        eventually(stopped, "the stop")

    def _has_ended(self, rank):
        return bool(select.select([self._reports[rank]], [], [], 0)[0])

    def all_running(self):
        """Whether no rank's program has returned or raised yet."""
        return not any(map(self._has_ended, self.pids))

    def outcome(self, rank, patience=2 * PATIENCE):
        """None if the rank was killed before it had reported."""
        if rank not in self._outcomes:
            if not select.select([self._reports[rank]], [], [], patience)[0]:
                raise AssertionError(f"rank {rank} hangs")
            self._outcomes[rank] = None
            with (
                contextlib.suppress(EOFError, pickle.UnpicklingError),
                open(self._reports[rank], "rb", closefd=False) as file,
            ):
                self._outcomes[rank] = pickle.load(file)
        return self._outcomes[rank]

    def returncode(self, rank):
        def reaped():
            pid, status = os.waitpid(self.pids[rank], os.WNOHANG)
            if pid:
                self._statuses[rank] = os.waitstatus_to_exitcode(status)
            return pid

        if rank not in self._statuses:
            eventually(reaped, f"the end of rank {rank}")
        return self._statuses[rank]

    def value(self, rank):
        outcome = self.outcome(rank)
        assert outcome, f"rank {rank} ended with status {self.returncode(rank)}"
        assert outcome.error is None, f"rank {rank} failed:\n{outcome.trace}"
        return outcome.value

    def values(self):
        values = [self.value(rank) for rank in sorted(self.pids)]
        assert [self.returncode(rank) for rank in self.pids] == [0] * len(values)
        return values

    def error(self, rank, kind):
        """The message of the rank's exception, which must be of exactly this class."""
        outcome = self.outcome(rank)
        assert outcome, f"rank {rank} ended with status {self.returncode(rank)}"
        assert type(outcome.error) is kind, f"rank {rank}: {outcome.trace or outcome}"
        return str(outcome.error)

    def close(self):
        for rank, pid in self.pids.items():
            if rank not in self._statuses:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
            os.close(self._reports[rank])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

"""Further jobs of the chaos run: pools, survivors that shrink their group, and MPI programs."""

import itertools
import os
import random
import signal
import sys
import threading
import time

import numpy as np
from faults.forked_job import PATIENCE, ForkedJob, shared_numbers
from faults.traffic import COMPOSITE_KINDS, KINDS, AllTraffic, pattern

import collrt
from collrt._cli.launch import mpi

ERRORS = {"kill": collrt.PeerLostError, "exception": KeyError, "interrupt": KeyboardInterrupt}


def make_calls(seed, steps, fault=None, victim=None, delay=0):
    world, together = collrt.init(timeout=PATIENCE), random.Random(seed)
    if world.rank == victim and fault != "exception":
        target = (os.getpid(), signal.SIGKILL) if fault == "kill" else (os.getppid(), signal.SIGINT)
        threading.Timer(delay, os.kill, target).start()
    for step in itertools.count():
        if step == steps and fault is None:
            sys.calls_that_ended = getattr(sys, "calls_that_ended", 0) + 1
            return sys.calls_that_ended
        if (step, fault, world.rank) == (steps, "exception", victim):
            raise KeyError("the fault")
        AllTraffic(world).run(
            together.choice(KINDS + COMPOSITE_KINDS), int(20_000 ** together.random()), step
        )


class SeededTrial:
    def __init__(self, seed, index):
        self.seed = f"{seed}/{index}"
        self.choices = random.Random(self.seed)
        self.size = self.choices.choice([3, 4, 5, 7])
        self.checked = shared_numbers(self.size)

    def __str__(self):
        return f"job {self.seed}: {self.fault}, {self.size} ranks"


class PoolTrial(SeededTrial):
    """A pool meets two faults, and must work after each."""

    fault = "in a pool"

    def run(self):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with collrt.Pool(self.size) as pool:
            counts = pool.run(make_calls, self.seed, 2)
            for _ in range(2):
                fault, victim = self.choices.choice(list(ERRORS)), self.choices.randrange(self.size)
                steps, delay = self.choices.randrange(10), self.choices.uniform(0, 0.02)
                try:
                    pool.run(make_calls, self.seed, steps, fault, victim, delay)
                except BaseException as error:
                    assert type(error) is ERRORS[fault], f"{fault} on rank {victim}: {error!r}"
                    assert fault != "kill" or f"rank {victim} was killed" in str(error), error
                expected = [
                    1 if (fault, rank) == ("kill", victim) else 1 + counts[rank] for rank in range(self.size)
                ]
                try:
                    counts = pool.run(make_calls, self.seed, 5)
                except collrt.CollectiveError as error:
                    raise AssertionError(f"after {fault} on rank {victim}: {error!r}") from None
                assert counts == expected, f"the ranks' state is {counts} after {fault} on rank {victim}"
                self.checked += 5


class ShrinkTrial(SeededTrial):
    """One rank is killed, and others as soon as a survivor begins to shrink. The rest go on together."""

    fault = "kill during shrink"

    def run(self):
        first, *later = victims = self.choices.sample(
            range(self.size), self.choices.randint(2, self.size - 1)
        )
        survivors = tuple(rank for rank in range(self.size) if rank not in victims)
        shrinking = shared_numbers(1)

        def program(job):
            group = collrt.init()
            job.mark()
            while True:
                together = random.Random(f"{self.seed} {group.ranks}")
                try:
                    for step in range(5) if group.ranks == survivors else itertools.count():
                        AllTraffic(group).run(together.choice(KINDS), int(20_000 ** together.random()), step)
                        self.checked[job.rank] += 1
                    return collrt.all_gather_object(job.rank, group)
                except collrt.PeerLostError:
                    shrinking[0] = 1
                    group = collrt.shrink(group)

        with ForkedJob(program, self.size) as job:
            job.await_marks(range(self.size))
            time.sleep(self.choices.uniform(0, 0.01))
            job.signal(first, signal.SIGKILL)
            deadline = time.monotonic() + PATIENCE
            while not shrinking[0] and time.monotonic() < deadline:
                os.sched_yield()
            for victim in later:
                job.signal(victim, signal.SIGKILL)
                time.sleep(self.choices.uniform(0, 0.001))
            assert [job.value(rank) for rank in survivors] == [list(survivors)] * len(survivors)


class MpiTrial(SeededTrial):
    """A rank of an mpi4py program is killed. Every other gets an error, after right results only."""

    fault = "kill under MPI"

    def program(self, job):
        from mpi4py import MPI

        comm, together = MPI.COMM_WORLD.Dup(), random.Random(self.seed)
        rank, size = comm.rank, comm.size
        job.mark()
        try:
            for step in itertools.count():
                count, root = int(20_000 ** together.random()), together.randrange(size)
                every = np.stack([pattern(each, count, step) for each in range(size)])
                got, kind = np.zeros_like(every), together.randrange(8)
                if kind == 0:
                    comm.Iallreduce(every[rank], got[0]).Wait()
                    assert np.array_equal(got[0], every.sum(0, np.int32))
                elif kind == 1:
                    comm.Allgather(every[rank], got)
                    assert np.array_equal(got, every)
                elif kind == 2:
                    comm.Sendrecv(every[rank], (rank + 1) % size, recvbuf=got[0], source=(rank - 1) % size)
                    assert np.array_equal(got[0], every[rank - 1])
                elif kind == 3:
                    left, right = (rank - 1) % size, (rank + 1) % size
                    requests = [comm.Irecv(got[0], left), comm.Issend(every[rank], right)]
                    while not all(request.Test() for request in requests):
                        pass
                    assert np.array_equal(got[0], every[left])
                elif kind == 4:
                    ring = comm.Create_dist_graph_adjacent([(rank - 1) % size], [(rank + 1) % size])
                    ring.Neighbor_alltoall(every[rank], got[0])
                    ring.Free()
                    assert np.array_equal(got[0], every[rank - 1])
                elif kind == 5:
                    half = comm.Split(rank % 2)
                    half.Allreduce(every[rank], got[0])
                    half.Free()
                    assert np.array_equal(got[0], every[rank % 2 :: 2].sum(0, np.int32))
                elif kind == 6:
                    sending = comm.Isend(every[rank], (rank + 1) % size, tag=1)
                    while not comm.Iprobe(tag=1):
                        pass
                    comm.Recv(got[0], tag=1)
                    sending.Wait()
                    assert np.array_equal(got[0], every[rank - 1])
                else:
                    assert np.array_equal(comm.bcast(every[rank], root), every[root])
                self.checked[rank] += 1
        except MPI.Exception as error:
            return error.Get_error_class() == MPI.ERR_PROC_ABORTED, str(error)

    def run(self):
        victim = self.choices.randrange(self.size)
        with ForkedJob(self.program, self.size, join=False, env={"MPI4PY_LIBMPI": mpi.library()}) as job:
            job.await_marks(range(self.size))
            time.sleep(self.choices.uniform(0, 0.04))
            job.signal(victim, signal.SIGKILL)
            errors = [job.value(rank) for rank in range(self.size) if rank != victim]
            assert all(is_loss for is_loss, _ in errors), errors
            assert any(f"rank {victim}" in text for _, text in errors), f"wrong blame: {errors}"

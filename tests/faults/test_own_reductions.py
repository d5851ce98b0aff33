"""A rank that is lost inside the program's own reduction function."""

import os
import signal

import numpy as np
import pytest

import collrt


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_signal_in_the_function_ends_the_call_on_the_others(fork_job, number):
    def program(job):
        def add(a, b):
            if job.rank == 1:
                os.kill(os.getpid(), number)
                signal.pause()
            return a + b

        collrt.all_reduce(np.ones(6), add)

    job = fork_job(program)
    for rank in (0, 2):
        message = job.error(rank, collrt.PeerLostError)
        assert "rank 1" in message and "op=add" in message
    if number == signal.SIGINT:
        job.error(1, KeyboardInterrupt)

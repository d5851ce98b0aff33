"""What is particular to the algorithms of large groups: their settings, memory, and errors."""

import os

import pytest
from faults.open_files import open_files
from faults.traffic import Traffic

import collrt

TREE = {"COLLRT_ALGORITHM": "tree", "COLLRT_TOPOLOGY": "2x1"}


def arena_bytes():
    return max(status.st_blocks * 512 for status in open_files("collrt").values())


@pytest.mark.parametrize(
    "size", [12, pytest.param(64, marks=pytest.mark.slow), pytest.param(256, marks=pytest.mark.slow)]
)
def test_small_calls_reserve_little_shared_memory(fork_job, size):
    def program(job):
        traffic, sizes = Traffic(collrt.init()), []
        for kind, count in [("all_reduce", 65), ("all_to_all_single", 2)]:
            traffic.run(kind, count, 0)
            collrt.barrier()
            sizes.append(arena_bytes())
            collrt.barrier()
        return sizes

    after_reduction, after_exchange = fork_job(program, size).values()[0]
    assert 16 << 10 <= after_reduction / size <= after_exchange / size <= 128 << 10


def test_the_ranks_agree_on_one_rank_s_settings(fork_job):
    def program(job):
        os.environ.update(
            COLLRT_ALGORITHM=["chain", "twoshot", "tree"][job.rank], COLLRT_TOPOLOGY=f"{job.rank + 1}x1"
        )
        Traffic(collrt.init()).run_all(3000)
        collrt.barrier()

    fork_job(program, join=False).values()


@pytest.mark.parametrize(("name", "value"), [("COLLRT_ALGORITHM", "ring"), ("COLLRT_TOPOLOGY", "2x0")])
def test_a_bad_setting_is_refused(fork_job, name, value):
    assert f"{name} is '{value}'" in fork_job(lambda job: None, 1, env={name: value}).error(0, ValueError)


def test_a_time_out_in_a_tree_names_the_absent_rank(fork_job):
    def program(job):
        group = collrt.new_group(range(4), timeout=0.2 if job.rank == 0 else 600)
        job.mark()
        if job.rank == 2:
            return job.await_test(2)
        if job.rank == 0:
            job.await_test()
        collrt.barrier(group)

    job = fork_job(program, 4, env=TREE)
    job.await_sleep([1, 3])
    job.mark()
    for rank in (0, 1, 3):
        assert "waiting for rank 2\n" in job.error(rank, collrt.CollectiveTimeoutError)

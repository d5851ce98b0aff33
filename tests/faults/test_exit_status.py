"""A job that has failed ends, and says so with its status."""

import pytest


@pytest.mark.parametrize("ending", ["", "collrt.shutdown()", "group.close()"])
def test_a_failure_that_nobody_saw_fails_the_job(launch, ending):
    result = launch(
        "-n 2",
        f"""
        collrt.init()
        group = collrt.new_group([0, 1])
        collrt.all_reduce(np.ones(3 + rank), group=group, async_op=True)
        {ending}
        """,
    )
    assert result.returncode == 1 and "nobody waited for it" in result.stderr


def test_a_receive_that_nothing_was_sent_to_only_warns(launch):
    result = launch("-n 2", "collrt.init(); collrt.irecv(np.ones(1), 1 - rank)")
    assert result.returncode == 0 and "nobody waited for it" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["sys.exit('no data')", "1 / 0"])
def test_a_failed_rank_ends_the_job_although_its_thread_waits(launch, ending):
    result = launch(
        "-n 2",
        f"""
        import threading
        collrt.init()
        if rank == 0:
            threading.Thread(target=collrt.recv, args=(np.ones(1), 1)).start()
            {ending}
        time.sleep(600)
        """,
    )
    assert result.returncode == 1

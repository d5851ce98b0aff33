"""What the ranks of the tests across hosts run: python programs.py NAME."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np

import collrt

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
from backends.hosts import checks
from backends.hosts.testbed import bytes_on_link

TIMEOUT = 4


def say(text):
    os.write(1, f"{text}\n".encode())


def interface():
    """On hosts of 2 and 3 ranks."""
    world = collrt.init(timeout=60)
    for check in checks.ALL:
        check([0, 0, 1, 1, 1])
        collrt.barrier()
    array = np.ones(4 << 20, np.float32)
    for call, args, crossings in [
        (collrt.all_reduce, [array], 2),
        (collrt.all_gather, [array[: 5 << 19], array[: 1 << 19].copy()], 5 / 8),
        (collrt.broadcast, [array, 1], 1),
    ]:
        before = bytes_on_link()
        collrt.barrier()
        call(*args)
        collrt.barrier()
        ratio = (bytes_on_link() - before) / array.nbytes / crossings
        collrt.barrier()
        assert 1 <= ratio < 1.15, (call, ratio)
    if (child := os.fork()) == 0:
        try:
            collrt.barrier(world)
        except RuntimeError:
            world.close()
            os._exit(0)
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    collrt.barrier()
    collrt.shutdown()
    assert collrt.init().size == 5 and collrt.all_gather_object(world.rank) == list(range(5))
    collrt.shutdown()
    time.sleep(0.1)
    assert [thread.name for thread in threading.enumerate() if "collrt" in thread.name] == []
    say("passed")


def _reduce_until_it_fails(after_first_call):
    world, array = collrt.init(timeout=60), np.zeros(1 << 18, np.float32)
    collrt.all_reduce(array)
    collrt.init(timeout=TIMEOUT)
    after_first_call(world.rank)
    while True:
        try:
            collrt.all_reduce(array)
        except collrt.CollectiveError as error:
            say(f"failed with {type(error).__name__}: {error}")
            time.sleep(1.5)  # launchers stop the others as soon as one rank exits
            raise


def endless():
    _reduce_until_it_fails(lambda rank: say("running"))


def killed():
    _reduce_until_it_fails(lambda rank: rank == int(sys.argv[2]) and os.kill(os.getpid(), signal.SIGKILL))


def leaves_early():
    _reduce_until_it_fails(lambda rank: rank == 3 and sys.exit())


def interrupted():
    world = collrt.init(timeout=60)
    if world.rank == 0:
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.5)
    try:
        collrt.recv(np.empty(1), 4) if world.rank >= 2 else collrt.barrier()
    except (KeyboardInterrupt, collrt.PeerLostError) as error:
        say(f"{type(error).__name__}: {error}")


def beside_mpi():
    """As under srun, in a program that makes MPI calls of its own and finalizes MPI itself."""
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    for name in ("OMPI_COMM_WORLD_RANK", "MPI_LOCALNRANKS"):
        os.environ.pop(name, None)
    os.environ.update(
        SLURM_STEP_ID="0", SLURM_PROCID=str(comm.rank), SLURM_STEP_NUM_TASKS="5", SLURM_STEP_NUM_NODES="2"
    )
    collrt.init(timeout=60)
    total = np.array([comm.rank])
    work = collrt.all_reduce(total, async_op=True)
    assert comm.allreduce(comm.rank) == work.result()[0][0] == 10
    MPI.Finalize()
    time.sleep(0.1)
    say("passed")


def ddp():
    """Training on shards gives every rank the same weights, and those of one process on the whole batch."""
    import copy

    import torch
    import torch.distributed as dist

    import collrt.torch  # noqa: F401 (it registers the backend)

    dist.init_process_group("collrt")
    rank, size = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    alone = torch.nn.Sequential(torch.nn.Linear(64, 512), torch.nn.Tanh(), torch.nn.Linear(512, 1)).double()
    together = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(alone), bucket_cap_mb=0.01)
    inputs = torch.randn(8 * size, 64, dtype=torch.float64)
    targets, before = inputs[:, :1].sin(), bytes_on_link()
    for model, rows in ((alone, slice(None)), (together, slice(rank, None, size))):
        optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.01), []
        for _ in range(20):
            optimizer.zero_grad()
            losses.append(torch.nn.functional.mse_loss(model(inputs[rows]), targets[rows]))
            losses[-1].backward()
            optimizer.step()
        assert losses[-1] < losses[0]
    weights, expected = (
        torch.nn.utils.parameters_to_vector(m.parameters()).detach() for m in (together, alone)
    )
    torch.testing.assert_close(weights, expected)
    everyones = [torch.empty_like(weights) for _ in range(size)]
    dist.all_gather(everyones, weights)
    assert all(torch.equal(weights, other) for other in everyones)
    assert bytes_on_link() - before > 20 * weights.nbytes
    dist.destroy_process_group()
    say("passed")


if __name__ == "__main__":
    globals()[sys.argv[1]]()

"""Idle threads and a second library do not hide a deadlock, and a thread that can still act prevents one."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest

import collrt
from collrt._cli.launch import mpi

MPI_PRELUDE = "from mpi4py import MPI; comm = MPI.COMM_WORLD\n"
STUCK = ["parked", "receiving", "alone", "alone_with_a_timer", "ending_without_a_send"]
ABLE = [
    *("sleeping", "computing", "reading", "awaiting_a_child", "timed_wait"),
    *("shared_semaphore", "alarm", "sending_to_itself"),
]


@pytest.mark.slow
def test_the_threads_of_a_c_program(tmp_path):
    program, source = tmp_path / "deadlocks", Path(__file__).with_name("deadlocks.c")
    subprocess.run(["cc", "-pthread", source, mpi.library(), "-o", program], check=True)

    def run(kind):
        launcher = [sys.executable, "-m", "collrt", "--mpi", "--no-python", "-n", "2"]
        done = subprocess.run(
            [*launcher, "--timeout", "50", program, kind], stdin=subprocess.DEVNULL, capture_output=True
        )
        return done.returncode, b"deadlock: " in done.stdout

    with ThreadPoolExecutor(len(STUCK + ABLE)) as pool:
        outcomes = dict(zip(STUCK + ABLE, pool.map(run, STUCK + ABLE), strict=True))
    assert outcomes == dict.fromkeys(STUCK, (3, True)) | dict.fromkeys(ABLE, (0, False))


def test_a_cycle_through_both_libraries_beside_idle_threads(launch, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    body = """
from concurrent.futures import ThreadPoolExecutor
(pool := ThreadPoolExecutor()).submit(int).result()
collrt.init()
collrt.barrier() if rank else comm.Barrier()
"""
    done = launch("--mpi -n 2", MPI_PRELUDE + body)
    assert done.returncode == 1
    assert "rank 0 waits for rank 1 in MPI_Barrier" in done.stderr
    assert "rank 1 waits for rank 0 in barrier at " in done.stderr


@pytest.mark.slow
def test_an_async_call_of_the_other_library_keeps_a_wait_open(launch):
    """Rank 1 seems to wait for rank 0 and the reverse, until rank 2 lets the barriers through."""
    body = """
collrt.init()
if rank == 0:
    pending = collrt.barrier(async_op=True)
    assert comm.recv(source=1) == "go"
elif rank == 1:
    collrt.barrier()
    comm.send("go", 0)
else:
    time.sleep(4)
    collrt.barrier()
"""
    done = launch("--mpi -n 3", MPI_PRELUDE + body)
    assert done.returncode == 0, done.stderr


LIBRARIES = {
    "torch": """
import torch, torch.distributed as dist
torch.set_num_threads(3)
x = torch.ones(300, 300, requires_grad=True)
(x @ x).sum().backward()
dist.init_process_group("gloo")
""",
    "jax": """
import jax
address = f"127.0.0.1:{os.environ['MASTER_PORT']}"
options = {"coordinator_bind_address": address, "cluster_detection_method": "deactivate"}
jax.distributed.initialize(address, 2, rank, **options)
(jax.numpy.ones((300, 300)) @ jax.numpy.ones((300, 300))).block_until_ready()
""",
}


@pytest.mark.slow
@pytest.mark.parametrize("library", LIBRARIES)
def test_the_service_threads_of_a_library(launch, monkeypatch, library):
    if not find_spec(library):
        pytest.skip(f"needs {library}")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    body = """
# Code of the program around the nearest multiples of 4 GiB, where half-overwritten pointers point.
import ctypes, mmap
libc, MAP_FIXED_NOREPLACE = ctypes.CDLL(None), 0x100000
for step in 0, 1:
    edge = (ctypes.cast(libc.mmap, ctypes.c_void_p).value >> 32) + step << 32
    start = ctypes.c_void_p(edge - mmap.PAGESIZE)
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANON | MAP_FIXED_NOREPLACE
    libc.mmap(start, ctypes.c_size_t(2 * mmap.PAGESIZE), mmap.PROT_EXEC, flags, -1, ctypes.c_long(0))
try:
    comm.recv(source=1 - rank)
except MPI.Exception as error:
    print(error, flush=True)
os._exit(0)
"""
    done = launch("--mpi -n 2", MPI_PRELUDE + LIBRARIES[library] + body)
    assert "deadlock: " in done.stdout, done.stderr


@pytest.mark.slow
def test_shrinks_of_two_groups_in_opposite_orders(launch):
    body = """
collrt.init()
groups = [collrt.new_group([0, 1, 2]), collrt.new_group([0, 1, 3])]
if rank < 2:
    try:
        collrt.shrink(groups[rank])
    except collrt.CollectiveTimeoutError as error:
        print(error)
    for group in groups:
        collrt.barrier(repaired := collrt.shrink(group))
        assert repaired.ranks == (0, 1)
"""
    done = launch("-n 4", body)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("rank 0 waits for rank 1 in shrink at ") == 2


@pytest.mark.slow
def test_the_defaults_of_a_larger_machine(launch, monkeypatch):
    for name in [name for name in os.environ if name.endswith("_NUM_THREADS")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("COLLRT_CPUS", "96")
    body = """
assert os.environ["OMP_NUM_THREADS"] == "32"
collrt.init()
for count in 3, 30_000, 3_000_000:
    values = np.random.default_rng(count).integers(1000, size=(3, count))
    collrt.all_reduce(total := values[rank].copy())
    collrt.all_gather(gathered := np.empty_like(values), values[rank])
    comm.Sendrecv(values[rank], (rank + 1) % 3, recvbuf=(left := np.empty_like(total)))
    assert (total == values.sum(0)).all() and (gathered == values).all() and (left == values[rank - 1]).all()
np.ones((300, 300)) @ np.ones((300, 300))
comm.recv(source=(rank + 1) % 3)
"""
    done = launch("--mpi -n 3", MPI_PRELUDE + body)
    assert done.returncode == 1 and "deadlock: " in done.stderr, done.stderr


@pytest.mark.slow
def test_the_status_shows_a_wait_in_both_libraries_jobs(launch):
    body = """
from collrt._cli import status
from faults.forked_job import eventually
collrt.init()
def rows():
    jobs = [job for job in status.find_jobs() if os.getpid() in [each.pid for each in job.ranks]]
    return [(job.ranks[0].state, job.ranks[0].awaited, "MPI_Barrier" in job.ranks[0].call) for job in jobs]
if rank:
    eventually(lambda: rows() == [("waiting", {1}, True)] * 2)
comm.Barrier()
"""
    done = launch("--mpi -n 2", MPI_PRELUDE + body)
    assert done.returncode == 0, done.stderr


@pytest.mark.collrt(1)
def test_shrink_keeps_nothing():
    def allocated_after(rounds):
        for _ in range(rounds):
            collrt.shrink().close()
        return sys.getallocatedblocks()

    before = allocated_after(2500)  # Python keeps up to 2,000 freed tuples
    assert allocated_after(500) - before < 100

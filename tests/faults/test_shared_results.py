"""Large results are written once and shared, and still behave as every rank's own array."""

import ctypes
import os
import resource
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from faults.confinement import mount_private_tmpfs
from faults.forked_job import PATIENCE, ForkedJob

import collrt
from collrt import functional as F
from collrt import jagged
from collrt.sharding import Mesh, Shard, ShardedArray, Sharding

SMALL_RING = {"COLLRT_RING_BYTES": "4096"}  # the thresholds scale with it
COUNT = 30_000
MIB = 1 << 20


def mappings():
    lines = Path("/proc/self/maps").read_text().splitlines()
    return [line.split() for line in lines if "collrt-result" in line]


def file_of(array):
    """The inode of the shared block that holds the array, or None."""
    for span, _, _, _, inode, *_ in mappings():
        low, high = (int(address, 16) for address in span.split("-"))
        if low <= array.ctypes.data < high:
            return inode
    return None


def values(seed, rank, count=COUNT, dtype=np.float32):
    return np.random.default_rng([seed, rank]).integers(0, 1000, count).astype(dtype)


def reduced(seed, rank, size, dtype=np.float32, step=1):
    every = [(values(seed, member, COUNT + 3) / 7).astype(dtype)[::step] for member in range(size)]
    return F.all_reduce(every[rank]).wait(), sum(every[1:], every[0])


def broadcast(seed, rank, size, dtype=np.float32, step=1):
    every = [values(seed, member, dtype=dtype)[::step] for member in range(size)]
    return F.broadcast(every[rank], seed % size).wait(), every[seed % size]


def gathered(seed, rank, size, dtype=np.float32, step=1):
    lengths = [COUNT, 3, *[COUNT // 3] * size]  # one travels in its envelope
    every = [values(seed, member, lengths[member], dtype)[::step] for member in range(size)]
    return F.all_gather(every[rank]).wait(), np.concatenate(every)


def exchanged(seed, rank, size, dtype=np.float32, step=1):
    table = np.array([np.roll([COUNT, 2, *[999] * (size - 2)], member + seed) for member in range(size)])
    every = [values(seed, member, table[member].sum(), dtype)[::step] for member in range(size)]
    pieces = [np.split(sent, np.cumsum(row))[rank] for sent, row in zip(every, table, strict=True)]
    return F.all_to_all_single(every[rank], None, table[rank]).wait(), np.concatenate(pieces)


def in_objects(seed, rank, size, dtype=np.float32, step=1):
    sent = {"text": "x" * 9000, "arrays": [values(seed + k, rank, dtype=dtype)[::step] for k in range(3)]}
    result = collrt.all_gather_object(sent)[-1]
    assert result["text"] == sent["text"]
    return result["arrays"][1], values(seed + 1, size - 1, dtype=dtype)[::step]


def in_one_object(seed, rank, size, dtype=np.float32, step=1):
    result = collrt.broadcast_object([values(seed, rank, dtype=dtype)[::step]], 1)[0]
    return result, values(seed, 1, dtype=dtype)[::step]


def assembled(seed, rank, size, dtype=np.float32, step=1):
    whole = values(seed, 0, 101 * 302, dtype).reshape(101, -1)
    sharding = Sharding(Mesh((size,), ("x",)), [Shard(seed % 2)])
    cut = -(-whole.shape[seed % 2] // size)
    local = whole.swapaxes(0, seed % 2)[rank * cut : (rank + 1) * cut].swapaxes(0, seed % 2)
    return np.asarray(ShardedArray.from_local(local, sharding).full()), whole


CALLS = [reduced, broadcast, gathered, exchanged, in_objects, in_one_object, assembled]


def check_all(rank, size, shared, seed=0):
    for call in CALLS:
        result, expected = call(seed, rank, size)
        assert result.tobytes() == expected.tobytes(), call
        copies = call is in_one_object and (rank == 1 or size == 2)
        assert bool(file_of(result)) == (shared and not copies), call


@pytest.mark.parametrize("size", [2, 3, 5])
def test_results_are_shared_and_right(fork_job, size):
    def program(job):
        for seed in range(3):
            check_all(job.rank, size, True, seed)
        for call in CALLS:
            for dtype, step in (">f8", 1), (np.int32, -1):
                np.testing.assert_array_equal(*call(1, job.rank, size, dtype, step))
        every = [values(0, member) for member in range(size)]
        offsets = np.arange(0, COUNT + 1, 2)
        batch = jagged.JaggedArray(every[job.rank], offsets)
        for result in jagged.all_gather(batch), jagged.all_to_all(batch, [len(batch) // size] * size):
            assert np.array_equal(result.offsets, np.arange(0, len(result.values) + 1, 2))
        assert np.array_equal(result.values, np.concatenate([np.split(x, size)[job.rank] for x in every]))
        assert np.array_equal(F.gather(every[job.rank], 1), np.concatenate(every) if job.rank == 1 else [])
        objects = collrt.gather_object([every[job.rank], every[0]], 0)
        assert job.rank or np.array_equal(objects, [[x, every[0]] for x in every])
        pair = F.all_gather_coalesced([every[job.rank], every[job.rank][:5]])
        assert np.array_equal(pair[1], np.concatenate([x[:5] for x in every])) and file_of(pair[0].wait())

    fork_job(program, size, env=SMALL_RING).values()


def test_a_write_is_seen_by_no_other_rank_and_no_later_result(fork_job):
    def program(job):
        for call in CALLS:
            kept = []
            for seed in range(6):
                result, expected = call(seed, job.rank, 3)
                np.testing.assert_array_equal(result, expected)
                result.flat[job.rank :: 5000] = expected.flat[job.rank :: 5000] = -1 - job.rank
                collrt.barrier()
                if seed % 4 == job.rank:  # the ranks keep different ones
                    kept.append((result, expected))
                for pair in [(result, expected), *kept]:
                    np.testing.assert_array_equal(*pair)

    fork_job(program, env=SMALL_RING).values()


def test_a_loop_reuses_its_blocks_and_copies_once_it_overwrites_them(fork_job):
    def program(job):
        x = values(0, job.rank)
        assert len({file_of(F.all_reduce(x).wait()) for _ in range(10)} - {None}) == 1
        shared = []
        for _ in range(40):
            result = F.all_reduce(x).wait()
            shared.append(bool(file_of(result)))
            result += job.rank == 2
            if job.rank == 2:
                result[:] = 0
        assert 0 < sum(shared) < 10

    fork_job(program, env=SMALL_RING).values()


def test_inputs_may_change_at_once_and_in_place_calls_match(fork_job):
    def program(job):
        every = [values(0, member) for member in range(3)]
        time.sleep(0.03 * job.rank)
        x = every[job.rank].copy()
        results = [F.all_reduce(x), F.broadcast(x, 0), F.all_gather(x), F.all_to_all_single(x)]
        assert results[0].shape == results[1].shape == x.shape
        x[:] = 0
        pieces = np.concatenate([np.split(sent, 3)[job.rank] for sent in every])
        for result, expected in zip(
            results, [sum(every), every[0], np.concatenate(every), pieces], strict=True
        ):
            np.testing.assert_array_equal(result, expected)
        for name, argument, expected in (
            ("all_reduce", "sum", sum(every)),
            ("broadcast", 1, every[1]),
            ("broadcast", 2, every[2]),
        ):
            x = every[job.rank].copy()
            result = getattr(collrt if job.rank == 1 else F, name)(x, argument)
            np.testing.assert_array_equal(x if result is None else result, expected)
        with pytest.raises(collrt.MismatchError, match=r"functional.all_reduce float32 \(30000,\) sum"):
            F.all_reduce(x[: 5 if job.rank == 1 else None]).wait()

    fork_job(program, env=SMALL_RING).values()


def test_a_forked_child_keeps_its_results_and_its_writes(fork_job):
    def program(job):
        pairs = [call(0, job.rank, 3) for call in CALLS]
        reused, announce = os.pipe()
        if job.rank == 2 and (child := os.fork()) == 0:
            try:
                pairs[0][0][7] = pairs[0][1][7] = -1
                os.read(reused, 1)
                os._exit(not all(np.array_equal(*pair) for pair in pairs))
            finally:
                os._exit(2)
        for result, expected in pairs:
            assert np.array_equal(result, expected)
            result.flat[0] = -2
        del pairs, result
        for seed in range(1, 4):
            check_all(job.rank, 3, True, seed)
        collrt.shutdown()
        os.write(announce, b"!")
        assert job.rank != 2 or os.waitpid(child, 0)[1] == 0

    fork_job(program, env=SMALL_RING).values()


def test_results_outlive_a_dead_peer_and_their_memory_goes_back(fork_job):
    def program(job):
        pairs = [call(0, job.rank, 3) for call in CALLS]
        check_all(job.rank, 3, True, 1)
        collrt.barrier()
        job.mark()
        if job.rank == 0:  # it made the files
            time.sleep(PATIENCE)
        with pytest.raises(collrt.PeerLostError):
            F.all_reduce(values(0, 0)).wait()
        collrt.shutdown()
        owner = pairs[0][0]
        assert owner.flags.owndata and owner.flags.writeable and all(np.array_equal(*pair) for pair in pairs)
        owner.resize(2 * COUNT, refcheck=False)
        assert np.array_equal(owner[:COUNT], pairs[0][1][:COUNT])
        del pairs
        return mappings()

    job = fork_job(program, env=SMALL_RING)
    job.await_marks(range(3))
    job.signal(0, signal.SIGKILL)
    assert job.value(1) == job.value(2) == []


@pytest.mark.parametrize(("rank", "limit"), [(0, resource.RLIMIT_FSIZE), (1, resource.RLIMIT_NOFILE)])
def test_a_call_copies_when_one_rank_gets_no_shared_memory(fork_job, rank, limit):
    def program(job):
        check_all(job.rank, 3, True)  # which imports all, and leaves idle blocks that are too small
        every = [values(0, member, 20 * COUNT) for member in range(3)]
        x, usual = every[job.rank], resource.getrlimit(limit)
        if job.rank == rank:
            resource.setrlimit(limit, (0 if limit == resource.RLIMIT_NOFILE else 8 * COUNT, usual[1]))
        results = [F.all_reduce(x), F.broadcast(x, 1), F.all_gather(x), F.all_to_all_single(x)]
        results = [result.wait() for result in results]
        resource.setrlimit(limit, usual)
        pieces = np.concatenate([np.split(sent, 3)[job.rank] for sent in every])
        for result, expected in zip(
            results, [sum(every), every[1], np.concatenate(every), pieces], strict=True
        ):
            assert np.array_equal(result, expected) and not file_of(result)

    fork_job(program, env=SMALL_RING).values()


@pytest.mark.slow
def test_locked_memory_does_not_freeze_an_old_result(fork_job):
    def program(job):
        check_all(job.rank, 3, True)
        for span, permissions, *_ in mappings():
            low, high = (int(address, 16) for address in span.split("-"))
            if permissions.endswith("p"):  # locking copies every page
                assert ctypes.CDLL(None).mlock(ctypes.c_void_p(low), ctypes.c_size_t(high - low)) == 0
        for call in CALLS:
            np.testing.assert_array_equal(*call(3, job.rank, 3))

    fork_job(program, env=SMALL_RING).values()


@pytest.mark.slow
def test_results_need_no_room_in_dev_shm(fork_job):
    def program(job):
        if job.rank == 0:
            space = os.statvfs("/dev/shm")
            Path("/dev/shm/filler").write_bytes(bytes(space.f_bavail * space.f_frsize))
        collrt.barrier()
        check_all(job.rank, 3, True)

    def container(_):
        mount_private_tmpfs("/dev/shm", "size=1m")
        with ForkedJob(program, env=SMALL_RING) as job:
            job.values()

    fork_job(container, 1, join=False).values()


def proportional_bytes():
    """A page that n processes map counts for a n-th."""
    return int(Path("/proc/self/smaps_rollup").read_text().split("Pss:")[1].split()[0]) << 10


@pytest.mark.slow
def test_eight_ranks_hold_one_copy_of_a_gather_and_give_it_back(fork_job):
    def growth(since):
        collrt.barrier()
        return sum(collrt.all_gather_object(proportional_bytes() - since))

    def program(job):
        x = np.full(32 * MIB, job.rank, np.uint8)
        collrt.barrier()
        before = proportional_bytes()
        time.sleep(0.5 * (job.rank == 7))  # so the others copy their inputs
        result = F.all_gather(x).wait()
        assert result.reshape(8, -1).max(1).tolist() == result.reshape(8, -1).min(1).tolist() == [*range(8)]
        collrt.barrier()
        held = growth(before)
        del result
        return held, mappings()

    for held, left in fork_job(program, 8).values():
        assert 200 * MIB < held < 400 * MIB and not left

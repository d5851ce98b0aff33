"""Arrays in shared memory. The conformance suite has the results of calls on them."""

import contextlib
import os
import pickle
import random
import resource
import threading

import numpy as np
import pytest
from conformance import oracle
from conformance.layouts import NUMPY_LAYOUTS, DLPackOnly, Placed
from faults.open_files import open_files

import collrt
from collrt._api import shared_arrays

MIB = 1 << 20


def mapping_of(array):
    """The inode and the name of what is mapped where the array lies."""
    with open("/proc/self/maps") as file:
        for span, _, _, _, inode, *name in map(str.split, file):
            start, end = (int(part, 16) for part in span.split("-"))
            if start <= array.ctypes.data < end:
                return int(inode), " ".join(name)
    raise AssertionError("the array is not mapped")


def is_shared(array):
    return "collrt" in mapping_of(array)[1]


def bytes_held():
    sizes = {status.st_ino: status.st_blocks * 512 for status in open_files("collrt-heap").values()}
    return sum(sizes.values())


@pytest.mark.parametrize("shape", [(), 0, 5, (2, 0), (300, 301)])
@pytest.mark.parametrize("dtype", [float, ">i2", "U3", [("a", "u1"), ("b", "f8")]])
def test_they_are_ordinary_arrays_and_need_no_init(shape, dtype):
    collrt.empty(shape, dtype).fill(7)
    array, model = collrt.zeros(shape, dtype), np.zeros(shape, dtype)
    assert type(array) is np.ndarray and is_shared(array)
    assert (array.shape, array.dtype, array.flags) == (model.shape, model.dtype, model.flags)
    assert array.tobytes() == pickle.loads(pickle.dumps(array)).tobytes() == model.tobytes()
    assert not is_shared(array.copy())


def test_bad_arguments_leave_numpys_allocator_as_it_was():
    for shape, dtype, error in [(3, object, TypeError), (-1, float, ValueError), (1.5, float, TypeError)]:
        with pytest.raises(error):
            collrt.empty(shape, dtype)
    assert not is_shared(np.empty(MIB))


@pytest.mark.collrt(1)
def test_memory_goes_back_with_the_last_view():
    before = bytes_held()
    view = collrt.zeros(32 * MIB, np.uint8)[5:9]
    assert bytes_held() - before >= 32 * MIB
    del view
    assert bytes_held() == before


@pytest.mark.collrt(3)
def test_memory_that_peers_have_used_goes_back_and_is_safe_to_reuse():
    before = bytes_held()
    for turn in range(6):
        array = collrt.empty((turn % 3 + 1) * MIB, np.int32)
        array.fill(turn + collrt.get_rank())
        collrt.all_reduce(array)
        assert (array == 3 * turn + 3).all()
        del array
    collrt.barrier()
    assert bytes_held() == before


@pytest.mark.collrt(3)
def test_a_sender_may_overwrite_its_array_as_soon_as_the_call_returns():
    rank, array, table = collrt.get_rank(), collrt.empty(50_000, int), collrt.empty((3, 50_000), int)
    for turn in range(30):
        array.fill(turn + rank)
        collrt.all_gather(table, array)
        array.fill(-1 if rank else turn)
        assert (turn + np.arange(3) == table.T).all()
        collrt.broadcast(array, 0)
        assert rank == 0 or (array == turn).all()
        array.fill(-2)


def test_blocks_never_overlap_whatever_the_order_of_freeing():
    rng, live = np.random.default_rng(0), {}
    for mark in range(1, 600):
        array = collrt.zeros(int(2 ** rng.uniform(0, 19.5)), np.int32)
        assert not array.any()
        array.fill(mark)
        live[int(rng.integers(40))] = mark, array
    assert all((array == mark).all() for mark, array in live.values())


@pytest.mark.collrt(1)
def test_exhaustion_raises_memory_error_and_the_heap_goes_on():
    with pytest.raises(MemoryError):
        collrt.empty(1 << 46, np.uint8)
    resource.setrlimit(resource.RLIMIT_FSIZE, (64 * MIB, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
    with pytest.raises(MemoryError):
        collrt.zeros(128 * MIB, np.uint8)
    with collrt.shared_allocations(), pytest.raises(MemoryError):
        np.ones(128 * MIB, np.uint8)
    assert collrt.zeros(MIB).sum() == 0


def test_shared_allocations_take_large_arrays_of_this_thread_until_the_block_ends():
    elsewhere = []
    with contextlib.suppress(KeyError), collrt.shared_allocations():
        with collrt.shared_allocations():
            small = np.ones(10)
        large = np.arange(100_000) * 2
        thread = threading.Thread(target=lambda: elsewhere.append(np.ones(100_000)))
        thread.start()
        thread.join()
        raise KeyError
    assert is_shared(large)
    assert not any(map(is_shared, [small, elsewhere[0], large + 1]))
    large.resize(300_000, refcheck=False)
    np.testing.assert_array_equal(large, np.pad(np.arange(100_000) * 2, (0, 200_000)))


@pytest.mark.collrt(2)
def test_a_forked_child_cannot_change_or_free_its_parents_arrays():
    array = collrt.empty(100_000, int)
    array.fill(collrt.get_rank() + 1)
    if (child := os.fork()) == 0:
        try:
            saw_it = array.sum() == 100_000 * array[0] > 0
            array[:50_000] = -1
            del array
            own = collrt.empty(100_000, int)
            own.fill(-2)
            os._exit(0 if saw_it and is_shared(own) and not collrt.is_initialized() else 1)
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    collrt.all_reduce(array)
    assert (array == 3).all()


def test_spawned_ranks_may_each_use_an_array_of_the_callers():
    array = collrt.zeros(100_000, int)

    def program():
        array[...] += collrt.get_rank() + 1
        collrt.all_reduce(array)
        return set(array.tolist())

    assert collrt.spawn(program, 3) == [{6}] * 3
    assert not array.any()


@pytest.mark.collrt(3)
def test_share_gives_read_only_views_of_one_copy():
    source = np.arange(MIB) if collrt.get_rank() == 1 else None
    descriptors = len(os.listdir("/proc/self/fd"))
    view = collrt.share(source, 1)
    if source is not None:
        source.fill(0)
    assert len(set(collrt.all_gather_object(mapping_of(view)))) == 1 and is_shared(view)
    assert len(os.listdir("/proc/self/fd")) == descriptors
    with pytest.raises(ValueError, match="WRITEABLE"):
        view.flags.writeable = True
    if source is not None:
        del view
        with open("/proc/self/maps") as file:
            assert "collrt-share" not in file.read()
    collrt.barrier()
    collrt.shutdown()
    if source is None:
        np.testing.assert_array_equal(view, np.arange(MIB))


@pytest.mark.collrt(2)
def test_share_takes_any_array():
    rng = random.Random(0)
    dtypes = [np.dtype("f4"), oracle.BFLOAT16, *oracle.ONLY_MOVABLE]
    for layout in NUMPY_LAYOUTS:
        for shape in [(), (0, 2), (7, 3), (300_001,)]:
            values = oracle.draw(rng, rng.choice(dtypes), shape)
            source = Placed(layout, shape, values.dtype).array
            source[...] = values
            oracle.assert_same(collrt.share(None if collrt.get_rank() else source), values)


@pytest.mark.collrt(2)
def test_share_reads_foreign_objects_as_the_collectives_do():
    values = np.array([7, 1, 0], np.uint8)
    for source in (values.tobytes(), bytearray(values), DLPackOnly(values)):
        oracle.assert_same(collrt.share(None if collrt.get_rank() else source), values)


class Unconvertible:
    def __array__(self, *args, **options):
        raise RuntimeError("detach it first")


@pytest.mark.collrt(3)
def test_share_fails_on_every_rank_and_the_group_goes_on():
    too_large = np.broadcast_to(np.uint8(0), 1 << 46)
    failures = [
        (None, TypeError),
        ([{}], TypeError),
        (np.ma.masked_less([1, 2], 2), TypeError),
        (too_large, MemoryError),
        (Unconvertible(), RuntimeError),
    ]
    for source, error in failures:
        with pytest.raises(error):
            collrt.share(source if collrt.get_rank() == 0 else None)
    with pytest.raises(ValueError, match="src"):
        collrt.share([1], 3)
    assert collrt.share([collrt.get_rank()], 2).tolist() == [2]


@pytest.mark.collrt(3)
def test_a_rank_that_cannot_map_the_copy_gets_one_of_its_own(monkeypatch):
    def refuse(fd, nbytes):
        raise OSError("no room for another mapping")

    if collrt.get_rank() == 2:
        monkeypatch.setattr(shared_arrays._native, "map_read_only", refuse)
    view = collrt.share(np.arange(50_000)[::-1] if collrt.get_rank() == 0 else None)
    np.testing.assert_array_equal(view, np.arange(50_000)[::-1])
    assert is_shared(view) == (collrt.get_rank() != 2) and not view.flags.writeable

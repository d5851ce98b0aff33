"""Counts and offsets past 2 GiB and 4 GiB. The largest needs 13 GiB of memory."""

import numpy as np
import pytest

import collrt

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

PERIOD = 1_000_003  # a prime, so that bytes which land 2 or 4 GiB astray are wrong
PAST_2_GIB, PAST_4_GIB = 2150 * PERIOD, 4300 * PERIOD
PATTERNS = np.random.default_rng(0).integers(0, 256, (4, PERIOD), np.uint8)


@pytest.fixture(params=["rings", "single copy", "shared"])
def allocate(request, monkeypatch):
    monkeypatch.setenv("COLLRT_SINGLE_COPY", str(int(request.param != "rings")))
    return collrt.empty if request.param == "shared" else np.empty


def fill(array, pattern):
    array.reshape(-1, PERIOD)[...] = pattern
    return array


def holds(array, pattern):
    return all(np.array_equal(row, pattern) for row in array.reshape(-1, PERIOD))


@pytest.mark.collrt(2)
def test_whole_arrays_past_4_gib(allocate):
    rank = collrt.get_rank()
    array = fill(allocate(PAST_4_GIB, np.uint8), PATTERNS[rank])
    collrt.all_reduce(array)
    assert holds(array, PATTERNS[0] + PATTERNS[1])
    collrt.broadcast(fill(array, PATTERNS[rank]), 1, async_op=True).wait()
    assert holds(array, PATTERNS[1])
    if rank == 0:
        collrt.send(fill(array, PATTERNS[2]), 1)
    else:
        collrt.recv(array, 0)
    assert holds(array, PATTERNS[2])


@pytest.mark.collrt(2)
def test_pieces_past_2_gib(allocate):
    rank, table = collrt.get_rank(), allocate((2, PAST_2_GIB), np.uint8)
    collrt.all_gather(table, fill(table[rank], PATTERNS[rank]))
    assert holds(table[0], PATTERNS[0]) and holds(table[1], PATTERNS[1])
    fill(table[rank], PATTERNS[2])
    collrt.reduce_scatter(table[rank], table)
    assert holds(table[rank], PATTERNS[2] + PATTERNS[rank])

    fill(table[0], PATTERNS[rank])
    splits = [PERIOD, PAST_2_GIB - PERIOD] if rank == 0 else [PAST_2_GIB - PERIOD, PERIOD]
    collrt.all_to_all_single(table[1], table[0], splits, splits)
    assert holds(table[1, : splits[0]], PATTERNS[0]) and holds(table[1, splits[0] :], PATTERNS[1])


@pytest.mark.collrt(2)
def test_a_reversed_array_past_2_gib():
    rank = collrt.get_rank()
    array = fill(np.empty(PAST_2_GIB, np.uint8), PATTERNS[rank])
    collrt.all_reduce(array[::-1] if rank else array, "bxor")
    assert holds(array, PATTERNS[rank] ^ PATTERNS[1 - rank, ::-1])

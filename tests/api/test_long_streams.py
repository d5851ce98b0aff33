"""Calls of many rounds, in which buffers are emptied and refilled in one pass, with both kinds of stores."""

import functools

import numpy as np
import pytest

import collrt
from collrt import _native

RING = 32 << 10  # outputs get non-temporal stores from at most 12 times this


def values(rank, count):
    return np.random.default_rng([rank, count]).standard_normal(count, np.float32)


def placed(array, shift):
    """A copy on touched pages, `shift` items into its allocation."""
    room = np.ones(len(array) + shift, array.dtype)
    room[shift:] = array
    return room[shift:]


def check_calls(count, shift):
    rank, size = collrt.get_rank(), collrt.get_world_size()
    inputs = [values(member, count * size) for member in range(size)]
    total, own = functools.reduce(np.add, inputs), slice(rank * count, (rank + 1) * count)

    def output(length):
        return placed(np.zeros(length, np.float32), (shift + rank) % 19)

    collrt.all_reduce(x := placed(inputs[rank], shift))
    assert x.tobytes() == total.tobytes()
    collrt.reduce(x := placed(inputs[rank], shift), 1)
    assert x.tobytes() == (total if rank == 1 else inputs[rank]).tobytes()

    x = placed(inputs[rank], shift)
    for out in output(count), x[own]:
        collrt.reduce_scatter(out, x)
        assert out.tobytes() == total[own].tobytes()

    # Each rank's piece has its own length.
    lengths = [count + 3001 * member for member in range(size)]
    pieces = [output(length) for length in lengths]
    collrt.all_gather(pieces, placed(values(rank, lengths[rank]), shift))
    assert all(np.array_equal(piece, values(member, len(piece))) for member, piece in enumerate(pieces))
    out = output(count * size)
    out[own] = inputs[rank][own]
    collrt.all_gather(out, out[own])
    assert np.array_equal(out, np.stack(inputs).reshape(size, size, count).diagonal().T.ravel())

    splits = np.random.default_rng(count).multinomial(count * size, np.arange(size) / sum(range(size)), size)
    out = output(splits[:, rank].sum())
    collrt.all_to_all_single(out, placed(inputs[rank], shift), splits[:, rank], splits[rank])
    expected = [np.split(x, row.cumsum())[rank] for x, row in zip(inputs, splits, strict=True)]
    assert np.array_equal(out, np.concatenate(expected))

    if rank == 0:
        collrt.send(placed(inputs[0], shift), 1)
    if rank == 1:
        collrt.recv(out := output(count * size), 0)
        assert np.array_equal(out, inputs[0])


@pytest.mark.parametrize("kernels", _native.kernel_names())
@pytest.mark.parametrize("size", [2, 3])
def test_any_length_and_alignment(size, kernels, monkeypatch):
    monkeypatch.setenv("COLLRT_RING_BYTES", str(RING))
    monkeypatch.setenv("COLLRT_KERNELS", kernels)

    def program():
        for count in 4096, 9001, 65536, 100_003:
            for shift in 0, 1, 13:
                check_calls(count, shift)

    collrt.spawn(program, size)


def test_one_long_piece_among_many_ranks(monkeypatch):
    """Rounds would move little, so the piece goes by rendezvous where the system allows that."""
    monkeypatch.setenv("COLLRT_RING_BYTES", str(RING))

    def program():
        rank, size = collrt.get_rank(), collrt.get_world_size()
        lengths = [RING // 32 if member % 3 == 0 else RING + member for member in range(size)]
        before = (rank - 1) % size
        sends, receives = np.zeros((2, size), int)
        sends[(rank + 1) % size], receives[before] = lengths[rank], lengths[before]
        out = np.zeros(lengths[before], np.float32)
        collrt.all_to_all_single(out, values(rank, lengths[rank]), receives, sends)
        assert np.array_equal(out, values(before, lengths[before]))

    collrt.simulate(program, 19)


def gather_pieces_of_changing_lengths():
    rank = collrt.get_rank()
    for longer in 57, 1000, 40_000:
        for shorter in longer, 0, longer * 3 // 4, longer * 3 // 4 - 1, longer - 1, 1:
            for lengths in (longer, shorter), (shorter, longer):
                pieces = [np.zeros(length, np.float32) for length in lengths]
                collrt.all_gather(pieces, values(rank, lengths[rank]))
                for member, piece in enumerate(pieces):
                    assert piece.tobytes() == values(member, lengths[member]).tobytes()


def test_two_ranks_switch_between_even_and_uneven_gathers(monkeypatch):
    monkeypatch.setenv("COLLRT_RING_BYTES", str(RING))
    collrt.spawn(gather_pieces_of_changing_lengths, 2)

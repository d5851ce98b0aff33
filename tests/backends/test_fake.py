"""The values that the fake back end promises. The conformance suite has its shapes and argument checks."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import collrt

RANK, SIZE = 3, 512


@pytest.fixture(autouse=True)
def world():
    yield collrt.init("fake", rank=RANK, world_size=SIZE)
    collrt.shutdown()


def test_it_plays_the_rank(world):
    assert (world.rank, world.size, collrt.get_rank(), collrt.get_world_size()) == (RANK, SIZE) * 2
    assert collrt.init() is world
    assert (collrt.new_group(range(1, SIZE, 2)).rank, collrt.new_group([0, 1]).rank) == (1, None)


def test_gathers_hold_copies_of_the_input():
    mine, outputs = np.arange(6)[::2], np.zeros((4, SIZE, 3), int)
    collrt.all_gather(outputs[0], mine)
    collrt.all_gather(list(outputs[1]), mine, async_op=True).wait()
    collrt.gather(mine, list(outputs[2]), RANK)
    collrt.all_gather_coalesced([outputs[3]], [mine])
    assert (outputs == mine).all()


@pytest.mark.parametrize("root", [0, RANK])
def test_reductions_and_broadcasts_leave_the_input(root):
    array = np.arange(6.0)[::-1]
    collrt.all_reduce(array, "avg")
    collrt.all_reduce_coalesced([array])
    collrt.reduce(array, root)
    collrt.broadcast(array, root)
    assert array.tolist() == [5, 4, 3, 2, 1, 0]


def test_scatters_give_the_ranks_own_slice():
    table, outputs = np.arange(2.0 * SIZE).reshape(SIZE, 2), np.zeros((4, 2))
    collrt.reduce_scatter(outputs[0], table.ravel(), "avg")
    collrt.reduce_scatter(outputs[1], list(table))
    collrt.reduce_scatter_coalesced([outputs[2]], [table])
    collrt.scatter(outputs[3], list(table), RANK)
    assert (outputs == table[RANK]).all()


def test_exchanges_give_back_what_was_sent_and_pad_with_zeros():
    source, output = np.arange(1, SIZE + 1), np.full(SIZE + 1, -1)
    collrt.all_to_all_single(output, source, [2] + [1] * (SIZE - 1))
    assert_array_equal(output, [1, 0, *source[1:]])


def test_messages_end_at_once():
    array = np.arange(4)[::2]
    collrt.send(array, 0)
    assert collrt.recv(array, 7) == 7
    assert collrt.irecv(array).source_rank() == RANK + 1
    assert array.tolist() == [0, 2] and collrt.outstanding() == 0


def test_objects_and_probes_end_at_once():
    collrt.send_object("text", 0)
    work = collrt.irecv_object(tag=None)
    assert collrt.wait_any([work]).result() == [None] and work.tag() == 0 and not work.cancel()
    assert collrt.probe(timeout=60) is None and collrt.probe(7, tag=3) == (7, 3, np.uint8, 0)


def test_share_needs_a_local_array():
    shared = collrt.share(np.arange(3), 0)
    assert shared.tolist() == [0, 1, 2] and not shared.flags.writeable
    with pytest.raises(ValueError, match="fake"):
        collrt.share(None, 0)

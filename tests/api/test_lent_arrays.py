"""An array that a failed call had exposed to its peers outlives the call, since one may still be using it."""

import weakref

import numpy as np
import pytest

import collrt


def outlives_its_failed_call(make_array):
    if collrt.get_rank() == 1:
        collrt.send(np.zeros(2), 0)
        with pytest.raises(collrt.MismatchError):
            collrt.recv(np.zeros(1), 0)
        return None
    array = make_array(1 << 13)
    work = collrt.all_reduce(array, async_op=True)  # rank 1 never joins it
    with pytest.raises(collrt.MismatchError):
        collrt.recv(np.zeros(3), 1)
    with pytest.raises(collrt.MismatchError):
        work.wait()
    alive = weakref.ref(array)
    del array, work
    collrt.shutdown()
    return alive() is not None


@pytest.mark.parametrize(("make_array", "exposed"), [(collrt.zeros, True), (np.zeros, False)])
def test_a_mismatched_message_frees_only_arrays_that_were_not_exposed(make_array, exposed):
    assert collrt.spawn(outlives_its_failed_call, 2, (make_array,))[0] is exposed

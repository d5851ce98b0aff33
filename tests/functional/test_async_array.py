"""No way of reading an AsyncArray sees it unfinished (pytorch#180614)."""

import asyncio
import collections
import copy
import io
import pickle
import threading
import time

import numpy as np
import pytest

import collrt
from collrt import functional as F

TOTAL = np.array([[3.0, 6.0], [9.0, 15.0]])


def saved_and_loaded(x):
    file = io.BytesIO()
    np.save(file, x)
    file.seek(0)
    return np.load(file)


def assigned_from(x):
    target = np.zeros((2, 2))
    target[...] = x
    return target


def assigned_to(x):
    x[0] = -1
    return np.asarray(x)


def added_in_place(x):
    x += 1
    return x


def through_a_collective(x):
    gathered = np.zeros((2, 2))
    collrt.all_gather(gathered, x, collrt.new_group([0]))
    return gathered


READERS = {
    "asarray": np.asarray,
    "array with dtype": lambda x: np.array(x, np.float32),
    "nested in a list": lambda x: np.array([x, x]),
    "operator": lambda x: 1 - x,
    "ndarray operator": lambda x: np.eye(2) @ x,
    "comparison": lambda x: x == TOTAL,
    "in-place operator": added_in_place,
    "ufunc": np.sqrt,
    "ufunc method": np.add.reduce,
    "ufunc output": lambda x: np.add(np.ones((2, 2)), 1, out=x),
    "function": np.linalg.inv,
    "function of a list": lambda x: np.block([[x, x]]),
    "function of a deque": lambda x: np.concatenate(collections.deque([x, x])),
    "function of an object array": lambda x: np.concatenate(np.fromiter([x, x], object)),
    "function by keyword": lambda x: np.clip(7.0, a_min=x, a_max=None),
    "method": lambda x: x.sum(axis=0),
    "attribute": lambda x: x.T,
    "memory": lambda x: x.data.tolist(),
    "bytes": bytes,
    "index": lambda x: x[1, ::-1],
    "iteration": list,
    "membership": lambda x: 15.0 in x,
    "assigned from": assigned_from,
    "assigned to": assigned_to,
    "text": lambda x: f"{x} {x!s}",
    "copy": copy.copy,
    "deep copy": copy.deepcopy,
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
    "pickle 5": lambda x: pickle.loads(pickle.dumps(x, 5)),
    "save": saved_and_loaded,
    "dlpack": np.from_dlpack,
    "collective": through_a_collective,
}


def read_while_pending(read, total=TOTAL):
    """What `read` makes of an all-reduce that the peer joins only after the reading has begun."""
    reading = threading.Event()

    def program():
        if collrt.get_rank() == 1:
            assert reading.wait(20)
            time.sleep(0.005)
            return F.all_reduce(total - total // 3).wait()
        result = F.all_reduce(total // 3)
        assert not result.is_completed()
        reading.set()
        return read(result)

    return collrt.simulate(program, 2)[0]


@pytest.mark.parametrize("name", READERS)
def test_reading_waits_and_gives_what_the_ndarray_would(name):
    expected = TOTAL if name == "collective" else READERS[name](TOTAL.copy())
    seen = read_while_pending(READERS[name])
    assert type(seen) is type(expected)
    np.testing.assert_array_equal(seen, expected, strict=True)


@pytest.mark.parametrize("convert", [int, float, complex, bool, "{:03d}".format, range(9).__getitem__])
def test_scalar_conversions_wait(convert):
    assert read_while_pending(convert, np.array(2)) == convert(np.array(2))


def test_await_gives_the_ndarray():
    async def main(result):
        return await result

    np.testing.assert_array_equal(read_while_pending(lambda x: asyncio.run(main(x))), TOTAL, strict=True)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Creating a tensor from a list")
@pytest.mark.parametrize("name", ["from_dlpack", "as_tensor", "tensor", "asarray"])
def test_pytorch_reads_only_the_finished_array(name):
    import torch

    np.testing.assert_array_equal(read_while_pending(getattr(torch, name)).numpy(), TOTAL)


def test_what_needs_no_data_does_not_wait():
    looked = threading.Event()

    def program():
        if collrt.get_rank() == 1:
            assert looked.wait(20)
        reduced, gathered = F.all_reduce(np.ones((2, 3), np.int8)), F.all_gather(np.ones(1, np.float32))
        if collrt.get_rank() == 0:
            assert (reduced.dtype, reduced.ndim, reduced.shape, len(reduced)) == (np.int8, 2, (2, 3), 2)
            assert repr(gathered) == "AsyncArray(<pending>, dtype=float32)"
            assert not hasattr(gathered, "requires_grad")
            with pytest.raises(TimeoutError):
                gathered.wait(0.01)
            looked.set()
        assert gathered.shape == (2,)
        assert gathered.wait() is gathered.wait() is np.asarray(gathered)
        assert not np.shares_memory(np.array(gathered), gathered)
        assert repr(gathered) == "AsyncArray([1., 1.], dtype=float32)"
        assert reduced.split_sizes is None

    collrt.simulate(program, 2)


def test_every_use_of_a_failed_result_raises():
    def program():
        result = F.all_reduce(np.ones((2, 2), "f8" if collrt.get_rank() else "i8"))
        for name, read in READERS.items():
            if name != "collective":
                with pytest.raises(collrt.MismatchError):
                    read(result)
        assert "failed: MismatchError" in repr(result)

    collrt.simulate(program, 2)

"""Arguments whose memory is not simply their values are handled rightly or refused, in every call."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import collrt
from collrt import functional as F

INNER = np.dtype([("x", "i2"), ("y", "f8")], align=True)
RECORD = np.dtype([("a", "i8"), ("b", "u1"), ("c", INNER, (2,)), ("d", "S3")])


def records(seed, count):
    return np.random.default_rng(seed).integers(0, 100, count * RECORD.itemsize, np.uint8).view(RECORD)


def fill_some_fields():
    rank = collrt.get_rank()
    for fields in ["a", "c"], ["b"], ["d", "a"]:
        for count in 2, 6000:
            half = count // 2
            both = np.concatenate([records(0, count)[:half], records(1, count)[:half]])
            mine = records(rank, count)[fields]
            swapped = np.concatenate([records(peer, count)[rank * half :][:half] for peer in (0, 1)])
            calls = [
                (collrt.all_gather, (mine[:half],), both),
                (collrt.all_to_all_single, (mine,), swapped),
                (collrt.broadcast, (0,), records(2, count)),
                (collrt.recv, (1 - rank,), records(1 - rank, count)),
            ]
            for call, arguments, source in calls:
                target, expected = records(2 + rank, count), records(2 + rank, count)
                sending = collrt.isend(mine, 1 - rank) if call is collrt.recv else None
                call(target[fields], *arguments)
                if sending:
                    sending.wait()
                for name in fields:
                    expected[name] = source[name]
                assert (target == expected).all(), (call, fields, count)


def test_filling_some_fields_leaves_the_others():
    collrt.spawn(fill_some_fields, 2)


def writers(x):
    plain = np.ones(x.shape, np.float32)
    return [
        lambda: collrt.all_reduce(x),
        lambda: collrt.all_reduce_coalesced([plain, x]),
        lambda: collrt.all_gather([x], plain),
        lambda: collrt.all_to_all([x], [plain]),
        lambda: collrt.irecv(x, 0),
    ]


def readers(x):
    plain = np.ones(x.shape, np.float32)
    return [
        lambda: collrt.broadcast(x, 0),
        lambda: collrt.all_gather([plain], x),
        lambda: collrt.isend(x, 0),
        lambda: collrt.share(x),
        lambda: F.all_gather(x),
        lambda: F.all_reduce([x, x]),
    ]


def refused(calls, error, message):
    for call in calls:
        with pytest.raises(error, match=message):
            call()
    collrt.barrier()


def refuse_numpy_arrays():
    masked = np.ma.masked_less(np.arange(4, dtype=np.float32), 2)
    refused(writers(masked) + readers(masked), TypeError, "masked array")
    (endless := []).extend([endless, endless])
    refused([lambda: F.all_gather(endless)], ValueError, "nested")
    line = np.zeros(12, np.float32)
    windows = sliding_window_view(line, 4, writeable=True)
    for repeating in as_strided(line, (3, 2), (0, 4)), windows, windows[::3], windows[::-1]:
        refused(writers(repeating), ValueError, "share memory")
    for distinct in windows[::4, ::-1], as_strided(line, (3, 2), (8, 12)):
        collrt.all_reduce(distinct)


def test_masks_and_repeated_elements_are_refused():
    collrt.simulate(refuse_numpy_arrays, 1)


def check_tensors():
    import ml_dtypes
    import torch
    from torch._subclasses import FakeTensorMode
    from torch.testing._internal.two_tensor import TwoTensor

    freed, shrunk, four = torch.ones(8)[2:], torch.ones(8), torch.ones(4)
    freed.untyped_storage().resize_(0)
    shrunk.untyped_storage().resize_(28)
    for tensor, error, message in [
        (freed, ValueError, "freed"),
        (shrunk, ValueError, "shrunk"),
        (torch._efficientzerotensor(4), (TypeError, ValueError), "memory"),
        (four.to("meta"), TypeError, "on meta"),
        (FakeTensorMode().from_tensor(four), TypeError, "FakeTensor has no memory"),
        (TwoTensor(four, four), TypeError, "TwoTensor has no memory"),
        (four.to_sparse(), TypeError, "dense"),
        (torch.ones(4, requires_grad=True), TypeError, "detach"),
    ]:
        refused(writers(tensor) + readers(tensor), error, message)
    torch.vmap(lambda row: refused(writers(row) + readers(row), TypeError, "vmap") or row)(torch.ones(2, 4))
    refused(writers(four[:1].expand(4)), ValueError, "share memory")

    conjugated = torch.tensor([1 + 2j, 3 + 4j]).conj()
    for lazy in conjugated, conjugated.imag:
        refused(writers(lazy), ValueError, "lazily")
        collrt.all_gather([output := torch.zeros(2, dtype=lazy.dtype)], lazy)
        for result in output, F.all_gather(lazy), F.all_gather([lazy])[0], collrt.share(lazy):
            assert result.tolist() == lazy.tolist()

    for name in "bfloat16", "float8_e5m2":
        tensor = torch.arange(6.0).reshape(2, 3).to(getattr(torch, name)).T
        collrt.all_gather([output := np.zeros((3, 2), getattr(ml_dtypes, name))], tensor)
        for result in output, F.all_gather(tensor), F.all_gather(list(tensor)), collrt.share(tensor):
            assert (result.dtype.name, result.tolist()) == (name, tensor.tolist())


def check_jax_arrays():
    import jax.numpy as jnp

    for dtype in jnp.float32, jnp.bfloat16, jnp.float8_e5m2:
        array = jnp.arange(4).astype(dtype)
        refused(writers(array), ValueError, "read-only")
        collrt.all_gather([output := np.zeros(4, dtype)], array)
        assert output.tolist() == F.all_gather(array).tolist() == [0, 1, 2, 3]


def check_backend_under_simulate():
    import torch.distributed as dist

    store = dist.HashStore()
    with pytest.raises(RuntimeError, match=r"collrt\.simulate"):
        collrt.simulate(
            lambda: dist.init_process_group("collrt", store=store, rank=collrt.get_rank(), world_size=2), 2
        )


@pytest.mark.slow
@pytest.mark.timeout(180)
def test_tensors_and_immutable_arrays():
    """In a process of its own, since these libraries' threads do not survive the forks of later tests."""
    subprocess.run([sys.executable, __file__], check=True)


if __name__ == "__main__":
    collrt.simulate(check_tensors, 1)
    collrt.simulate(check_jax_arrays, 1)
    check_backend_under_simulate()

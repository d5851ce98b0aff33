"""What the cases share. Loading this does not import collrt: PyTorch has to find the backend by itself."""

import datetime
import functools
import importlib.metadata
import os
import time
from pathlib import Path

import torch
import torch._dynamo  # or each rank's first optimizer or DDP model would take seconds to import it
import torch.distributed as dist

HAS_BACKEND = torch.__version__ >= (2, 14)


def join(rank, size, backend="collrt", seconds=40, store="store"):
    timeout = datetime.timedelta(seconds=seconds)
    dist.init_process_group(backend, f"file://{os.getcwd()}/{store}", timeout, size, rank)


def ranks(*sizes, backend="collrt", statuses=None):
    """Marks a case. It runs on each of `sizes` ranks, which have joined unless `backend` is None."""

    def mark(function):
        @functools.wraps(function)
        def case(rank, size):
            if backend:
                join(rank, size, backend)
            function(rank, size)

        case.statuses = statuses or {}
        return case

    return mark


def values(seed, shape, dtype=torch.float32):
    """Distinct numbers that every rank can work out for every other."""
    generator = torch.Generator().manual_seed(seed)
    if dtype.is_floating_point or dtype.is_complex:
        return torch.randn(shape, generator=generator, dtype=dtype)
    return torch.randint(0, 2 if dtype == torch.bool else 100, shape, generator=generator).to(dtype)


def fold(tensors, combine=torch.add):
    return functools.reduce(combine, tensors)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def announce(event):
    Path(event).touch()


def wait_for(event):
    """Orders ranks without the backend."""
    while not Path(event).exists():
        time.sleep(0.005)


def stand_in_for_gloo():
    """What `import torch` does under COLLRT_AS_GLOO=1. The server has imported it without."""
    os.environ["COLLRT_AS_GLOO"] = "1"
    (entry,) = importlib.metadata.entry_points(group="torch.backends", name="collrt")
    entry.load()()


def is_collrt(group=None):
    return importlib.import_module("collrt.torch").is_collrt(group)

"""The tests that ship in PyTorch's wheel, each in forked ranks.

They choose by the backend's name what to run, so they are imported as for Gloo and then run on collrt.
"""

import os
import sys
import unittest
from pathlib import Path

os.environ |= {"BACKEND": "gloo", "WORLD_SIZE": "3", "INIT_METHOD": "file://"}

import torch.distributed as dist
from torch.testing._internal.common_distributed import TEST_SKIPS
from torch.testing._internal.distributed import distributed_test

from .harness import HAS_BACKEND, join

SKIPPED = 77


class TreatedAsGloo(str):
    """Some tests compare the name while they run, too."""

    def __eq__(self, other):
        return other in ("gloo", str(self))

    __hash__ = str.__hash__


distributed_test.BACKEND = TreatedAsGloo("collrt")
del os.environ["WORLD_SIZE"]


class Suite(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
    pass


def names():
    def wanted(test):
        why = getattr(test, "__unittest_skip_why__", None)
        return why is None or why.startswith("Only MPI supports")

    # Before 2.14, dist.monitored_barrier refuses every backend but Gloo, by name.
    tests = [name for name in dir(Suite) if name.startswith("test_")]
    tests = [name for name in tests if HAS_BACKEND or "monitored_barrier" not in name]
    return [name for name in tests if wanted(getattr(Suite, name))]


def __getattr__(name):
    if not name.startswith("test_"):
        raise AttributeError(name)

    def case(rank, size):
        folder = Path.cwd()
        for part in ("barrier", "test_dir"):
            (folder / part).mkdir(exist_ok=True)
        os.environ |= {"TEMP_DIR": str(folder), "WORLD_SIZE": str(size)}
        distributed_test.INIT_METHOD = f"file://{folder}/second-store"
        suite = Suite(name)
        suite.rank, suite.file_name = rank, str(folder / "store")
        join(rank, size)
        try:
            getattr(suite, name)()
            suite._barrier()
            status = 0
        except unittest.SkipTest:
            status = SKIPPED
        except SystemExit as error:
            if error.code not in [skip.exit_code for skip in TEST_SKIPS.values()]:
                raise
            status = SKIPPED
        dist.destroy_process_group()
        sys.stdout.flush()
        os._exit(status)  # unloading torch takes longer than most of these tests

    case.statuses = {}
    return case

"""Layouts against JAX and DTensor, by running them."""

import itertools
import math
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from sharding.sharding_cases import distinct, same

from collrt.sharding import Mesh, Replicate, Shard, Sharding

pytestmark = pytest.mark.slow

# In a process of its own, because JAX fixes its device count at import and its threads do not survive a fork.
ASK_JAX = """
import pickle, sys, jax, numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
answers = []
for grid, names, spec, shape in pickle.load(sys.stdin.buffer):
    mesh = Mesh(np.array(jax.devices())[grid], names)
    sharding = NamedSharding(mesh, PartitionSpec(*spec))
    indices = {device.id: index for device, index in sharding.devices_indices_map(shape).items()}
    answers.append((indices, sharding.shard_shape(shape), sharding.is_fully_replicated))
pickle.dump(answers, sys.stdout.buffer)
"""


def all_specs(names, ndim):
    return {
        tuple(tuple(n for n, d in zip(order, dims, strict=True) if d == dim) or None for dim in range(ndim))
        for order in itertools.permutations(names)
        for dims in itertools.product(range(ndim + 1), repeat=len(names))
    }


def test_even_layouts_agree_with_jax():
    shape, cases = (12, 24, 36), []
    for mesh_shape in [(3,), (2, 3), (4, 1), (2, 3, 2)]:
        grid = np.random.default_rng(0).permutation(math.prod(mesh_shape)).reshape(mesh_shape)
        names = tuple("xyz"[: grid.ndim])
        cases += [(grid, names, spec, shape) for spec in all_specs(names, 3)]
    env = {**os.environ, "JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_force_host_platform_device_count=12"}
    answers = subprocess.check_output([sys.executable, "-c", ASK_JAX], input=pickle.dumps(cases), env=env)
    for (grid, names, spec, _), (indices, *facts) in zip(cases, pickle.loads(answers), strict=True):
        sharding = Sharding.from_spec(Mesh(grid.shape, names, grid), spec)
        assert sharding.indices_map(shape) == {
            rank: tuple(slice(*part.indices(n)[:2]) for part, n in zip(index, shape, strict=True))
            for rank, index in indices.items()
        }
        assert [sharding.shard_shape(shape), sharding.is_fully_replicated] == facts


@pytest.mark.timeout(180)
@pytest.mark.parametrize("mesh_shape", [(5,), (2, 3), (2, 2, 2)])
def test_uneven_layouts_agree_with_dtensor(mesh_shape):
    import torch
    import torch.distributed as dist
    from torch.distributed import tensor as dtensor
    from torch.testing._internal.distributed.fake_pg import FakeStore

    mesh = Mesh(mesh_shape)
    for rank in mesh.ranks:
        dist.init_process_group("fake", rank=rank, world_size=len(mesh.ranks), store=FakeStore())
        try:
            their_mesh = dtensor.init_device_mesh("cpu", mesh_shape)
            for dims in itertools.product([0, 1, None], repeat=len(mesh_shape)):
                ours = Sharding(mesh, [Replicate() if dim is None else Shard(dim) for dim in dims])
                theirs = [dtensor.Replicate() if dim is None else dtensor.Shard(dim) for dim in dims]
                for shape in [(7, 5), (1, 13), (2, 3), (11, 9), (0, 4)]:
                    x = distinct(shape)
                    shard = dtensor.distribute_tensor(torch.tensor(x), their_mesh, theirs, src_data_rank=None)
                    same(x[ours.indices_map(shape)[rank]], shard.to_local().numpy())
        finally:
            dist.destroy_process_group()

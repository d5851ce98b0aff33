"""Runs a program of examples/frameworks as the launcher would, with the frameworks imported once for all."""

import os
import runpy
from pathlib import Path

import accelerate  # noqa: F401
import lightning  # noqa: F401
import torch.distributed as dist
import torchmetrics  # noqa: F401
from transformers import GPT2LMHeadModel, LlamaForCausalLM, Trainer  # noqa: F401

from .harness import is_collrt, stand_in_for_gloo

EXAMPLES = Path(__file__).parents[3] / "examples" / "frameworks"


def __getattr__(name):
    """`PROGRAM on BACKEND port PORT`."""
    if " on " not in name:
        raise AttributeError(name)
    program, _, backend, _, port = name.split()

    def case(rank, size):
        os.environ |= {"RANK": str(rank), "LOCAL_RANK": str(rank), "TORCHELASTIC_RUN_ID": "test"}
        os.environ |= {"WORLD_SIZE": str(size), "LOCAL_WORLD_SIZE": str(size), "GROUP_RANK": "0"}
        os.environ |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "HF_HUB_OFFLINE": "1"}
        if backend == "collrt":
            stand_in_for_gloo()
        runpy.run_path(str(EXAMPLES / program), run_name="__main__")
        assert dist.get_world_size() == size
        assert {is_collrt(group) for group in dist.distributed_c10d._world.pg_map} == {backend == "collrt"}
        dist.barrier()
        dist.destroy_process_group()

    case.statuses = {}
    return case

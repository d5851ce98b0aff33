"""A script with "gloo" hard-coded.

collrt-launch --gloo -n 2 examples/frameworks/plain_ddp.py
"""

import datetime

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
assert dist.get_backend() == "gloo"
torch.manual_seed(dist.get_rank())
model = DistributedDataParallel(torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 1)))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(4):
    optimizer.zero_grad()
    loss = model(torch.randn(4, 8)).square().mean()
    loss.backward()
    optimizer.step()
    dist.all_reduce(total := loss.detach())
    if dist.get_rank() == 0:
        print("loss", total.item() / dist.get_world_size())
dist.monitored_barrier(timeout=datetime.timedelta(minutes=1))

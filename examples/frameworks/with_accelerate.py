"""Hugging Face Accelerate.

collrt-launch --gloo -n 2 examples/frameworks/with_accelerate.py
"""

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader, TensorDataset

accelerator = Accelerator(cpu=True)
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
batches = DataLoader(TensorDataset(torch.randn(30, 8), torch.randn(30, 1)), batch_size=4, shuffle=True)
model, optimizer, batches = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.1), batches)
for inputs, targets in batches:
    optimizer.zero_grad()
    errors = (model(inputs) - targets).square()
    accelerator.backward(errors.mean())
    optimizer.step()
    accelerator.print("loss", accelerator.gather_for_metrics(errors.detach()).mean().item())
accelerator.wait_for_everyone()

"""TorchMetrics, with a different number of samples on each rank.

collrt-launch --gloo -n 2 examples/frameworks/with_torchmetrics.py
"""

import torch
import torch.distributed as dist
from torchmetrics import MeanSquaredError, SpearmanCorrCoef
from torchmetrics.classification import BinaryAUROC, BinaryHingeLoss

dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
scores = torch.rand(20 + 3 * dist.get_rank())
labels = (scores + torch.rand_like(scores) > 1).long()
for metric in MeanSquaredError(), SpearmanCorrCoef(), BinaryAUROC(), BinaryHingeLoss():
    metric.update(scores, labels.float() if isinstance(metric, SpearmanCorrCoef) else labels)
    value = metric.compute()
    if dist.get_rank() == 0:
        print("loss", value.item())

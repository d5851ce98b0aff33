"""Lightning, with validation.

collrt-launch --gloo -n 2 examples/frameworks/with_lightning.py
"""

import os

import lightning
import torch
from torch.utils.data import DataLoader, TensorDataset


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def training_step(self, batch):
        inputs, targets = batch
        return (self.layer(inputs) - targets).square().mean()

    def validation_step(self, batch):
        self.log("loss", self.training_step(batch), sync_dist=True)

    def on_validation_end(self):
        self.print("loss", self.trainer.callback_metrics["loss"].item())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


torch.manual_seed(0)
batches = DataLoader(TensorDataset(torch.randn(32, 8), torch.randn(32, 1)), batch_size=4)
trainer = lightning.Trainer(
    accelerator="cpu",
    devices=int(os.environ["WORLD_SIZE"]),
    strategy="ddp",
    max_epochs=2,
    enable_progress_bar=False,
)
trainer.fit(Regression(), batches, batches)

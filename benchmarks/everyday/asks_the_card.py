"""The import asks which card it has, as many scripts do. That alone starts CUDA."""

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

if torch.cuda.is_available():
    print("Training on", torch.cuda.get_device_name())
PRECISION = "bf16-mixed" if torch.cuda.is_available() and torch.cuda.is_bf16_supported() else "32"
DATA = TensorDataset(torch.randn(8192, 64), torch.randn(8192, 1))


class Regressor(lightning.LightningModule):
    def __init__(self, lr):
        super().__init__()
        self.lr, self.net = lr, nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 1))

    def training_step(self, batch, _):
        loss = nn.functional.mse_loss(self.net(batch[0]), batch[1])
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=self.lr)


def objective(trial):
    trainer = lightning.Trainer(
        max_epochs=4,
        precision=PRECISION,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    model = Regressor(trial.suggest_float("lr", 1e-4, 1e-2, log=True))
    trainer.fit(model, DataLoader(DATA, batch_size=64))
    return trainer.callback_metrics["loss"].item()

"""A small transformer under torch.compile. Its graph is the same in every trial."""

import torch
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def objective(trial):
    lr = trial.suggest_float("lr", 1e-4, 1e-2, log=True)
    layer = nn.TransformerEncoderLayer(128, 4, 512, dropout=0.0, batch_first=True)
    model = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), lr=lr)
    forward = torch.compile(model)
    data = torch.randn(32, 64, 128, device=DEVICE)
    for _ in range(400):
        loss = (forward(data) - data.roll(1, 1)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return loss.item()

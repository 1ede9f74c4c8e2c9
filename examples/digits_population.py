"""The objective of configs/digits_population.yaml: one segment of a network's training.

A trial's folder starts as a copy of its parent's, so the checkpoint in it is the one to go on from.
"""

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

import freshsweep

EPOCHS = 4  # Of each segment.

_digits = load_digits()
TRAIN_X, VALID_X, TRAIN_Y, VALID_Y = train_test_split(
    torch.tensor(_digits.data, dtype=torch.float32) / 16,
    torch.tensor(_digits.target),
    test_size=0.5,
    stratify=_digits.target,
    random_state=0,
)


def objective(trial):
    params = trial.params
    device = "cuda" if torch.cuda.is_available() else "cpu"
    x, y = TRAIN_X.to(device), TRAIN_Y.to(device)
    model = nn.Sequential(
        nn.Linear(64, 128), nn.ReLU(), nn.Dropout(params["dropout"]), nn.Linear(128, 10)
    ).to(device)
    optimizer = torch.optim.SGD(model.parameters(), momentum=0.9)

    checkpoint = freshsweep.trial_dir() / "checkpoint.pt"
    if checkpoint.exists():
        saved = torch.load(checkpoint, map_location=device)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
    # This comes after loading, since load_state_dict puts the parent's values back.
    for group in optimizer.param_groups:
        group.update(lr=params["lr"], weight_decay=params["weight_decay"])

    for _ in range(EPOCHS):
        for batch in torch.randperm(len(x), device=device).split(32):
            loss = nn.functional.cross_entropy(model(x[batch]), y[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, checkpoint)

    model.eval()
    with torch.no_grad():
        predicted = model(VALID_X.to(device)).argmax(dim=1).cpu()
    return (predicted == VALID_Y).float().mean().item()

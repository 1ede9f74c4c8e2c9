import torch


def objective(trial):
    return trial.params["lr"] + torch.rand(trial.params["width"]).mean().item()

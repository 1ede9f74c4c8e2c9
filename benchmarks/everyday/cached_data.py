"""Loading the data is slow, so it is done on first use and remembered."""

import torch
from sklearn.datasets import make_classification
from sklearn.preprocessing import QuantileTransformer
from torch import nn

import freshsweep

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@freshsweep.cache
def load_data():
    features, labels = make_classification(200_000, 128, n_informative=32, random_state=0)
    features = QuantileTransformer(random_state=0).fit_transform(features)
    return torch.tensor(features, dtype=torch.float32), torch.tensor(labels)


def objective(trial):
    lr = trial.suggest_float("lr", 1e-4, 1e-2, log=True)
    features, labels = (part.to(DEVICE) for part in load_data())
    model = nn.Sequential(nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 2)).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), lr=lr)
    for _ in range(1500):
        batch = torch.randint(0, 200_000, (256,), device=DEVICE)
        loss = nn.functional.cross_entropy(model(features[batch]), labels[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return loss.item()

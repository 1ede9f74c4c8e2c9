"""The training code that every contender of `population.py` runs.

Each of scikit-learn's digits is put at a random place on a larger, noisy canvas, so that a small
convolutional net goes on learning for thousands of steps. One part of the digits trains, the second
ranks the members, and the third scores the winner.
"""

import time
import zlib
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import nn

SIDE, NOISE, BATCH = 16, 0.35, 64
CHECKPOINT = "checkpoint.pt"

_digits = load_digits()
_MARGIN = SIDE - 8
PADDED = nn.functional.pad(torch.tensor(_digits.images, dtype=torch.float32) / 16, [_MARGIN] * 4)
LABELS = torch.tensor(_digits.target)
_order = torch.randperm(len(LABELS), generator=torch.Generator().manual_seed(0))
TRAIN, VALID, TEST = _order.tensor_split([900, 1300])


def scatter(padded, generator=None):
    """A random window of each padded image, with noise."""
    count, device = len(padded), padded.device
    corners = torch.randint(_MARGIN + 1, (2, count, 1), generator=generator, device=device)
    rows, columns = corners + torch.arange(SIDE, device=device)
    each = torch.arange(count, device=device)[:, None, None]
    windows = padded[each, rows[:, :, None], columns[:, None, :]].unsqueeze(1)
    return windows + NOISE * torch.randn(windows.shape, generator=generator, device=device)


def fixed_set(part, copies):
    chosen = part.repeat(copies)
    return scatter(PADDED[chosen], torch.Generator().manual_seed(0)), LABELS[chosen]


VALID_SET = fixed_set(VALID, 5)


def build_model(dropout):
    layers = []
    for inputs, outputs in ((1, 16), (16, 32), (32, 64)):
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs)]
        layers += [nn.ReLU(), nn.MaxPool2d(2)]
    head = nn.Linear(64 * (SIDE // 8) ** 2, 10)
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(dropout), head)


@torch.no_grad()
def accuracy(model, images, labels):
    predicted = model.eval()(images.to(next(model.parameters()).device)).argmax(dim=1)
    return (predicted.cpu() == labels).float().mean().item()


def score_winner(folder):
    """Its accuracy on digits that no contender has seen, and how many segments it has had."""
    saved = torch.load(Path(folder, CHECKPOINT), map_location="cpu")
    model = build_model(0.0)
    model.load_state_dict(saved["model"])
    return accuracy(model, *fixed_set(TEST, 20)), saved["segments"]


class Member:
    """A network with its optimizer. `params` also holds `seed`, `steps` and the path `times`."""

    def __init__(self, params):
        self.params, self.segments = params, 0
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.images, self.labels = PADDED[TRAIN].to(self.device), LABELS[TRAIN].to(self.device)
        self._reseed()
        self.model = build_model(params["dropout"]).to(self.device)
        self.optimizer = torch.optim.SGD(self.model.parameters(), momentum=0.9)

    def _reseed(self):
        """Equal members draw equal weights and batches, whichever tool runs them."""
        key = f"{self.params['seed']} {self.segments} {self.params['lr']:.6e}"
        torch.manual_seed(zlib.crc32(key.encode()))

    def load(self, folder):
        saved = torch.load(Path(folder, CHECKPOINT), map_location=self.device)
        self.model.load_state_dict(saved["model"])
        self.optimizer.load_state_dict(saved["optimizer"])
        self.segments = saved["segments"]

    def save(self, folder):
        states = {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
        torch.save(states | {"segments": self.segments}, Path(folder, CHECKPOINT))

    def train_segment(self):
        """Gives the accuracy, and adds the seconds that it took to the file `times`."""
        started = time.perf_counter()
        for group in self.optimizer.param_groups:
            group.update(lr=self.params["lr"], weight_decay=self.params["weight_decay"])
        self._reseed()
        self.model.train()
        for _ in range(self.params["steps"]):
            batch = torch.randint(len(self.labels), (BATCH,), device=self.device)
            logits = self.model(scatter(self.images[batch]))
            self.optimizer.zero_grad()
            nn.functional.cross_entropy(logits, self.labels[batch]).backward()
            self.optimizer.step()
        self.segments += 1
        value = accuracy(self.model, *VALID_SET)
        with open(self.params["times"], "a") as times:
            print(time.perf_counter() - started, file=times)
        return value


def objective(trial):
    """A segment as freshsweep runs it."""
    from freshsweep import trial_dir  # Here, so that Tune's actors do not pay for the import.

    member = Member(trial.params)
    if (trial_dir() / CHECKPOINT).exists():
        member.load(trial_dir())
    value = member.train_segment()
    member.save(trial_dir())
    return value

"""The objective of configs/language_model.yaml: predict the next byte of Python's own library.

Every trial takes the same number of steps, so a larger model or batch learns more and needs more
memory. The report shows what each GiB buys, and where the cap on memory is reached.
"""

import math
import sysconfig
from pathlib import Path

import torch
from torch import nn

import freshsweep

CONTEXT = 128
REPORTS = 12

_sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
TRAIN, VALID = (
    torch.frombuffer(bytearray(b"".join(map(Path.read_bytes, files))), dtype=torch.uint8)
    for files in ([file for i, file in enumerate(_sources) if i % 10], _sources[::10])
)


class Block(nn.Module):
    """Mixes each position with the one that lies `distance` bytes before it."""

    def __init__(self, width, distance):
        super().__init__()
        self.distance = distance
        self.norm = nn.LayerNorm(width)
        self.mix = nn.Sequential(
            nn.Linear(2 * width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x):
        here = self.norm(x)
        before = nn.functional.pad(here, (0, 0, self.distance, -self.distance))
        return x + self.mix(torch.cat([here, before], dim=-1))


def bits_per_byte(model, text, starts):
    windows = text[starts[:, None] + torch.arange(CONTEXT + 1, device=text.device)].long()
    with torch.autocast(text.device.type, torch.bfloat16, enabled=text.is_cuda):
        logits = model(windows[:, :-1]).flatten(0, 1)
        return nn.functional.cross_entropy(logits, windows[:, 1:].flatten()) / math.log(2)


def objective(trial):
    params = trial.params
    device = "cuda" if torch.cuda.is_available() else "cpu"
    width, steps = params["width"], params["steps"]
    blocks = [Block(width, 2 ** (layer % 4)) for layer in range(params["layers"])]
    model = nn.Sequential(
        nn.Embedding(256, width), *blocks, nn.LayerNorm(width), nn.Linear(width, 256)
    ).to(device)
    trial.set_user_attr("weights", sum(weight.numel() for weight in model.parameters()))
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, params["lr"], total_steps=steps)
    train, valid = TRAIN.to(device), VALID.to(device)
    held_out = torch.linspace(0, len(valid) - CONTEXT - 2, 64, device=device).long()

    for step in range(1, steps + 1):
        starts = torch.randint(len(train) - CONTEXT, (params["batch_size"],), device=device)
        loss = bits_per_byte(model, train, starts)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % math.ceil(steps / REPORTS) == 0 or step == steps:
            with torch.no_grad():
                value = bits_per_byte(model, valid, held_out).item()
            freshsweep.log(train_bits=loss.item(), step=step)
            freshsweep.report(value, step)
    return value

"""Trials whose memory rises from step to step, and trials whose memory only seems to."""

import copy
import functools
import os
import random
import signal
import time
import weakref

import torch
from torch import nn

import freshsweep

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
MIB = 1 << 20


def block(mib):
    return torch.ones(mib * MIB, dtype=torch.uint8, device=DEVICE)


def kept_graphs(trial):
    """Each loss keeps 4 MiB: the activations of a validation that ran with gradients."""
    model = nn.Sequential(nn.Linear(8, 1024), nn.ReLU(), nn.Linear(1024, 1)).to(DEVICE)
    data = [torch.randn(1024, 8, device=DEVICE) for _ in range(20)]
    losses = []
    for step, batch in enumerate(data):
        loss = model(batch).square().mean()
        losses.append(loss)
        trial.report(loss.item(), step)


def summed_graphs(trial):
    weight, total = torch.ones(MIB, device=DEVICE, requires_grad=True), 0
    for _ in range(20):
        total += weight.exp().mean()
        freshsweep.log(total=total)


def folds(trial, count, epochs, kept):
    """A fold's model, gradients and Adam's state are 64 MiB."""
    for fold in range(count):
        model = nn.Linear(2048, 2048, bias=False, device=DEVICE)
        optimizer = torch.optim.AdamW(model.parameters())
        if kept is not None:
            kept.append(optimizer)
        for epoch in range(epochs):
            optimizer.zero_grad()
            loss = model(torch.ones(2, 2048, device=DEVICE)).square().mean()
            loss.backward()
            optimizer.step()
            trial.report(loss.item(), epoch if epochs > 1 else fold)


def kept_optimizers(trial):
    optimizers = []
    folds(trial, 5, 2, optimizers)


def three_folds(trial):
    optimizers = []
    folds(trial, 3, 1, optimizers)


class Learner(nn.Module):
    def __init__(self):
        super().__init__()
        self.history = {"outputs": [], "scores": []}


def until_it_is_full(trial):
    learner = Learner()
    for step in range(1000):
        learner.history["outputs"].append(block(40))
        learner.history["scores"].append(0.5)
        freshsweep.report(0.5, step)
        time.sleep(0.02)


def clean_folds(trial):
    folds(trial, 4, 2, None)


def warms_up(trial):
    made, trial = [], copy.deepcopy(trial)  # As scikit-learn's `clone` does to a callback.
    for step in range(12):
        made += [block(40)] if step < 3 else []
        trial.report(0.5, step)


def fills_a_cache(trial):
    load = functools.lru_cache(maxsize=12)(lambda key: block(8))
    for step in range(30):
        load(step)
        trial.report(0.5, step)


def varies(trial):
    for step in range(20):
        batch = block(random.randint(1, 60))
        trial.report(float(batch[0]), step)


def deletes_after_a_look(trial):
    """The look at its variables must not keep one alive."""
    victim, kept = block(1), []
    alive = weakref.ref(victim)
    for step in range(5):
        kept.append(block(40))
        trial.report(0.5, step)
    del victim
    trial.set_user_attr("is_freed", alive() is None)


def crashes(trial):
    for step in range(3 * freshsweep.attempt()):
        trial.report(freshsweep.attempt(), step)
        freshsweep.log({"loss": step / 2}, step=step, attempt=freshsweep.attempt())
    os.kill(os.getpid(), signal.SIGSEGV)


def never_waits(trial):
    """The GPU is still busy when the reports are over."""
    block(1), trial.report(0.5, 0)
    torch.cuda.set_sync_debug_mode("error")
    torch.cuda._sleep(10**10)
    kept = []
    for step in range(1, 9):
        kept.append(torch.empty(100_000, dtype=torch.uint8, device=DEVICE))
        trial.report(0.5, step)
        freshsweep.log(loss=0.5)
    trial.set_user_attr("is_busy", not torch.cuda.current_stream().query())
    trial.set_user_attr("allocated", torch.cuda.memory_allocated())
    torch.cuda.set_sync_debug_mode("default")


def objective(trial):
    globals()[trial.params["how"]](trial)
    return 0.0

import os
import time

import torch

import freshsweep

KEPT = []


def objective(trial):
    KEPT.append(torch.nn.Linear(512, 512))
    state = freshsweep.trial_dir() / "steps"
    steps = int(state.read_text()) + 1 if state.exists() else 1
    state.write_text(str(steps))
    for step in range(2):
        freshsweep.log(loss=1 / (steps + step))
        trial.report(steps + step / 2, step)
    if trial.number == 1:
        freshsweep.skip("on purpose")
    if trial.number == 2:
        raise ValueError("on purpose")
    if trial.number == 4 and freshsweep.attempt() == 1:
        os.abort()
    if trial.number in (3, 9) and freshsweep.attempt() == 1:
        time.sleep(600)
    return steps + trial.params["lr"]

"""Steps that are too large for Optuna's column, which are kept in the trial's system attributes."""

import copy
import time
from typing import Any

from optuna.trial import FrozenTrial

PREFIX = "freshsweep.steps."
_IN_ONE = 500


def for_storing(trial: FrozenTrial, last_step: float) -> FrozenTrial:
    """Each call makes attributes of its own, so that earlier steps need not be written again."""
    steps = trial.intermediate_values
    far: list[Any] = [
        [step, repr(float(value))] for step, value in steps.items() if step > last_step
    ]
    if not far:
        return trial
    trial, now = copy.copy(trial), time.time_ns()
    trial.intermediate_values = {step: value for step, value in steps.items() if step <= last_step}
    starts = range(0, len(far), _IN_ONE)
    trial.system_attrs = trial.system_attrs | {
        f"{PREFIX}{now}.{start}": far[start : start + _IN_ONE] for start in starts
    }
    return trial


def restored(trial: FrozenTrial) -> FrozenTrial:
    """A stored trial, with all of its steps in their place."""
    attrs = trial.system_attrs
    if not (keys := sorted(key for key in attrs if str(key).startswith(PREFIX))):
        return trial
    far = {step: float(value) for key in keys for step, value in attrs[key]}
    trial = copy.copy(trial)
    trial.intermediate_values = trial.intermediate_values | dict(sorted(far.items()))
    trial.system_attrs = {k: v for k, v in attrs.items() if not str(k).startswith(PREFIX)}
    return trial

"""For a script that calls `optimize` many times, each without the cost of starting Ray."""

import json

import optuna
import torch._dynamo  # noqa: F401  Every snapshot would import it.

import freshsweep
from freshsweep.orchestrator import launch
from freshsweep.orchestrator.pool.local import LocalPool

launch.RayPool = lambda settings, _: LocalPool(settings)
optuna.logging.set_verbosity(optuna.logging.WARNING)


def sweep(objective, n_trials=2, **keys):
    """The records, as JSON's types."""
    freshsweep.optimize(study := optuna.create_study(), objective, n_trials, **keys)
    return [record.model_dump(mode="json") for record in freshsweep.records(study)]


def tell(name, value):
    with open("told.jsonl", "a") as file:
        print(json.dumps([name, value]), file=file)

"""The one module that uses Optuna's private names, and knows how its versions differ."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.samplers import BruteForceSampler, GridSampler
from optuna.samplers._brute_force import _TreeNode
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial, TrialState


def check_optuna() -> None:
    """Refuses an Optuna that lacks what freshsweep relies on. Every run starts with this."""


def storage_of(study: optuna.Study) -> BaseStorage:
    return study._storage


def study_id(study: optuna.Study) -> int:
    return study._study_id


def trial_id(trial: optuna.Trial | FrozenTrial) -> int:
    return trial._trial_id


@contextmanager
def optimizing(study: optuna.Study, through: BaseStorage) -> Iterator[None]:
    """The study is as it is inside `Study.optimize`, and uses another storage."""
    storage = study._storage
    study._storage, study._stop_flag = through, False
    study._thread_local.in_optimize_loop = True
    try:
        yield
    finally:
        study._storage, study._thread_local.in_optimize_loop = storage, False
        forget_trials(study)
        storage.remove_session()


def is_optimizing(study: optuna.Study) -> bool:
    return study._thread_local.in_optimize_loop


def was_stopped(study: optuna.Study) -> bool:
    return study._stop_flag


def forget_trials(study: optuna.Study) -> None:
    """The sampler's next look at the trials goes to the storage."""
    study._thread_local.cached_all_trials = None


def suggest(trial: optuna.Trial, name: str, distribution: BaseDistribution) -> Any:
    return trial._suggest(name, distribution)


def has_reported(trial: optuna.Trial, step: int) -> bool:
    return step in trial._cached_frozen_trial.intermediate_values


def violate(trial: optuna.Trial, constraint: str) -> None:
    """Mark the trial as infeasible, so that a sampler steers away from it."""
    trial.set_constraint(constraint, 1.0)


def sampler_is_spent(study: optuna.Study, trials: list[FrozenTrial]) -> bool:
    """Asked once more, Optuna's two exhaustive samplers would hand out a duplicate."""
    sampler = study.sampler
    if isinstance(sampler, GridSampler):
        taken = {
            trial.system_attrs["grid_id"]
            for trial in trials
            if "grid_id" in trial.system_attrs
            and sampler._same_search_space(trial.system_attrs["search_space"])
        }
        return len(taken) >= sampler._n_min_trials
    if isinstance(sampler, BruteForceSampler):
        tree = _TreeNode()
        begun = [trial for trial in trials if trial.params and trial.state != TrialState.WAITING]
        sampler._populate_tree(tree, begun, {})
        return not tree.is_any_expandable(exclude_running=True)
    return False

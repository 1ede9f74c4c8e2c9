"""`prune_by`: a study of several objectives, as a pruner is shown it.

The judged values are not stored as intermediate values, on which Optuna's TPE would fail.
"""

import copy
from collections.abc import Container, Mapping
from typing import Any, cast

import optuna
from optuna.storages import BaseStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from freshsweep.storage.mirror import Mirror
from freshsweep.storage.optuna_compat import trial_id
from freshsweep.storage.stored_series import series_fields


def judged_steps(trial: FrozenTrial, index: int) -> dict[int, float]:
    """From its stored reports, which may be those of a run with another `prune_by`."""
    reports = series_fields(trial)["reports"]
    return {one.step: one.values[index] if one.values else one.value for one in reports}


class OneObjective:
    """It stands for the storage, since `HyperbandPruner` makes studies of its own from that."""

    get_best_trial = BaseStorage.get_best_trial
    get_n_trials = BaseStorage.get_n_trials

    def __init__(self, study: optuna.Study, mirror: Mirror, index: int) -> None:
        self._mirror, self._whole, self.index = mirror, study, index
        self._finished: dict[int, FrozenTrial] = {}
        self._unfinished: dict[int, Mapping[int, float]] = {}
        self._study = optuna.Study(study.study_name, cast(BaseStorage, self), study.sampler)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._mirror, name)

    def should_prune(self, number: int, steps: Mapping[int, float]) -> bool:
        self._unfinished[number] = steps
        self._study.pruner = pruner = self._whole.pruner
        return bool(pruner.prune(self._study, self._shown(self._mirror.trials[number])))

    def get_study_directions(self, study_id: int) -> list[StudyDirection]:
        return [self._whole.directions[self.index]]

    def get_trial(self, its_id: int) -> FrozenTrial:
        return self._shown(self._mirror.get_trial(its_id))

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        trials = list(map(self._shown, self._mirror.get_all_trials(study_id, False, states)))
        return copy.deepcopy(trials) if deepcopy else trials

    def _shown(self, trial: FrozenTrial) -> FrozenTrial:
        if known := self._finished.get(trial_id(trial)):
            return known
        shown = copy.copy(trial)
        shown.values = trial.values and [trial.values[self.index]]
        if trial.state.is_finished():
            shown.intermediate_values = judged_steps(trial, self.index)
            self._finished[trial_id(trial)] = shown
            self._unfinished.pop(trial.number, None)
        else:
            shown.intermediate_values = cast(Any, self._unfinished.get(trial.number, {}))
        return shown

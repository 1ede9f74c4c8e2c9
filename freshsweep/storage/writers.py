"""Writing the difference between two versions of a trial. Writing it twice does no harm."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from optuna.exceptions import UpdateFinishedTrialError
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial, TrialState

from freshsweep.storage import optuna_compat
from freshsweep.storage.optuna_compat.many_steps import set_steps
from freshsweep.storage.outages import call_threads

Change = tuple[FrozenTrial, FrozenTrial]
"""As stored, and as it is now. Either may lack the steps that are in both."""

UNFINISHED = (TrialState.RUNNING, TrialState.WAITING)
_UNSET = object()


def changed(old: Mapping[Any, Any], new: Mapping[Any, Any]) -> Iterator[tuple[Any, Any]]:
    return ((key, value) for key, value in new.items() if old.get(key, _UNSET) is not value)


class PlainWriter:
    """Through Optuna's public interface, for any storage. The state goes last."""

    def __init__(self, storage: BaseStorage, study_id: int) -> None:
        self._storage = storage
        self._study_id = study_id

    def create(self, trial: FrozenTrial) -> tuple[int, int]:
        """The new trial's id and number."""
        call_threads.stop_if_abandoned()
        trial_id = self._storage.create_new_trial(self._study_id, trial)
        return trial_id, self._storage.get_trial_number_from_id(trial_id)

    def save(self, changes: Sequence[Change]) -> list[int]:
        """The ids of the trials that were found finished, and so were left as they are."""
        finished = []
        for old, new in changes:
            try:
                self._save(optuna_compat.trial_id(new), old, new)
            except UpdateFinishedTrialError:
                finished.append(optuna_compat.trial_id(new))
        return finished

    def finished_among(self, trial_ids: Collection[int]) -> set[int]:
        unfinished = self._storage.get_all_trials(self._study_id, False, UNFINISHED)
        return set(trial_ids).difference(map(optuna_compat.trial_id, unfinished))

    def _save(self, trial_id: int, old: FrozenTrial, new: FrozenTrial) -> None:
        storage = self._storage
        for name, value in changed(old.params, new.params):
            distribution = new.distributions[name]
            internal = distribution.to_internal_repr(value)
            call_threads.stop_if_abandoned()
            storage.set_trial_param(trial_id, name, internal, distribution)
        set_steps(
            storage, trial_id, dict(changed(old.intermediate_values, new.intermediate_values))
        )
        for key, value in changed(old.user_attrs, new.user_attrs):
            call_threads.stop_if_abandoned()
            storage.set_trial_user_attr(trial_id, key, value)
        for key, value in changed(old.system_attrs, new.system_attrs):
            call_threads.stop_if_abandoned()
            storage.set_trial_system_attr(trial_id, key, value)
        if new.state != old.state:
            call_threads.stop_if_abandoned()
            storage.set_trial_state_values(trial_id, new.state, new.values)

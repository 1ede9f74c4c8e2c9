"""Writing the difference between two versions of a trial. Writing it twice does no harm."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial

from freshsweep.storage import optuna_compat

Change = tuple[FrozenTrial, FrozenTrial]
"""As stored, and as it is now."""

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
        trial_id = self._storage.create_new_trial(self._study_id, trial)
        return trial_id, self._storage.get_trial_number_from_id(trial_id)

    def save(self, changes: Sequence[Change]) -> None:
        storage = self._storage
        for old, new in changes:
            trial_id = optuna_compat.trial_id(new)
            if storage.get_trial(trial_id).state.is_finished():
                continue
            for name, value in changed(old.params, new.params):
                distribution = new.distributions[name]
                internal = distribution.to_internal_repr(value)
                storage.set_trial_param(trial_id, name, internal, distribution)
            for step, value in changed(old.intermediate_values, new.intermediate_values):
                storage.set_trial_intermediate_value(trial_id, step, value)
            for key, value in changed(old.user_attrs, new.user_attrs):
                storage.set_trial_user_attr(trial_id, key, value)
            for key, value in changed(old.system_attrs, new.system_attrs):
                storage.set_trial_system_attr(trial_id, key, value)
            if new.state != old.state:
                storage.set_trial_state_values(trial_id, new.state, new.values)

"""The driver's storage: reads come from memory, and writes reach the database at `flush`."""

import copy
from collections.abc import Callable, Container, Sequence
from datetime import datetime
from typing import Any

from optuna.distributions import BaseDistribution, check_distribution_compatibility
from optuna.storages import BaseStorage, InMemoryStorage
from optuna.trial import FrozenTrial, TrialState

from freshsweep.storage import attrs, optuna_compat
from freshsweep.storage.held import HeldStudy

_TABLES = ("params", "distributions", "user_attrs", "system_attrs", "intermediate_values")


def _passed_on(method: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: self._real(method, *args, **kwargs)


class Mirror(BaseStorage):
    """It holds one study. A call that concerns another goes straight to the real storage.

    A trial that was handed out is never changed: each write makes a new version.
    """

    create_new_study = _passed_on("create_new_study")
    delete_study = _passed_on("delete_study")
    get_all_studies = _passed_on("get_all_studies")
    get_study_directions = _passed_on("get_study_directions")
    get_study_id_from_name = _passed_on("get_study_id_from_name")
    get_study_name_from_id = _passed_on("get_study_name_from_id")

    def __init__(self, held: HeldStudy) -> None:
        self.held = held
        self.trials: list[FrozenTrial] = []
        self.waiting: set[int] = set()
        """Trial numbers."""
        self.distributions: dict[str, BaseDistribution] = {}
        """The latest of each parameter."""
        self._numbers: dict[int, int] = {}
        self._stored: dict[int, FrozenTrial] = {}
        """What the database has of each trial that has changed since."""
        self._needs_json = not isinstance(held.storage, InMemoryStorage)
        self._study_attrs = {
            kind: dict(self._real(f"get_study_{kind}_attrs", held.study_id))
            for kind in ("user", "system")
        }
        self._catch_up()

    def __reduce__(self) -> tuple[Any, ...]:
        """A callback may pickle the study as a checkpoint; it gets the real storage."""
        self.flush()
        return copy.copy, (self.held.storage,)

    def flush(self) -> None:
        if self._stored:
            changes = [(old, self.trials[number]) for number, old in self._stored.items()]
            self.held.patiently(lambda: self.held.writer.save(changes))
            self._stored.clear()

    def _real(self, method: str, *args: Any, **kwargs: Any) -> Any:
        return self.held.patiently(lambda: getattr(self.held.storage, method)(*args, **kwargs))

    def _catch_up(self) -> None:
        for trial in self._real("get_all_trials", self.held.study_id, False)[len(self.trials) :]:
            self._append(trial)

    def _append(self, trial: FrozenTrial) -> None:
        self._numbers[optuna_compat.trial_id(trial)] = trial.number
        self.trials.append(trial)
        self.distributions |= trial.distributions
        if trial.state == TrialState.WAITING:
            self.waiting.add(trial.number)

    def _edit(self, trial_id: int, *tables: str) -> FrozenTrial:
        number = self._numbers[trial_id]
        self.check_trial_is_updatable(trial_id, self.trials[number].state)
        self._stored.setdefault(number, self.trials[number])
        self.trials[number] = _copied(self.trials[number], tables)
        return self.trials[number]

    def _storable(self, key: str, value: Any) -> Any:
        return attrs.storable(key, value) if self._needs_json else value

    def create_new_trial(self, study_id: int, template_trial: FrozenTrial | None = None) -> int:
        if study_id != self.held.study_id:
            return int(self._real("create_new_trial", study_id, template_trial))
        trial = copy.deepcopy(template_trial) if template_trial else running_trial()
        for name, distribution in trial.distributions.items():
            check_distribution_compatibility(
                self.distributions.get(name, distribution), distribution
            )
        trial.user_attrs = {k: self._storable(k, v) for k, v in trial.user_attrs.items()}
        trial.system_attrs = {k: self._storable(k, v) for k, v in trial.system_attrs.items()}
        trial.number = len(self.trials)
        trial_id, trial.number = self.held.patiently(lambda: self.held.writer.create(trial))
        optuna_compat.set_trial_id(trial, trial_id)
        if trial.number == len(self.trials):
            self._append(trial)
        else:  # Another program has added trials, as optuna-dashboard can.
            self._catch_up()
        return trial_id

    def get_trial(self, trial_id: int) -> FrozenTrial:
        if trial_id not in self._numbers:
            return self._real("get_trial", trial_id)  # type: ignore[no-any-return]
        trial = self.trials[self._numbers[trial_id]]
        # `optuna.Trial` writes into the object that it gets from here.
        return trial if trial.state.is_finished() else _copied(trial, _TABLES)

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        if study_id != self.held.study_id:
            return list(self._real("get_all_trials", study_id, deepcopy, states))
        trials = (
            [t for t in self.trials if t.state in states] if states is not None else self.trials
        )
        return copy.deepcopy(trials) if deepcopy else list(trials)

    def set_trial_param(
        self,
        trial_id: int,
        param_name: str,
        param_value_internal: float,
        distribution: BaseDistribution,
    ) -> None:
        if trial_id not in self._numbers:
            self._real("set_trial_param", trial_id, param_name, param_value_internal, distribution)
            return
        trial = self._edit(trial_id, "params", "distributions")
        self._storable(param_name, None)
        known = self.distributions.get(param_name, distribution)
        check_distribution_compatibility(known, distribution)
        distribution = self.distributions[param_name] = _shared(known, distribution)
        trial.params[param_name] = distribution.to_external_repr(param_value_internal)
        trial.distributions[param_name] = distribution

    def set_trial_state_values(
        self, trial_id: int, state: TrialState, values: Sequence[float] | None = None
    ) -> bool:
        if trial_id not in self._numbers:
            return bool(self._real("set_trial_state_values", trial_id, state, values))
        trial = self._edit(trial_id)
        if state == TrialState.RUNNING:
            if trial.state != TrialState.WAITING:
                return False
            trial.datetime_start = datetime.now()
        trial.state = state
        (self.waiting.add if state == TrialState.WAITING else self.waiting.discard)(trial.number)
        if values is not None:
            trial.values = values
        if state.is_finished():
            trial.datetime_complete = datetime.now()
        return True

    def set_trial_intermediate_value(
        self, trial_id: int, step: int, intermediate_value: float
    ) -> None:
        if trial_id not in self._numbers:
            self._real("set_trial_intermediate_value", trial_id, step, intermediate_value)
        else:
            trial = self._edit(trial_id, "intermediate_values")
            trial.intermediate_values[step] = intermediate_value

    def set_trial_user_attr(self, trial_id: int, key: str, value: Any) -> None:
        self._set_trial_attr("user", trial_id, key, self._storable(key, value))

    def set_trial_system_attr(self, trial_id: int, key: str, value: Any) -> None:
        self._set_trial_attr("system", trial_id, key, self._storable(key, value))

    def _set_trial_attr(self, kind: str, trial_id: int, key: str, value: Any) -> None:
        if trial_id not in self._numbers:
            self._real(f"set_trial_{kind}_attr", trial_id, key, value)
        else:
            getattr(self._edit(trial_id, f"{kind}_attrs"), f"{kind}_attrs")[key] = value

    def set_study_user_attr(self, study_id: int, key: str, value: Any) -> None:
        self._set_study_attr("user", study_id, key, self._storable(key, value))

    def set_study_system_attr(self, study_id: int, key: str, value: Any) -> None:
        self._set_study_attr("system", study_id, key, self._storable(key, value))

    def _set_study_attr(self, kind: str, study_id: int, key: str, value: Any) -> None:
        self._real(f"set_study_{kind}_attr", study_id, key, value)
        if study_id == self.held.study_id:
            self._study_attrs[kind] = {**self._study_attrs[kind], key: value}

    def get_study_user_attrs(self, study_id: int) -> dict[str, Any]:
        return self._get_study_attrs("user", study_id)

    def get_study_system_attrs(self, study_id: int) -> dict[str, Any]:
        return self._get_study_attrs("system", study_id)

    def _get_study_attrs(self, kind: str, study_id: int) -> dict[str, Any]:
        if study_id == self.held.study_id:
            return self._study_attrs[kind]
        return dict(self._real(f"get_study_{kind}_attrs", study_id))


def running_trial(**system_attrs: Any) -> FrozenTrial:
    now = datetime.now()
    return FrozenTrial(-1, TrialState.RUNNING, None, now, None, {}, {}, {}, system_attrs, {}, -1)


def _copied(trial: FrozenTrial, tables: Sequence[str]) -> FrozenTrial:
    trial = copy.copy(trial)
    for table in tables:
        setattr(trial, table, dict(getattr(trial, table)))
    return trial


def _shared(known: BaseDistribution, given: BaseDistribution) -> BaseDistribution:
    """One object for equal distributions, rather than one for each trial."""
    return known if known == given and repr(known) == repr(given) else given

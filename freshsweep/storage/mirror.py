"""The driver's storage: reads come from memory, and writes reach the database at `flush`."""

import copy
import functools
import threading
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any, TypeVar, cast

from optuna.distributions import (
    BaseDistribution,
    check_distribution_compatibility,
    distribution_to_json,
)
from optuna.storages import BaseStorage, InMemoryStorage
from optuna.trial import FrozenTrial, TrialState

from freshsweep.storage import attrs, optuna_compat
from freshsweep.storage.capacity import SURE_BYTES, fitted
from freshsweep.storage.format import KEY
from freshsweep.storage.heartbeats import Heartbeats
from freshsweep.storage.held import HeldStudy
from freshsweep.storage.optuna_compat.beating import WithHeartbeats
from freshsweep.storage.replica import Replica, copied

F = TypeVar("F", bound=Callable[..., Any])
Lens = Callable[[Sequence[FrozenTrial]], list[FrozenTrial]]
_TABLES = ("params", "distributions", "user_attrs", "system_attrs", "intermediate_values")


def _locked(method: F) -> F:
    """Other threads of the caller's may use the study too."""

    @functools.wraps(method)
    def locked(self: "Mirror", /, *args: Any, **kwargs: Any) -> Any:
        with self.turn:
            return method(self, *args, **kwargs)

    return cast(F, locked)


def _passed_on(method: str) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: self._real(method, *args, **kwargs)


class Mirror(BaseStorage, WithHeartbeats):
    """It holds one study. A call that concerns another goes straight to the real storage.

    A trial that was handed out is never changed.
    """

    create_new_study = _passed_on("create_new_study")
    delete_study = _passed_on("delete_study")
    get_all_studies = _passed_on("get_all_studies")
    get_study_directions = _passed_on("get_study_directions")
    get_study_id_from_name = _passed_on("get_study_id_from_name")
    get_study_name_from_id = _passed_on("get_study_name_from_id")
    record_heartbeat = _passed_on("record_heartbeat")

    def __init__(self, held: HeldStudy) -> None:
        self.held = held
        self.turn = threading.RLock()
        self._study_id: int | None = held.study_id
        """None once it is closed."""
        self._needs_json = not isinstance(held.storage, InMemoryStorage)
        self._study_attrs = {
            kind: dict(self._real(f"get_study_{kind}_attrs", held.study_id))
            for kind in ("user", "system")
        }
        self._replica = Replica(held)
        self.trials, self.waiting = self._replica.trials, self._replica.waiting
        self.distributions, self._numbers = self._replica.distributions, self._replica.numbers
        self._heartbeats: Heartbeats | None = None
        self._stale: set[int] = set()
        self._lenses: dict[int, Lens | None] = {}
        self.stand_for(held.storage)

    def __reduce__(self) -> tuple[Any, ...]:
        """A callback may pickle the study as a checkpoint; it gets the real storage."""
        self.flush()
        return copy.copy, (self.held.storage,)

    @_locked
    def flush(self) -> None:
        self._replica.flush()

    @contextmanager
    def seen_through(self, lens: Lens | None) -> Iterator[None]:
        """Meanwhile, this thread is given the lens's version of the study's trials."""
        self._lenses[threading.get_ident()] = lens
        try:
            yield
        finally:
            self._lenses.pop(threading.get_ident(), None)

    @_locked
    def look_outside(self) -> None:
        """Notice a lost lock, an outage, and the trials that another program has finished."""
        self.held.check()
        self._replica.notice_finished()

    @_locked
    def catch_up(self) -> None:
        """Load the trials that another program has added."""
        self._replica.catch_up()

    @_locked
    def stored_study_attrs(self) -> dict[str, Any]:
        """The system attributes as the database has them, with what other programs have written."""
        return dict(self._real("get_study_system_attrs", self.held.study_id))

    @_locked
    def forget_unsaved(self) -> None:
        self._replica.forget_unsaved()

    @_locked
    def close(self) -> None:
        """A trial of another thread's may keep this storage. From now on, it is the real one."""
        if self._heartbeats:
            self._heartbeats.stop()
        self._study_id, self._numbers = None, {}

    @_locked
    def keep_alive(self, trial_id: int) -> None:
        """If the storage has heartbeats, the trial gets them for as long as it is RUNNING."""
        if self.beating:
            self.record_heartbeat(trial_id)
            self._heartbeats = self._heartbeats or Heartbeats(self.beating, self._is_running)
            self._heartbeats.trial_ids.add(trial_id)

    @_locked
    def stale_trial_ids(self, study_id: int) -> list[int]:
        self.flush()
        stale = self.held.patiently(lambda: self.stale_in_database(study_id))
        # After an outage, the heartbeats of our own trials are old too.
        stale = [
            one for one in stale if not (self._heartbeats and one in self._heartbeats.trial_ids)
        ]
        if stale and study_id == self._study_id:
            self._replica.catch_up()
            self._stale.update(stale)
        return stale

    def _is_running(self, trial_id: int) -> bool:
        return self.trials[self._replica.numbers[trial_id]].state == TrialState.RUNNING

    @_locked
    def _real(self, method: str, *args: Any, may_be_refused: bool = False, **kwargs: Any) -> Any:
        call = functools.partial(getattr(self.held.storage, method), *args, **kwargs)
        if self._study_id is None:
            return call()
        return self.held.patiently(call, may_be_refused=may_be_refused)

    def _updatable(self, trial_id: int) -> int:
        number = self._numbers[trial_id]
        self.check_trial_is_updatable(trial_id, self.trials[number].state)
        return number

    def _storable(self, owner: str, kind: str, key: str, value: Any) -> Any:
        if not self._needs_json:
            return value
        table, capacity = f"{owner}_{kind}_attributes", self.held.capacity
        if kind == "system" and key == KEY and isinstance(value, str):
            value = fitted(value, capacity.surely_in(table))
        return attrs.storable(key, value, capacity.bytes_in(table))

    def _is_doubtful(self, key: str, value: Any) -> bool:
        """Whether only the storage can tell if it takes this attribute."""
        capacity = self.held.capacity
        too_long = capacity.is_hidden and attrs.stored_bytes(value) > SURE_BYTES
        return too_long or ((capacity.is_hidden or bool(capacity.tables)) and not key.isascii())

    @_locked
    def create_new_trial(self, study_id: int, template_trial: FrozenTrial | None = None) -> int:
        if study_id != self._study_id:
            return int(self._real("create_new_trial", study_id, template_trial))
        trial = copy.deepcopy(template_trial) if template_trial else running_trial()
        for name, distribution in trial.distributions.items():
            self._check_parameter(name, distribution)
        for kind, given in (("user", trial.user_attrs), ("system", trial.system_attrs)):
            given |= {k: self._storable("trial", kind, k, v) for k, v in given.items()}
        trial.number = len(self.trials)
        trial_id, trial.number = self.held.create(trial)
        optuna_compat.set_trial_id(trial, trial_id)
        if trial.number == len(self.trials):
            self._replica.put(trial)
        else:  # Another program has added trials, as optuna-dashboard can.
            self._replica.catch_up()
        return trial_id

    @_locked
    def get_trial(self, trial_id: int) -> FrozenTrial:
        if trial_id not in self._numbers:
            return self._real("get_trial", trial_id)  # type: ignore[no-any-return]
        trial = self.trials[self._numbers[trial_id]]
        # `optuna.Trial` writes into the object that it gets from here.
        return trial if trial.state.is_finished() else copied(trial, _TABLES)

    @_locked
    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        if study_id != self._study_id:
            return list(self._real("get_all_trials", study_id, deepcopy, states))
        lens = self._lenses.get(threading.get_ident())
        trials = lens(self.trials) if lens else self.trials
        trials = trials if states is None else [t for t in trials if t.state in states]
        return copy.deepcopy(trials) if deepcopy else self._replica.hand_out(list(trials))

    @_locked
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
        number = self._updatable(trial_id)
        known = self._check_parameter(param_name, distribution)
        trial = self._replica.edit(number, "params", "distributions")
        distribution = self.distributions[param_name] = _shared(known, distribution)
        trial.params[param_name] = distribution.to_external_repr(param_value_internal)
        trial.distributions[param_name] = distribution

    def _check_parameter(self, name: str, distribution: BaseDistribution) -> BaseDistribution:
        """Gives the distribution that the study knows by this name."""
        self._storable("trial", "user", name, None)
        known = self.distributions.get(name, distribution)
        check_distribution_compatibility(known, distribution)
        room = self.held.capacity.tables.get("trial_params")
        if room and (size := len(distribution_to_json(distribution))) > room:
            raise ValueError(
                f'The choices of "{name}" are {size:,} bytes as JSON, and the limit is {room:,}.'
            )
        return known

    @_locked
    def set_trial_state_values(
        self, trial_id: int, state: TrialState, values: Sequence[float] | None = None
    ) -> bool:
        if trial_id not in self._numbers:
            return bool(self._real("set_trial_state_values", trial_id, state, values))
        if trial_id in self._stale:  # Of the programs that found it stale, only one may fail it.
            self._stale.remove(trial_id)
            try:
                return bool(self._real("set_trial_state_values", trial_id, state, values))
            finally:
                self._replica.reread([trial_id])
        number = self._updatable(trial_id)
        if state == TrialState.RUNNING and self.trials[number].state != TrialState.WAITING:
            return False
        trial = self._replica.edit(number)
        trial.state = state
        if values is not None:
            trial.values = values
        if state == TrialState.RUNNING:
            trial.datetime_start = datetime.now()
        elif state.is_finished():
            trial.datetime_complete = datetime.now()
        self._replica.index(trial)
        return True

    @_locked
    def set_trial_intermediate_value(
        self, trial_id: int, step: int, intermediate_value: float
    ) -> None:
        if trial_id not in self._numbers:
            self._real("set_trial_intermediate_value", trial_id, step, intermediate_value)
        else:
            self._replica.add_step(self._updatable(trial_id), step, intermediate_value)

    def set_trial_user_attr(self, trial_id: int, key: str, value: Any) -> None:
        self._set_trial_attr("user", trial_id, key, value)

    def set_trial_system_attr(self, trial_id: int, key: str, value: Any) -> None:
        self._set_trial_attr("system", trial_id, key, value)

    @_locked
    def _set_trial_attr(self, kind: str, trial_id: int, key: str, value: Any) -> None:
        value = self._storable("trial", kind, key, value)
        is_doubtful = self._is_doubtful(key, value)
        if is_doubtful or trial_id not in self._numbers:
            self._real(f"set_trial_{kind}_attr", trial_id, key, value, may_be_refused=is_doubtful)
        if trial_id in self._numbers:
            trial = self._replica.edit(self._updatable(trial_id), f"{kind}_attrs")
            getattr(trial, f"{kind}_attrs")[key] = value

    def set_study_user_attr(self, study_id: int, key: str, value: Any) -> None:
        self._set_study_attr("user", study_id, key, value)

    def set_study_system_attr(self, study_id: int, key: str, value: Any) -> None:
        self._set_study_attr("system", study_id, key, value)

    @_locked
    def _set_study_attr(self, kind: str, study_id: int, key: str, value: Any) -> None:
        value = self._storable("study", kind, key, value)
        is_doubtful = self._is_doubtful(key, value)
        self._real(f"set_study_{kind}_attr", study_id, key, value, may_be_refused=is_doubtful)
        if study_id == self._study_id:
            self._study_attrs[kind] = {**self._study_attrs[kind], key: value}

    def get_study_user_attrs(self, study_id: int) -> dict[str, Any]:
        return self._get_study_attrs("user", study_id)

    def get_study_system_attrs(self, study_id: int) -> dict[str, Any]:
        return self._get_study_attrs("system", study_id)

    def _get_study_attrs(self, kind: str, study_id: int) -> dict[str, Any]:
        if study_id == self._study_id:
            return self._study_attrs[kind]
        return dict(self._real(f"get_study_{kind}_attrs", study_id))


def running_trial(**system_attrs: Any) -> FrozenTrial:
    now = datetime.now()
    return FrozenTrial(-1, TrialState.RUNNING, None, now, None, {}, {}, {}, system_attrs, {}, -1)


def _shared(known: BaseDistribution, given: BaseDistribution) -> BaseDistribution:
    """One object for equal distributions, rather than one for each trial."""
    return known if known == given and repr(known) == repr(given) else given

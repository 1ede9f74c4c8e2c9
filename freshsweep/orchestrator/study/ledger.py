"""The life of a trial in the study: begun, attempted, and finished or put back."""

from __future__ import annotations

import pickle
import time
import warnings
from collections.abc import Mapping
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from freshsweep.config import Parameter, suggest_space
from freshsweep.errors import FreshsweepError, Halted, redact
from freshsweep.model.record import Attempt, Outcome, Worker
from freshsweep.model.seeds import derive_seed
from freshsweep.orchestrator.state import Flight
from freshsweep.orchestrator.study.proposals import Grid
from freshsweep.storage.format import KEY, OOM_CONSTRAINT, TrialEntry, trial_entry
from freshsweep.storage.mirror import Mirror, running_trial
from freshsweep.storage.optuna_compat import sampler_is_spent
from freshsweep.system.trial_files import TrialFiles
from freshsweep.wire.messages import Ended, Plan

_STATES: dict[Outcome, TrialState] = {
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "oom": TrialState.PRUNED,
}


class Ledger:
    def __init__(
        self,
        study: optuna.Study,
        mirror: Mirror,
        plan: Plan,
        space: Mapping[str, Parameter],
        grid: Grid | None = None,
    ) -> None:
        self.study = study
        self.mirror = mirror
        self._plan = plan
        self._space = space
        self._grid = grid

    def has_next(self) -> bool:
        if self.mirror.waiting:
            return True
        if self._grid is not None:
            return len(self._grid) > 0
        return not sampler_is_spent(self.study, self.mirror.trials)

    def begin(self) -> Flight:
        """`Study.ask`, except that a new trial is ours from its first moment in the database."""
        mirror = self.mirror
        self.study._thread_local.cached_all_trials = None
        if mirror.waiting:
            trial_id = mirror.trials[min(mirror.waiting)]._trial_id
            mirror.set_trial_state_values(trial_id, TrialState.RUNNING)
            entry = trial_entry(mirror.get_trial(trial_id))
        else:
            attrs: dict[str, Any] = {KEY: self._new_stamp(len(mirror.trials)).stored()}
            if self._grid is not None:
                attrs["fixed_params"] = self._grid.next_point()
            trial_id = mirror.create_new_trial(self.study._study_id, running_trial(**attrs))
            entry = None
        entry = entry or self._new_stamp(mirror.get_trial(trial_id).number)
        mirror.set_trial_system_attr(trial_id, KEY, entry.stored())
        try:
            flight = Flight(optuna.Trial(self.study, trial_id), entry)
            self._suggest_space(flight.trial)
        except BaseException:
            mirror.set_trial_state_values(trial_id, TrialState.WAITING)
            raise
        if not entry.history:
            TrialFiles(self._plan.dir, flight.number).set_aside()
        return flight

    def _new_stamp(self, number: int) -> TrialEntry:
        plan = self._plan
        index = number if plan.settings.trial_seed == "vary" else 0
        return TrialEntry(seed=derive_seed(plan.seed, "trial", index), sweep_seed=plan.seed)

    def _suggest_space(self, trial: optuna.Trial) -> None:
        if not self._space:
            return
        try:
            with warnings.catch_warnings():  # A trial that is taken up keeps its old ranges.
                warnings.filterwarnings("ignore", "Inconsistent parameter values")
                suggest_space(self._space, trial)
        except FreshsweepError:
            raise
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
            raise Halted(f"Trial {trial.number} cannot be sampled: {problem}") from error
        if self._grid is not None:
            self._grid.take(trial.params)

    def attempt(self, flight: Flight) -> bytes:
        """Record that an attempt starts, and give the trial as its worker will see it."""
        self._update(flight, history=[*flight.entry.history, Attempt(started=time.time())])
        self.mirror.flush()
        return pickle.dumps(self.frozen(flight))

    def assigned(self, flight: Flight, worker: Worker) -> None:
        self._update_attempt(flight, worker=worker)

    def attempt_ended(self, flight: Flight, end: str, *, spends_retry: bool = False) -> None:
        self._update_attempt(flight, ended=time.time(), end=end)
        if spends_retry:
            self._update(flight, crashes=flight.entry.crashes + 1)

    def put_back(self, flight: Flight) -> None:
        """The next run takes it up, with its number and parameters."""
        if flight.entry.history and flight.entry.history[-1].end is None:
            self.attempt_ended(flight, "interrupted")
        self.mirror.set_trial_state_values(flight.trial._trial_id, TrialState.WAITING)

    def finish(self, flight: Flight, ended: Ended) -> None:
        """The record and the result reach the database together."""
        result, trial = ended.result, flight.trial
        self._update(
            flight, outcome=result.outcome, error=_error_text(ended), **dict(result.measured)
        )
        for key, value in flight.entry.user_attrs().items():
            self.mirror.set_trial_user_attr(trial._trial_id, key, value)
        if result.outcome == "oom":
            trial.set_constraint(OOM_CONSTRAINT, 1.0)
        values = list(result.values) if result.values else None
        try:
            self.study.tell(trial, values, _STATES.get(result.outcome, TrialState.FAIL))
        except Exception:
            # A `constraints_func` may read what the trial did not live to set.
            if result.outcome != "oom" or not self.frozen(flight).state.is_finished():
                raise
        finally:
            self.mirror.flush()

    def frozen(self, flight: Flight) -> FrozenTrial:
        return self.mirror.trials[flight.number]

    def _update_attempt(self, flight: Flight, **fields: Any) -> None:
        *earlier, last = flight.entry.history
        self._update(flight, history=[*earlier, last.model_copy(update=fields)])

    def _update(self, flight: Flight, **fields: Any) -> None:
        flight.entry = flight.entry.model_copy(update=fields)
        self.mirror.set_trial_system_attr(flight.trial._trial_id, KEY, flight.entry.stored())


def _error_text(ended: Ended) -> str | None:
    return redact(str(ended.result.failure)) if ended.result.failure else None

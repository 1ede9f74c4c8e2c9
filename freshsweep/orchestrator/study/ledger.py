"""What the study records of an active trial: its attempts, and its end."""

import pickle
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from optuna.exceptions import UpdateFinishedTrialError
from optuna.trial import FrozenTrial, TrialState

from freshsweep.model.record import Attempt, Worker
from freshsweep.orchestrator.run import Run
from freshsweep.orchestrator.state import ActiveTrial
from freshsweep.orchestrator.study.answers import Responder
from freshsweep.orchestrator.study.one_objective import OneObjective
from freshsweep.orchestrator.study.series_log import MOST_METRICS
from freshsweep.passwords import redact, redact_within
from freshsweep.storage.format import KEY, OOM_CONSTRAINT, SKIP_CONSTRAINT, Foreseen
from freshsweep.storage.optuna_compat import not_stopped_by_sampler, trial_id, violate
from freshsweep.storage.outside import state_of
from freshsweep.storage.stored_series import EMPTY_PAGE, page_keys
from freshsweep.system.trial_files import TrialFiles
from freshsweep.wire.attempt_result import Result
from freshsweep.wire.plan import Plan


class Ledger:
    def __init__(self, run: Run, plan: Plan) -> None:
        self._settings = plan.settings
        self._run, self._study, self._mirror = run, run.study, run.mirror
        self._judge: OneObjective | None = None
        if len(plan.directions) > 1 and (index := plan.settings.prune_by) is not None:
            self._judge = OneObjective(run.study, run.mirror, index)
        self._repeated: dict[int, int] = {}
        """By trial: the reports that were dropped."""
        self._has_left_out_names = False

    def responder_for(
        self, trial: ActiveTrial, review: Callable[[str | None], str | None]
    ) -> Responder:
        return Responder(trial.in_study, self._mirror, self._run.space_check, review, self._judge)

    def save_progress(self, running: Sequence[ActiveTrial]) -> None:
        """Called every second, before the mirror is flushed."""
        for trial in running:
            self._save_series(trial, is_last=False)

    def conclude(self) -> None:
        """As the run ends: say what it did not record."""
        if self._repeated:
            count, others = sum(self._repeated.values()), len(self._repeated) - 1
            self._run.observer.remark(
                f"{count:,} {'report was' if count == 1 else 'reports were'} dropped, in trial"
                f" {min(self._repeated)}{f' and {others:,} more' * bool(others)}, because the step"
                " was already reported, as when each fold counts its epochs from 0. Only a step's"
                " first value is kept and judged. Give each report a step of its own, such as"
                " fold * epochs + epoch."
            )
        if self._has_left_out_names:
            self._run.observer.remark(
                f"A trial logged more than {MOST_METRICS} names, and the later ones were dropped."
                " Give a step as step=, and not as part of a name."
            )

    def _save_series(self, trial: ActiveTrial, *, is_last: bool) -> None:
        if responder := trial.responder:
            with suppress(UpdateFinishedTrialError):
                responder.series.save(is_last=is_last)
            if responder.repeated:
                self._repeated[trial.number] = responder.repeated
            self._has_left_out_names |= responder.series.has_left_out_names

    def stored(self, trial: ActiveTrial) -> FrozenTrial:
        return self._mirror.trials[trial.number]

    def is_finished(self, trial: ActiveTrial) -> bool:
        """Somebody else may finish a trial at any time. Nothing more is recorded of it then."""
        return self.stored(trial).state.is_finished()

    def attempt_started(self, trial: ActiveTrial) -> bytes:
        """Gives the trial as its worker will see it."""
        if not trial.entry.history:  # Optuna's retry copies the attributes of the failed trial.
            with suppress(UpdateFinishedTrialError):
                for key in page_keys(self.stored(trial)):
                    self._mirror.set_trial_system_attr(trial_id(trial.in_study), key, EMPTY_PAGE)
        self._update(trial, history=[*trial.entry.history, Attempt(started=time.time())])
        self._mirror.flush()
        return pickle.dumps(self.stored(trial))

    def assigned(self, trial: ActiveTrial, worker: Worker) -> None:
        self._update_attempt(trial, worker=worker)

    def attempt_ended(self, trial: ActiveTrial, end: str, *, spends_retry: bool = False) -> None:
        self._save_series(trial, is_last=True)
        self._update_attempt(trial, ended=time.time(), end=end)
        if spends_retry:
            self._update(trial, crashes=trial.entry.crashes + 1)

    def put_back(self, trial: ActiveTrial) -> None:
        """The next run takes it up, with its number and parameters."""
        if trial.entry.history and trial.entry.history[-1].end is None:
            self.attempt_ended(trial, "interrupted")
        with suppress(UpdateFinishedTrialError):
            self._mirror.set_trial_state_values(trial_id(trial.in_study), TrialState.WAITING)

    def finish(self, trial: ActiveTrial, result: Result, foreseen: Foreseen) -> bool:
        """The record and the result reach the database together, unless another's came first."""
        state, told = TrialState[state_of(result.outcome)], None
        files = TrialFiles(self._run.folder, trial.number)
        left_files = bool(trial.descent) and result.outcome == "complete" and files.has_files()
        trial.entry = trial.entry.model_copy(update=dict(foreseen) | {"left_files": left_files})
        try:
            with suppress(UpdateFinishedTrialError):
                self._tell(trial, result, state)
                told = self.stored(trial)
        finally:
            self._mirror.flush()
        return told is not None and told is self.stored(trial) and told.state == state

    def _tell(self, trial: ActiveTrial, result: Result, state: TrialState) -> None:
        grown = trial.responder.growth.findings(result, self._settings) if trial.responder else []
        found = (*result.measured.findings, *grown)
        shown = (one for one in found if not one.matches(self._settings.ignore))
        findings = [one.model_copy(update=redact_within(dict(one))) for one in shown]
        result = result.measuring(findings=findings)
        error = redact(str(result.failure)) if result.failure else None
        self._update(trial, outcome=result.outcome, error=error, **dict(result.measured))
        for key, value in trial.entry.user_attrs().items():
            self._mirror.set_trial_user_attr(trial_id(trial.in_study), key, value)
        if result.outcome == "oom":
            violate(trial.in_study, OOM_CONSTRAINT)
        # A repeated point may be the best.
        if trial.entry.skipped_by not in (None, "duplicates"):
            violate(trial.in_study, SKIP_CONSTRAINT)
        values = list(result.values) if result.values else None
        try:
            with not_stopped_by_sampler(self._study):
                self._study.tell(trial.in_study, values, state, skip_if_finished=True)
        except Exception:
            # A `constraints_func` may read what the trial did not live to set.
            if result.outcome not in ("oom", "skipped", "stopped") or not self.is_finished(trial):
                raise

    def _update_attempt(self, trial: ActiveTrial, **fields: Any) -> None:
        *earlier, last = trial.entry.history
        self._update(trial, history=[*earlier, last.model_copy(update=fields)])

    def _update(self, trial: ActiveTrial, **fields: Any) -> None:
        trial.entry = trial.entry.model_copy(update=fields)
        with suppress(UpdateFinishedTrialError):
            self._mirror.set_trial_system_attr(trial_id(trial.in_study), KEY, trial.entry.stored())

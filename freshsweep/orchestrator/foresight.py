"""What the driver does with a trial's parameters before they cost anything: gate, and claim."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from optuna.trial import FrozenTrial

from freshsweep.config import Settings
from freshsweep.model.record import MemoryKind, TrialRecord
from freshsweep.orchestrator.decide.claims import claim_for, limits_on
from freshsweep.orchestrator.run import Run
from freshsweep.orchestrator.skipping import forbidden
from freshsweep.orchestrator.skipping.gate import Gate
from freshsweep.orchestrator.skipping.remarks import closing_remarks
from freshsweep.orchestrator.state import ActiveTrial, SupervisorState, TrialTable
from freshsweep.orchestrator.study.steering import Steering
from freshsweep.prediction.predictor import Predictor
from freshsweep.storage.format import Foreseen
from freshsweep.wire.attempt_result import Failure, Result
from freshsweep.wire.plan import Plan

_IDLE_LAG = 0.25
"""A fit on which no decision rests is made less often."""
_TRIALS_TO_CHECK_FORBID = 10
_EXHAUSTED: dict[str | None, MemoryKind] = {
    "gpu": "gpu",
    "gpu_cap": "gpu",
    "host": "host",
    "host_cap": "host",
}


class Foresight:
    def __init__(self, run: Run, plan: Plan, earlier: Sequence[TrialRecord]) -> None:
        self._run, self._settings = run, plan.settings
        self.predictor = Predictor(earlier)
        self.gate = Gate(plan.settings, self.predictor, run.mirror.trials)
        self.gate.recall(earlier)
        self.steering = Steering(run.study, run.mirror)

    def retune(self, settings: Settings) -> None:
        self._settings = settings

    @np.errstate(all="ignore")  # The caller of `optimize` may have made an underflow an error.
    def review(
        self, trial: ActiveTrial, table: TrialTable, supervisors: Collection[SupervisorState]
    ) -> None:
        """Call it as a trial is proposed, and after each of its suggestions."""
        params, screening = self._run.mirror.trials[trial.number].params, trial.screening
        if screening.forecaster is None:
            screening.forecaster = self.predictor.peaks(self.predictor.main_figure, _IDLE_LAG)
        if params and not screening.skip:
            others = [other.screening for other in table if other is not trial]
            self.gate.judge(screening, params, others, limits_on(supervisors, self._settings))
        if self._settings.per_gpu == "auto" and not screening.skip:
            trial.claim = claim_for(params, self.predictor, self._settings)

    @np.errstate(all="ignore")
    def foreseen(self, trial: ActiveTrial, result: Result) -> Foreseen:
        """What its record will hold of all this."""
        screening, kind = trial.screening, _EXHAUSTED.get(result.exhausted)
        params, fit = self._run.mirror.trials[trial.number].params, screening.forecaster
        is_known = fit and self.predictor.shapes.may_have_all(params, fit.effects)
        limits = limits_on([part.supervisor for part in trial.parts], self._settings)
        return Foreseen(
            predicted_bytes=int(fit([params]).typical[0]) if fit and is_known else None,
            oom_chance=screening.risk and round(screening.risk, 3),
            exhausted=kind,
            limit_bytes=limits[kind] if kind else None,
            skipped_by=screening.skip.by if screening.skip else None,
        )

    def finished(self, trial: ActiveTrial, stored: FrozenTrial, record: TrialRecord) -> None:
        self.predictor.add(record)
        self.steering.finished(stored)
        self.gate.finished(trial.screening, record)
        if self.gate.budget.ran == _TRIALS_TO_CHECK_FORBID:
            self._check_forbid()

    def conclude(self) -> None:
        if self.predictor.fitted:
            self._check_forbid()
        for remark in closing_remarks(self.gate, self._settings):
            self._run.remark(remark)

    def _check_forbid(self) -> None:
        for warning in forbidden.in_vain(self._settings.forbid, self._run.mirror.distributions):
            self._run.warn_once(warning)


def as_skipped(trial: ActiveTrial, result: Result) -> Result:
    """Whatever the trial made of the news, such as catching it and returning a value."""
    if (skip := trial.screening.skip) is None:
        return result
    failure = Failure("Skipped", skip.reason)
    return replace(result, outcome="skipped", values=None, failure=failure, exhausted=None)

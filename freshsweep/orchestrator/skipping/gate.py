"""The one gate for `forbid`, `duplicates`, `skip_oom` and `freshsweep.skip`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from optuna.trial import FrozenTrial

from freshsweep.config import Settings
from freshsweep.model.record import MemoryKind, TrialRecord
from freshsweep.model.units import format_bytes
from freshsweep.orchestrator.skipping import forbidden
from freshsweep.orchestrator.skipping.points import ClosedPoints, FirstRuns, point_of
from freshsweep.orchestrator.skipping.risk_budget import HOPELESS, RiskBudget
from freshsweep.orchestrator.state import Screening, Skip
from freshsweep.prediction.outlook import Outlook
from freshsweep.prediction.predictor import Predictor

Limits = Mapping[MemoryKind, int | None]
_SAMPLERS_TRIES = 8
_ENOUGH_TO_BE_SURE = 24
"""A trial may skip itself for a passing reason."""
_MOST_IN_A_ROW = 300
_MOST_OOMS_WITHOUT_A_FIT = 20


class Gate:
    def __init__(
        self, settings: Settings, predictor: Predictor, trials: Sequence[FrozenTrial]
    ) -> None:
        """`trials` is the study's own list, which grows."""
        self.closed = ClosedPoints()
        self.budget = RiskBudget()
        self.in_a_row = 0
        """Trials skipped since one ran."""
        self.repeats = self.ran = 0
        """Over the whole sweep."""
        self._settings, self._predictor = settings, predictor
        self._trials, self._first = trials, FirstRuns(trials)
        self._latest: Skip | None = None

    def recall(self, records: Sequence[TrialRecord]) -> None:
        """What earlier runs skipped is open again: the keys or the code may have changed."""
        for record in records:
            if record.outcome and record.outcome != "skipped":
                self._note_point(record)

    def judge(
        self,
        trial: Screening,
        params: Mapping[str, Any],
        others: Iterable[Screening],
        limits: Limits,
    ) -> None:
        """Call it whenever the trial has more parameters. It sets `trial.skip`."""
        if condition := forbidden.first_met(self._settings.forbid, params):
            trial.skip = Skip("forbid", f"forbid names {condition}")
        if trial.is_retry:  # Its point may even be one that did not fit.
            return
        if not trial.skip and self._settings.duplicates == "skip":
            trial.skip = self._as_duplicate(trial, params, others)
        if not trial.skip and self._settings.skip_oom:
            trial.skip = self._as_too_large(trial, params, others, limits)

    def finished(self, trial: Screening, record: TrialRecord) -> None:
        if record.outcome != "skipped" or not trial.skip:
            self.in_a_row = 0
            self.budget.has_run(trial.risk or 0.0, ran_out=record.outcome == "oom")
            self._note_point(record)
            return
        self.in_a_row, self._latest = self.in_a_row + 1, trial.skip
        self.budget.skipped += trial.skip.by == "skip_oom"
        is_for_good = self._settings.duplicates == "skip" and (trial.risk or 0) > HOPELESS
        if trial.skip.by != "skip_oom" or is_for_good:
            self.closed.close(self._trials[record.number])

    @property
    def overrules_sampler(self) -> bool:
        """A sampler may propose the same refused point for ever. Then points are drawn instead."""
        return self.in_a_row >= _SAMPLERS_TRIES and self.in_a_row % 2 == 0

    @property
    def has_run_all(self) -> bool:
        return self._settings.duplicates == "skip" and self.closed.are_all and self.ran > 0

    def dead_end(self) -> str | None:
        """Why proposing more would not help."""
        if self.has_run_all or (self.closed.are_all and self.in_a_row >= _ENOUGH_TO_BE_SURE):
            return "every parameter set is skipped"
        if self.in_a_row >= _MOST_IN_A_ROW and self._latest:
            return f"{self.in_a_row} trials in a row were skipped (the last: {self._latest.reason})"
        ooms, is_on = self.budget.ooms, self._settings.skip_oom
        if is_on and ooms >= _MOST_OOMS_WITHOUT_A_FIT and not self._predictor.fitted:
            return f"{ooms} trials ran out of memory, and not even the smallest has fitted"
        return None

    def _note_point(self, record: TrialRecord) -> None:
        self.ran += 1
        shapes, stored = self._predictor.shapes, self._trials[record.number]
        # One that failed early would seem to repeat all that began as it did.
        if record.params and (record.outcome == "complete" or shapes.has_all(record.params)):
            is_meant = record.retry_of is not None or record.generation is not None
            self.repeats += not self._first.add(stored) and not is_meant
            if self._settings.duplicates == "skip" and shapes.has_ended_with(record.params):
                self.closed.close(stored)

    def _as_duplicate(
        self, trial: Screening, params: Mapping[str, Any], others: Iterable[Screening]
    ) -> Skip | None:
        shapes = self._predictor.shapes
        is_whole = shapes.has_all(params) and (
            not trial.has_started or shapes.has_ended_with(params)
        )
        trial.point = point_of(params) if is_whole else None
        if trial.point is None:
            return None
        running = (one.number for one in others if one.point == trial.point and not one.skip)
        if (first := self._first.of(trial.point)) is None:
            first = next(running, None)
        return None if first is None else Skip("duplicates", f"it would repeat trial {first}")

    def _as_too_large(
        self,
        trial: Screening,
        params: Mapping[str, Any],
        others: Iterable[Screening],
        limits: Limits,
    ) -> Skip | None:
        outlooks = {kind: self._predictor.outlook(kind, limit) for kind, limit in limits.items()}
        risks = {
            kind: float(outlook([params])[0])
            for kind, outlook in outlooks.items()
            if outlook.names and self._predictor.shapes.has_all(params, outlook.names)
        }
        kind = max(risks, key=risks.__getitem__, default=None)
        # It has been let through, and its further parameters change little.
        if kind is None or (trial.risk is not None and risks[kind] < trial.risk + 0.1):
            return None
        trial.risk = risks[kind]
        at_stake = sum(one.risk or 0 for one in others if not one.skip)
        if self.budget.lets_through(trial.risk, at_stake=at_stake, is_given=trial.is_given):
            return None
        return Skip("skip_oom", _why_too_large(kind, trial.risk, outlooks[kind], params))


def _why_too_large(
    kind: MemoryKind, risk: float, outlook: Outlook, params: Mapping[str, Any]
) -> str:
    chance = f"its chance of running out of {'GPU' if kind == 'gpu' else kind} memory is {risk:.0%}"
    if not outlook.fit:
        return f"{chance}, going by the trials that did"
    forecast = outlook.fit([params])
    low, high = (format_bytes(int(bound[0])) for bound in (forecast.low, forecast.high))
    return f"{chance}: it needs {low} to {high}, and {format_bytes(int(outlook.threshold))} fit"

"""The top of the report: the best trial, the outcomes, and the findings."""

from __future__ import annotations

from dataclasses import dataclass

from freshsweep.model.record import TrialRecord
from freshsweep.model.sweep import Sweep
from freshsweep.views import digest, gauges
from freshsweep.views.page.plots import Table
from freshsweep.views.text import (
    counted,
    first_line,
    format_duration,
    format_numbers,
    format_params,
    format_value,
    shorten,
)

MOST_FRONT_ROWS = 200


@dataclass(frozen=True)
class Best:
    number: int
    value: str
    facts: list[str]
    params: list[tuple[str, str]]


@dataclass(frozen=True)
class OutcomeCount:
    label: str
    count: int
    cause: str
    """Of the latest such trial."""


@dataclass(frozen=True)
class Answer:
    progress: str
    trials_left: int
    best: Best | None
    front: Table | None
    why_no_best: str
    outcomes: list[OutcomeCount]
    findings: list[tuple[digest.FindingGroup, str]]
    """Each with its trials, in words."""


def objective_name(sweep: Sweep, index: int) -> str:
    return "value" if len(sweep.directions) == 1 else f"value {index}"


def of(sweep: Sweep) -> Answer:
    best = digest.best_trials(sweep.records, sweep.directions)
    single = len(sweep.directions) == 1
    return Answer(
        progress=digest.progress_in_words(sweep),
        trials_left=digest.trials_left(sweep),
        best=_best(best[0]) if best and single else None,
        front=_front(sweep, best) if best and not single else None,
        why_no_best=digest.why_no_best(sweep.records),
        outcomes=_outcomes(sweep),
        findings=[
            (group, f"{counted(len(group.trials), 'trial')}: {format_numbers(group.trials, 5)}")
            for group in digest.group_findings(sweep.records)
        ],
    )


def _best(record: TrialRecord) -> Best:
    facts = [peak] if (peak := gauges.one_peak(record.memory)) else []
    if record.duration_s is not None:
        facts.append(format_duration(record.duration_s))
    if record.seed is not None:
        facts.append(f"seed {record.seed}")
    params = [(name, format_value(value)) for name, value in record.params.items()]
    return Best(record.number, format_value((record.values or [])[0]), facts, params)


def _front(sweep: Sweep, front: list[TrialRecord]) -> Table:
    names = [f"{objective_name(sweep, i)} ({way})" for i, way in enumerate(sweep.directions)]
    rows = [
        [str(record.number), *map(format_value, record.values or ()), format_params(record.params)]
        for record in front[:MOST_FRONT_ROWS]
    ]
    caption = f"{counted(len(front), 'trial')} that no other beats in every objective"
    if len(front) > len(rows):
        caption += f"; the first {len(rows)} are listed"
    return Table(["trial", *names, "parameters"], rows, caption)


def _outcomes(sweep: Sweep) -> list[OutcomeCount]:
    causes = {digest.outcome_label(r): first_line(r.error) for r in sweep.records if r.error}
    return [
        OutcomeCount(label, count, shorten(causes.get(label, ""), 300))
        for label, count in digest.sweep_outcomes(sweep).items()
    ]

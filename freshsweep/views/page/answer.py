"""The top of the report: the best trials, and why others failed."""

from freshsweep.model.record import TrialRecord
from freshsweep.model.sweep import Sweep
from freshsweep.views import digest, gauges
from freshsweep.views.page.plots import Table
from freshsweep.views.text import (
    counted,
    first_line,
    format_duration,
    format_params,
    format_value,
    shorten,
)

MOST_FRONT_ROWS = 200


def objective_name(sweep: Sweep, index: int) -> str:
    return "value" if len(sweep.directions) == 1 else f"value {index}"


def facts_of(record: TrialRecord) -> list[str]:
    facts = [peak] if (peak := gauges.one_peak(record.memory)) else []
    if record.duration_s is not None:
        facts.append(format_duration(record.duration_s))
    if record.seed is not None:
        facts.append(f"seed {record.seed}")
    return facts


def front_table(sweep: Sweep, front: list[TrialRecord]) -> Table:
    names = [f"{objective_name(sweep, i)} ({way})" for i, way in enumerate(sweep.directions)]
    rows = [
        [str(record.number), *map(format_value, record.values or ()), format_params(record.params)]
        for record in front[:MOST_FRONT_ROWS]
    ]
    caption = f"{counted(len(front), 'trial')} that no other beats in every objective"
    if len(front) > len(rows):
        caption += f"; the first {len(rows)} are listed"
    return Table(["trial", *names, "parameters"], rows, caption)


def latest_causes(sweep: Sweep) -> dict[str, str]:
    """By outcome."""
    failed = (record for record in sweep.records if record.error)
    return {digest.outcome_label(r): shorten(first_line(r.error), 300) for r in failed}

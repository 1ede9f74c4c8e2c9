"""What a list of records adds up to: outcomes, the best trials, and distinct findings."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import get_args

from freshsweep.errors import Refused
from freshsweep.model.record import Finding, Outcome, TrialRecord
from freshsweep.model.sweep import Direction, Sweep
from freshsweep.views.text import counted

FAILURES = ("oom", "error", "invalid", "crashed", "timeout", "failed")
_ORDER = (*get_args(Outcome), "failed", "running", "waiting")


def is_finished(record: TrialRecord) -> bool:
    return record.state not in ("RUNNING", "WAITING")


def outcome_label(record: TrialRecord) -> str:
    """The outcome; Optuna's state for a trial that is unfinished or that plain Optuna ran."""
    return record.outcome or ("failed" if record.state == "FAIL" else record.state.lower())


def has_failed(record: TrialRecord) -> bool:
    return outcome_label(record) in FAILURES


def count_outcomes(records: Iterable[TrialRecord]) -> dict[str, int]:
    counts = Counter(map(outcome_label, records))
    return {label: counts[label] for label in _ORDER if counts[label]}


def sweep_outcomes(sweep: Sweep) -> dict[str, int]:
    """Counts by outcome. Without a driver nothing is running, whatever the database says."""
    renamed = {} if sweep.driver_alive else {"running": "unfinished"}
    return {renamed.get(label, label): n for label, n in count_outcomes(sweep.records).items()}


def trials_left(sweep: Sweep) -> int:
    finished = sum(map(is_finished, sweep.records))
    running = sum(record.state == "RUNNING" for record in sweep.records)
    return max(running, (sweep.target or 0) - finished)


def progress_in_words(sweep: Sweep) -> str:
    finished = sum(map(is_finished, sweep.records))
    if sweep.target is not None and sweep.target >= finished:
        return f"{finished:,} of {counted(sweep.target, 'trial')} finished"
    return f"{counted(finished, 'trial')} finished"


def why_no_best(records: Iterable[TrialRecord]) -> str:
    if any(record.state == "COMPLETE" and not record.feasible for record in records):
        return "every complete trial violates a constraint"
    return "none has completed"


def losses(record: TrialRecord, directions: Sequence[Direction]) -> tuple[float, ...] | None:
    """The values, signed so that less is better; None for a trial that cannot be the best."""
    values = record.values or []
    if record.state != "COMPLETE" or not record.feasible or len(values) != len(directions):
        return None
    if any(map(math.isnan, values)):
        return None
    return tuple(
        value if direction == "minimize" else -value
        for value, direction in zip(values, directions, strict=True)
    )


def best_trials(
    records: Iterable[TrialRecord], directions: Sequence[Direction]
) -> list[TrialRecord]:
    """The best trial (the earliest, in a tie), or the Pareto front, best first objective first."""
    scored = [(loss, record) for record in records if (loss := losses(record, directions))]
    scored.sort(key=lambda pair: (pair[0], pair[1].number))
    if len(directions) == 1:
        return [record for _, record in scored[:1]]
    front: list[tuple[tuple[float, ...], TrialRecord]] = []
    for loss, record in scored:
        # Only an earlier trial can dominate; with two objectives, the latest of the front would.
        rivals = front[-1:] if len(directions) == 2 else reversed(front)
        if not any(rival != loss and all(map(float.__le__, rival, loss)) for rival, _ in rivals):
            front.append((loss, record))
    return [record for _, record in front]


def pick(sweep: Sweep, number: str) -> TrialRecord:
    if number.lower() == "best":
        best = best_trials(sweep.records, sweep.directions)
        if not best:
            raise Refused(f"There is no best trial: {why_no_best(sweep.records)}.")
        if len(best) > 1:
            front = ", ".join(str(record.number) for record in best[:20])
            raise Refused(f"With several objectives, several trials are best; pick one of {front}.")
        return best[0]
    if not (number.isascii() and number.isdigit() and len(number) < 12):
        raise Refused(f'"{number}" is neither a trial\'s number nor "best".')
    if int(number) >= len(sweep.records):
        known = f"are 0 to {len(sweep.records) - 1}" if sweep.records else "have not begun"
        raise Refused(f"There is no trial {number}: this sweep's trials {known}.")
    return sweep.records[int(number)]


@dataclass(frozen=True)
class FindingGroup:
    finding: Finding
    """The largest of the findings with this kind and place."""
    trials: list[int]


def group_findings(records: Iterable[TrialRecord]) -> list[FindingGroup]:
    """Each distinct finding once: leaks before advice, then by size and by count of trials.

    Libraries' own leftovers are not among them, since the user can change nothing there.
    """
    largest: dict[tuple[str, str], Finding] = {}
    trials: dict[tuple[str, str], set[int]] = {}
    for record in records:
        for finding in (one for one in record.findings if one.library is None):
            key = (finding.kind, finding.where)
            if key not in largest or (finding.bytes or 0) > (largest[key].bytes or 0):
                largest[key] = finding
            trials.setdefault(key, set()).add(record.number)
    return sorted(
        (FindingGroup(finding, sorted(trials[key])) for key, finding in largest.items()),
        key=lambda g: (not g.finding.is_leak, -(g.finding.bytes or 0), -len(g.trials)),
    )


def first_findings(records: Iterable[TrialRecord]) -> list[Finding]:
    """Each as its first trial left it, before others added to it. Large leaks come first."""
    first: dict[object, Finding] = {}
    for finding in (one for record in records for one in record.findings):
        first.setdefault(finding.identity, finding)
    return sorted(first.values(), key=lambda one: (not one.is_leak, -(one.bytes or 0)))

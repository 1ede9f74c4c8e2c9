"""What a list of records adds up to: outcomes, the best trials, and distinct findings."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import get_args

from freshsweep.errors import Refused
from freshsweep.model.record import Finding, Outcome, TrialRecord
from freshsweep.model.standings import best_trials
from freshsweep.model.sweep import AnyBrief, AnySweep, Brief, Direction, SweepFacts, TrialSource
from freshsweep.views.text import counted, format_names

FAILURES = ("oom", "error", "invalid", "crashed", "timeout", "failed")
_ORDER = (*get_args(Outcome), "failed", "running", "waiting")


def is_finished(record: Brief) -> bool:
    return record.state not in ("RUNNING", "WAITING")


def has_run(record: Brief) -> bool:
    """Whether it counts toward `trials`."""
    return is_finished(record) and record.outcome != "skipped"


def outcome_label(record: Brief) -> str:
    """The outcome; Optuna's state for a trial that is unfinished or that plain Optuna ran."""
    return record.outcome or ("failed" if record.state == "FAIL" else record.state.lower())


def has_failed(record: Brief) -> bool:
    return outcome_label(record) in FAILURES


def breaks_a_constraint(record: Brief) -> bool:
    """One of the user's. An OOM and a skip are stored as infeasible only to steer the sampler."""
    return not record.feasible and record.outcome not in ("oom", "skipped", "stopped")


def to_retry(records: Sequence[AnyBrief]) -> list[AnyBrief]:
    """The failed trials that no later one repeats."""
    repeated = {record.retry_of for record in records}
    return [one for one in records if has_failed(one) and one.number not in repeated]


def count_outcomes(records: Iterable[Brief]) -> dict[str, int]:
    counts = Counter(map(outcome_label, records))
    return {label: counts[label] for label in _ORDER if counts[label]}


def sweep_outcomes(sweep: AnySweep) -> dict[str, int]:
    """Counts by outcome. Without a driver nothing is running, whatever the database says."""
    renamed = {} if sweep.driver_alive else {"running": "unfinished"}
    return {renamed.get(label, label): n for label, n in count_outcomes(sweep.records).items()}


def trials_left(sweep: AnySweep) -> int:
    finished = sum(map(has_run, sweep.records))
    running = sum(record.state == "RUNNING" for record in sweep.records)
    return max(running, (sweep.target or 0) - finished)


def progress_in_words(sweep: AnySweep) -> str:
    finished = sum(map(has_run, sweep.records))
    if sweep.target is not None and sweep.target >= finished:
        return f"{finished:,} of {counted(sweep.target, 'trial')} finished"
    return f"{counted(finished, 'trial')} finished"


def objective_name(sweep: SweepFacts, index: int) -> str:
    if sweep.metric_names and index < len(sweep.metric_names):
        return sweep.metric_names[index]
    return "value" if len(sweep.directions) == 1 else f"value {index}"


def objective_names(sweep: SweepFacts) -> str:
    return format_names(sweep.metric_names, "values" if sweep.directions[1:] else "value")


def why_no_best(records: Iterable[Brief]) -> str:
    if any(record.state == "COMPLETE" and not record.feasible for record in records):
        return "every complete trial violates a constraint"
    return "none has completed"


def pick(trials: TrialSource, directions: Sequence[Direction], name: str) -> TrialRecord:
    """`name` is a trial's number, or "best"."""
    if name.lower() == "best":
        number = _only_best(trials.contenders(directions), directions)
    elif name.isascii() and name.isdigit() and len(name) < 12:
        number = int(name)
    else:
        raise Refused(f'"{name}" is neither a trial\'s number nor "best".')
    if (record := trials.record(number)) is None:
        known = f"are 0 to {count - 1}" if (count := trials.count()) else "have not begun"
        raise Refused(f"There is no trial {name}: this sweep's trials {known}.")
    return record


def _only_best(records: Sequence[Brief], directions: Sequence[Direction]) -> int:
    best = best_trials(records, directions)
    if not best:
        raise Refused(f"There is no best trial: {why_no_best(records)}.")
    if len(best) > 1:
        front = ", ".join(str(record.number) for record in best[:20])
        raise Refused(f"With several objectives, several trials are best; pick one of {front}.")
    return best[0].number


@dataclass(frozen=True)
class FindingGroup:
    finding: Finding
    """The largest of the findings with this kind and place."""
    trials: list[int]


def group_findings(records: Iterable[Brief]) -> list[FindingGroup]:
    """Each distinct finding once: leaks before advice, then by size and by count of trials.

    Libraries' own leftovers are not among them, since the user can change nothing there.
    """
    largest: dict[tuple[str, str], Finding] = {}
    trials: dict[tuple[str, str], set[int]] = {}
    for record in records:
        for finding in (one for one in record.findings if one.library is None):
            key = finding.identity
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

"""What `freshsweep confirm` has found: as a table, as JSON, and in one sentence."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

import optuna

from freshsweep.model.standings import sign_of
from freshsweep.model.sweep import Sweep, SweepFacts
from freshsweep.storage.notices.confirmations import (
    Candidate,
    Confirmation,
    Interval,
    Lead,
    Rerun,
    kept_confirmation,
)
from freshsweep.system.trial_files import TrialFiles
from freshsweep.views.export import plain
from freshsweep.views.terminal.printer import Printer, write_stdout
from freshsweep.views.text import counted, format_params, format_value, one_line, shorten

MOST_FAILURES = 5
"""For each candidate."""


def kept_verdict(study: optuna.Study, trials: int) -> str | None:
    """One sentence for `status` and `best`, if `confirm` has run. The study has `trials` now."""
    if (kept := kept_confirmation(study)) is None:
        return None
    later = trials - kept.trials
    when = f", before the last {counted(later, 'trial')}" if later > 0 else ""
    return _sentence(kept, study.metric_names, when)


def print_confirmation(found: Confirmation, sweep: Sweep, *, as_json: bool) -> None:
    """With JSON, the words go to stderr."""
    out = Printer(sys.stderr, styled=False) if as_json else Printer.stdout()
    if as_json:
        listed = plain([_as_data(one, found, sweep) for one in found.candidates])
        write_stdout(json.dumps(listed, indent=2, allow_nan=False) + "\n")
    else:
        for objective in range(len(sweep.directions)):
            _print_table(out, found, sweep, objective)
    _print_failures(out, found, sweep)
    out.line()
    out.prose(_sentence(found, sweep.metric_names))
    for remark in _remarks(found, sweep):
        out.prose(remark)


def _names(metric_names: Sequence[str] | None, count: int) -> list[str]:
    unnamed = [f"objective {at}" for at in range(count)] if count > 1 else ["value"]
    return list(map(one_line, metric_names or unnamed))


def _sentence(found: Confirmation, metric_names: Sequence[str] | None, when: str = "") -> str:
    if not found.compared:
        return "No run gave a value, so there is no verdict."
    seeds, first = counted(len(found.seeds), "new seed"), found.candidates[0]
    if found.shared_seeds < len(found.seeds):
        seeds = f"{found.shared_seeds} of {seeds}"
    names = _names(metric_names, len(first.before))
    clauses = [
        _clause(lead, f" in {name}" if metric_names or names[1:] else "", found.level)
        for lead, name in zip(found.leads, names, strict=False)
    ]
    if not clauses:
        means = zip(names, first.means or (), strict=True)
        shown = " and ".join(f"a mean {name} of {format_value(mean)}" for name, mean in means)
        clauses = [f"trial {first.number} has {shown}, and no other to be compared with"]
    for candidate in found.candidates:
        if missing := len(_without_value(candidate)):
            rank = "" if candidate.number in found.compared else ", and is not ranked"
            clauses.append(f"trial {candidate.number} gave no value on {missing} of them{rank}")
    return f"On {seeds}{when}, {'; '.join(clauses)}."


def _clause(lead: Lead, measure: str, level: float) -> str:
    first, second, by = f"trial {lead.leader}", f"trial {lead.runner_up}", f"{lead.by:.3g}"
    if lead.verdict == "tied":
        return f"{first} and {second} are tied{measure}, with the same value on each"
    if lead.interval is None:
        return f"{first} leads {second}{measure} by {by}, but one seed cannot tell that from luck"
    span = f"{level:.0%} interval {lead.interval[0]:.3g} to {lead.interval[1]:.3g}"
    if lead.verdict == "ahead":
        evidence = "neither changes with the seed" if lead.ignores_seed else span
        return f"{first} is ahead of {second}{measure} by {by} ({evidence})"
    return f"{first} cannot be told apart from {second}{measure}: its lead is {by} ({span})"


def _remarks(found: Confirmation, sweep: Sweep) -> list[str]:
    remarks = []
    if len(found.leads) == 1:
        sign = sign_of(sweep.directions[0])
        best = min(found.candidates, key=lambda one: (sign * one.before[0], one.number)).number
        if best != found.leads[0].leader:
            remarks.append(f"The sweep's best, trial {best}, does not lead on these seeds.")
    if found.leads and all(lead.ignores_seed for lead in found.leads):
        remarks.append(
            "Each repeats its value from the sweep. If your code fixes a seed of its own, this says"
            " nothing about luck: take it from torch.initial_seed(), or {seed} in a command."
        )
    elif any(lead.verdict == "unclear" for lead in found.leads):
        more = max(2 * len(found.seeds), 5)
        remarks.append(f"More seeds give a narrower interval: --seeds {more}")
    return remarks


def _print_table(out: Printer, found: Confirmation, sweep: Sweep, objective: int) -> None:
    name = _names(sweep.metric_names, len(sweep.directions))[objective]
    seeds = counted(len(found.seeds), "new seed")
    out.heading(f"{name} ({sweep.directions[objective]}) on {seeds}")
    rows = [["trial", "in the sweep", "mean", f"{found.level:.0%} interval", "runs", "parameters"]]
    rows += [
        [
            str(one.number),
            format_value(one.before[objective]),
            format_value(one.means[objective]) if one.means else "-",
            _span(one.intervals[objective]) if one.intervals else "-",
            f"{len(one.runs) - len(_without_value(one))}/{len(one.runs)}",
            format_params(sweep.records[one.number].params),
        ]
        for one in found.candidates
    ]
    out.table(rows, header_rows=1)


def _span(interval: Interval) -> str:
    return " to ".join(map(format_value, interval))


def _without_value(candidate: Candidate) -> list[int]:
    return [at for at, run in enumerate(candidate.runs) if run.values is None]


def _print_failures(out: Printer, found: Confirmation, sweep: SweepFacts) -> None:
    if any(map(_without_value, found.candidates)):
        out.heading("Runs with no value")
    for candidate in found.candidates:
        for at in (missing := _without_value(candidate))[:MOST_FAILURES]:
            run = candidate.runs[at]
            out.line(f"trial {candidate.number} on seed {found.seeds[at]}: {run.outcome}", "red", 2)
            log = _log_of(run, found, sweep)
            for line in filter(None, (shorten(run.cause or "", 500), one_line(str(log or "")))):
                out.line(line, indent=4)
        if more := missing[MOST_FAILURES:]:
            out.line(f"and {len(more):,} more of trial {candidate.number}", indent=2)


def _log_of(run: Rerun, found: Confirmation, sweep: SweepFacts) -> Path | None:
    if sweep.dir is None or run.outcome == "not run":
        return None
    return TrialFiles(sweep.dir / found.folder, run.number).log


def _as_data(candidate: Candidate, found: Confirmation, sweep: Sweep) -> dict[str, object]:
    def by_objective(items: Sequence[object] | None) -> object:
        """A list only where there are several."""
        return items[0] if items and len(sweep.directions) == 1 else items

    leads = [
        {"over": lead.runner_up, "by": lead.by, "interval": lead.interval, "verdict": lead.verdict}
        if lead.leader == candidate.number
        else None
        for lead in found.leads
    ]
    return {
        "number": candidate.number,
        "params": sweep.records[candidate.number].params,
        "values": [by_objective(run.values) for run in candidate.runs],
        "mean": by_objective(candidate.means),
        "interval": by_objective(candidate.intervals),
        "level": found.level,
        "lead": by_objective(leads or None),
        "sweep_value": by_objective(candidate.before),
        "seeds": found.seeds,
        "outcomes": [run.outcome for run in candidate.runs],
        "logs": [_log_of(run, found, sweep) for run in candidate.runs],
    }

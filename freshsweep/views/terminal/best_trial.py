"""`freshsweep best`: what it takes to train the best trial again."""

import json
from typing import Any

from freshsweep.errors import Refused
from freshsweep.model.lineage import lineage
from freshsweep.model.record import TrialRecord
from freshsweep.model.standings import best_trials
from freshsweep.model.sweep import SweepFacts
from freshsweep.storage.lookup import StoredSweep
from freshsweep.system.trial_files import TrialFiles
from freshsweep.views import digest, gauges
from freshsweep.views.export import plain, to_json
from freshsweep.views.schedules import UNCHANGED, Schedule
from freshsweep.views.terminal.printer import Printer, write_stdout
from freshsweep.views.terminal.verdict import kept_verdict
from freshsweep.views.text import counted, format_params, one_line, spelled

MOST_COLUMNS = 6
"""Where more parameters change, each row of a schedule lists its changes."""
_SCHEDULED = ("number", "generation", "values", "params")


def print_best(stored: StoredSweep, *, as_json: bool) -> None:
    """With several objectives that is the Pareto front, and the JSON is a list."""
    facts, source = stored.facts(), stored.trials
    contenders = source.contenders(facts.directions)
    if not (front := best_trials(contenders, facts.directions)):
        raise Refused(f"There is no best trial: {digest.why_no_best(contenders)}.")
    records = [digest.pick(source, facts.directions, str(one.number)) for one in front]
    if as_json:
        listed: list[dict[str, Any]] = json.loads(to_json(records, facts.metric_names))
        for fields, record in zip(listed, records, strict=True):
            fields["dir"] = _folder(stored, record)
            if record.generation is not None:
                line = lineage(record, source.record)
                fields["schedule"] = plain([{n: getattr(r, n) for n in _SCHEDULED} for r in line])
        write_stdout(json.dumps(listed if facts.directions[1:] else listed[0], indent=2) + "\n")
        return
    out = Printer.stdout()
    for record in records:
        if record is not records[0]:
            out.line()
        _print_one(out, facts, record, _folder(stored, record))
        if record.generation is not None:
            _print_schedule(out, facts, Schedule(lineage(record, source.record)))
    if verdict := kept_verdict(stored.study, source.count()):
        out.line()
        out.prose(verdict)


def _folder(stored: StoredSweep, record: TrialRecord) -> str | None:
    """A trial that plain Optuna ran has none."""
    return str(TrialFiles(stored.folder, record.number).folder) if record.history else None


def _print_one(out: Printer, facts: SweepFacts, record: TrialRecord, folder: str | None) -> None:
    values = (
        f"{one_line(digest.objective_name(facts, at))} {value!r} ({facts.directions[at]})"
        for at, value in enumerate(record.values or ())
    )
    place = "" if record.generation is None else f", in generation {record.generation}"
    out.line(f"Trial {record.number}: {', '.join(values)}{place}", "bold")
    out.table(
        [[one_line(name), spelled(value)] for name, value in record.params.items()], fold=False
    )
    rows = {
        "Seed": None if record.seed is None else str(record.seed),
        "Memory": gauges.need_in_words(record.memory),
        "Folder": folder and one_line(folder),
    }
    out.table([[name, text] for name, text in rows.items() if text], indent=0, fold=False)


def _print_schedule(out: Printer, facts: SweepFacts, schedule: Schedule) -> None:
    varied, stretches = schedule.varied, schedule.stretches
    end = ", of which the parameters above are only the end" * bool(varied)
    out.heading(f"Schedule: {counted(len(schedule.line), 'trial')}{end}")
    has_columns = len(varied) <= MOST_COLUMNS
    titles = [digest.objective_name(facts, 0), *(varied if has_columns else ["changes"])]
    rows = [["generation", "trials", *map(one_line, titles)]]
    for one in stretches:
        news = {name: one.news[name] for name in varied if name in one.news}
        cells = one.cells(varied) if has_columns else [format_params(news)]
        rows.append([one.generations, one.trials, one.reached, *cells])
    out.table(rows, header_rows=1)
    for remark in schedule.remarks():
        out.prose(remark, indent=2)
    ditto = f", and {UNCHANGED} is as above" * any(UNCHANGED in row for row in rows)
    legend = f"A row has the value of its last trial{ditto}."
    out.prose(f"{legend} --format json has every trial, with exact values.", indent=2)

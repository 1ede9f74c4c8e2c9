"""`freshsweep best`: what it takes to train the best trial again."""

import json
from typing import Any

from freshsweep.errors import Refused
from freshsweep.model.record import TrialRecord
from freshsweep.model.standings import best_trials
from freshsweep.model.sweep import SweepFacts
from freshsweep.storage.lookup import StoredSweep
from freshsweep.system.trial_files import TrialFiles
from freshsweep.views import digest, gauges
from freshsweep.views.export import to_json
from freshsweep.views.terminal.printer import Printer, write_stdout
from freshsweep.views.terminal.verdict import kept_verdict
from freshsweep.views.text import one_line, spelled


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
        write_stdout(json.dumps(listed if facts.directions[1:] else listed[0], indent=2) + "\n")
        return
    out = Printer.stdout()
    for record in records:
        if record is not records[0]:
            out.line()
        _print_one(out, facts, record, _folder(stored, record))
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
    out.line(f"Trial {record.number}: {', '.join(values)}", "bold")
    out.table(
        [[one_line(name), spelled(value)] for name, value in record.params.items()], fold=False
    )
    rows = {
        "Seed": None if record.seed is None else str(record.seed),
        "Memory": gauges.need_in_words(record.memory),
        "Folder": folder and one_line(folder),
    }
    out.table([[name, text] for name, text in rows.items() if text], indent=0, fold=False)

"""The commands that read a sweep: `status`, `show`, `export` and `report`."""

from __future__ import annotations

from pathlib import Path

from freshsweep.errors import Refused
from freshsweep.model.paths import SweepPaths
from freshsweep.model.record import TrialRecord
from freshsweep.model.sweep import Sweep
from freshsweep.storage.lookup import find_sweep
from freshsweep.views import digest
from freshsweep.views.export import to_csv, to_json
from freshsweep.views.terminal.printer import write_stdout
from freshsweep.views.terminal.show import print_trial
from freshsweep.views.terminal.status import print_status


def status(place: str) -> None:
    print_status(find_sweep(place).read())


def show(place: str, number: str) -> None:
    sweep = find_sweep(place).read()
    print_trial(sweep, pick(sweep, number))


def export(place: str, *, as_csv: bool) -> None:
    records = find_sweep(place).read().records
    write_stdout(to_csv(records) if as_csv else to_json(records))


def report(place: str, output: Path | None) -> None:
    from freshsweep.views.page.report import write_report  # Plotly takes a while to import.

    sweep = find_sweep(place).read()
    output = output or SweepPaths(sweep.dir).report
    write_report(sweep, output)
    write_stdout(f"{output}\n")


def pick(sweep: Sweep, number: str) -> TrialRecord:
    if number.lower() == "best":
        best = digest.best_trials(sweep.records, sweep.directions)
        if not best:
            raise Refused(f"There is no best trial: {digest.why_no_best(sweep.records)}.")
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

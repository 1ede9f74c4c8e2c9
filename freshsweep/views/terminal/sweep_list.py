"""`freshsweep list`: a line for each sweep."""

import os
from pathlib import Path

from freshsweep.errors import Refused
from freshsweep.model.standings import best_trials
from freshsweep.storage.finding_sweeps import bytes_on_disk, sweeps_below
from freshsweep.storage.lookup import find_sweep
from freshsweep.views import digest
from freshsweep.views.terminal.printer import Printer
from freshsweep.views.text import first_line, format_size, format_values, one_line

_HEADINGS = ["folder", "sweep", "trials", "failed", "best", "driver", "on disk"]


def print_sweeps(top: Path) -> None:
    if not top.is_dir():
        raise Refused(f"{top} is not a folder.")
    out, rows, problems = Printer.stdout(), [], []
    for folder in sweeps_below(top):
        place = one_line(os.path.normpath(folder))
        try:
            cells = _cells(folder)
        except Refused as refusal:
            cells = ["cannot be read", "", "", "", ""]
            problems.append(f"{place}: {first_line(str(refusal))}")
        rows.append([place, *cells, format_size(bytes_on_disk(folder))])
    if not rows:
        out.line(f"There is no sweep below {one_line(str(top.absolute()))}.")
        return
    out.table([_HEADINGS, *rows], header_rows=1, indent=0, fold=False)
    if problems:
        out.line("\n" + "\n".join(problems))


def _cells(folder: Path) -> list[str]:
    sweep = find_sweep(folder).outline()
    finished, best = sum(map(digest.has_run, sweep.records)), "none"
    if front := best_trials(sweep.records, sweep.directions):
        others = f" and {len(front) - 1:,} more" * bool(front[1:])
        best = f"{format_values(front[0].values)} (trial {front[0].number}{others})"
    return [
        one_line(sweep.name),
        f"{finished}/{sweep.target}" if (sweep.target or -1) >= finished else str(finished),
        str(sum(map(digest.has_failed, sweep.records))),
        best,
        "running" if sweep.driver_alive else "gone" if digest.trials_left(sweep) else "done",
    ]

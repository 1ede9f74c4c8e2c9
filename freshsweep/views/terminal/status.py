"""A sweep at a glance: `freshsweep status`, and the end of `freshsweep run`."""

import shlex
import statistics
from collections.abc import Sequence

from freshsweep.model import standings
from freshsweep.model.record import TrialRecord
from freshsweep.model.sweep import AnySweep, Brief
from freshsweep.views import digest, gauges
from freshsweep.views.terminal.findings import print_finding
from freshsweep.views.terminal.printer import Printer
from freshsweep.views.terminal.under_way import StatusNotices
from freshsweep.views.text import (
    counted,
    first_line,
    format_params,
    format_size,
    format_trials,
    format_value,
    format_values,
    one_line,
    shorten,
)

MOST_ROWS = 16


def print_status(sweep: AnySweep, notices: StatusNotices | None = None) -> None:
    out, notices = Printer.stdout(), notices or StatusNotices()
    _print_outcomes(out, sweep)
    _print_driver(out, sweep, notices.time_left(sweep))
    _print_best(out, sweep)
    if notices.verdict:
        out.prose(notices.verdict, indent=2)
    _print_running(out, sweep, notices)
    _print_failures(out, sweep)
    _print_memory(out, sweep)
    _print_findings(out, sweep)
    out.line()
    out.table([*_places(sweep), *_retry(sweep)], indent=0, fold=False)


def print_summary(sweep: AnySweep, remarks: Sequence[str] = ()) -> None:
    out = Printer.stdout()
    _print_outcomes(out, sweep)
    for remark in remarks:
        out.line(remark, indent=2)
    best = _print_best(out, sweep)
    _print_failures(out, sweep)
    _print_findings(out, sweep)
    rows = _places(sweep)
    if sweep.storage is not None:  # No other process can read a study that is in memory.
        failed = [r for r in sweep.records if digest.has_failed(r)]
        if worth_a_look := best or failed:
            rows.append(["Trial", f"{_command('show', sweep)} {worth_a_look[0].number}"])
        rows.append(["Report", _command("report", sweep)])
        rows += _retry(sweep)
        if sweep.resume_command and digest.trials_left(sweep):
            rows.append(["Resume", one_line(sweep.resume_command)])
    out.line()
    out.table(rows, indent=0, fold=False)


def _retry(sweep: AnySweep) -> list[list[str]]:
    """Not for a population, whose members go on without their failed segments."""
    failed = digest.to_retry(sweep.records)
    if not any(record.generation is None for record in failed):
        return []
    return [["Retry", f"{_command('retry', sweep)}  # {counted(len(failed), 'failed trial')}"]]


def _command(name: str, sweep: AnySweep) -> str:
    return f"freshsweep {name} {shlex.quote(one_line(str(sweep.dir)))}"


def _places(sweep: AnySweep) -> list[list[str]]:
    return [
        ["Folder", one_line(str(sweep.dir))],
        ["Storage", one_line(sweep.storage or "in memory")],
    ]


def _print_outcomes(out: Printer, sweep: AnySweep) -> None:
    out.line(f"Sweep {one_line(sweep.name)}: {digest.progress_in_words(sweep)}", "bold")
    counts = digest.sweep_outcomes(sweep)
    if counts:
        out.line(", ".join(f"{count:,} {name}" for name, count in counts.items()), indent=2)


def _print_driver(out: Printer, sweep: AnySweep, time_left: str | None) -> None:
    who = f" ({one_line(str(sweep.driver))})" if sweep.driver else ""
    if sweep.driver_alive:
        rest = f", with about {time_left} left" if time_left else ""
        out.line(f"The driver is running{who}{rest}.", "green", 2)
    elif left := digest.trials_left(sweep):
        out.line(f"The driver is gone{who}, with {counted(left, 'trial')} unfinished.", "yellow", 2)
        if sweep.resume_command:
            out.line(f"Resume with: {one_line(sweep.resume_command)}", indent=2)
        else:
            out.line("Run the sweep again to resume it.", indent=2)
    else:
        out.line("No driver is running.", indent=2)


def _print_best(out: Printer, sweep: AnySweep) -> list[Brief]:
    best = standings.best_trials(sweep.records, sweep.directions)
    directions = ", ".join(sweep.directions)
    if not best:
        out.heading(f"No best trial: {digest.why_no_best(sweep.records)}")
    elif len(sweep.directions) == 1:
        record = sweep.in_full(best[0])
        value = format_values(record.values)
        out.heading(
            f"Best: trial {record.number}, {digest.objective_names(sweep)} {value} ({directions})"
        )
        out.table([[one_line(name), format_value(value)] for name, value in record.params.items()])
        _print_descent(out, sweep, record)
    else:
        out.heading(f"Pareto front: {counted(len(best), 'trial')} ({directions})")
        rows = [
            [str(record.number), format_values(record.values), format_params(record.params)]
            for record in map(sweep.in_full, best[:MOST_ROWS])
        ]
        out.table([["trial", digest.objective_names(sweep), "parameters"], *rows], header_rows=1)
        _print_rest(out, len(best))
    return best


def _print_descent(out: Printer, sweep: AnySweep, record: TrialRecord) -> None:
    if record.generation is None:
        return
    words = f"It is of generation {record.generation}, and "
    if record.parent is None:
        out.prose(f"{words}continues no other trial.", indent=2)
        return
    out.prose(f"{words}these parameters are only the end of its schedule.", indent=2)
    if sweep.storage is not None:
        out.line(f"Print it with: {_command('best', sweep)}", indent=2)


def _print_running(out: Printer, sweep: AnySweep, notices: StatusNotices) -> None:
    if running := [record for record in sweep.records if record.state == "RUNNING"]:
        out.heading("Running" if sweep.driver_alive else "Unfinished")
        shown = [sweep.in_full(one) for one in running[:MOST_ROWS]]
        out.table(notices.running_table(sweep, shown), header_rows=1)
        _print_rest(out, len(running))
    if requests := notices.waiting_requests():
        out.heading("Requests that wait for a driver")
        out.line("\n".join(requests[:MOST_ROWS]), indent=2)
        _print_rest(out, len(requests))


def _print_failures(out: Printer, sweep: AnySweep) -> None:
    """Each outcome's latest cause, in one line: the traceback belongs to `show`."""
    failed: dict[str, list[Brief]] = {}
    for record in filter(digest.has_failed, sweep.records):
        failed.setdefault(digest.outcome_label(record), []).append(record)
    if failed:
        out.heading("Failures")
    for label, records in failed.items():
        out.line(f"{label}: {format_trials([record.number for record in records])}", "red", 2)
        if cause := first_line(sweep.in_full(records[-1]).error):
            prefix = f"trial {records[-1].number}: " if len(records) > 1 else ""
            out.line(prefix + shorten(cause, 500), indent=4)


def _print_memory(out: Printer, sweep: AnySweep) -> None:
    rows = []
    for gauge in gauges.in_use(record.memory for record in sweep.records):
        if sized := gauges.measured(sweep.records, gauge):
            top, largest = max(sized, key=lambda pair: pair[1])
            median = statistics.median(size for _, size in sized)
            rows.append([gauge.label, format_size(median), format_size(largest), str(top.number)])
    if rows:
        out.heading("Memory per trial")
        out.table([["", "median", "largest", "in trial"], *rows], header_rows=1, figures=True)


def _print_findings(out: Printer, sweep: AnySweep) -> None:
    if groups := digest.group_findings(sweep.records):
        out.heading("Findings")
    for group in groups[:MOST_ROWS]:
        print_finding(out, group.finding, counted(len(group.trials), "trial"))
    _print_rest(out, len(groups))


def _print_rest(out: Printer, total: int) -> None:
    if total > MOST_ROWS:
        out.line(f"and {total - MOST_ROWS:,} more", indent=2)

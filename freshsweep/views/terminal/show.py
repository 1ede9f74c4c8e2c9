"""One trial in full: `freshsweep show`."""

from collections.abc import Callable, Mapping

from freshsweep.model.record import Attempt, TrialRecord
from freshsweep.model.sweep import SweepFacts
from freshsweep.passwords import redact
from freshsweep.system.trial_files import TrialFiles
from freshsweep.views import digest, gauges, schedules
from freshsweep.views.terminal.findings import print_finding
from freshsweep.views.terminal.printer import Printer
from freshsweep.views.terminal.step_lines import print_metrics, print_reports
from freshsweep.views.text import (
    UNKNOWN,
    as_a_terminal_shows,
    counted,
    format_duration,
    format_moment,
    format_size,
    one_line,
    shorten,
    spelled,
)

LOG_LINES = 30
LOG_LINE_LENGTH = 2000


def print_trial(
    sweep: SweepFacts, record: TrialRecord, find: Callable[[int], TrialRecord | None] | None = None
) -> None:
    """`find` gives the record of a number, and is asked for the trial's parent."""
    out = Printer.stdout()
    _print_result(out, sweep, record)
    _print_mapping(out, "Parameters", record.params)
    if find and record.parent is not None and (parent := find(record.parent)):
        _print_changes(out, parent, record)
    _print_mapping(out, "User attributes", record.user_attrs)
    print_reports(out, record, sweep.metric_names)
    print_metrics(out, record)
    if record.history:
        out.heading("Attempts")
        rows = [_attempt_row(index, attempt) for index, attempt in enumerate(record.history, 1)]
        out.table([["", "started", "took", "end", "worker"], *rows], header_rows=1)
    _print_memory(out, record)
    if record.findings:
        out.heading("Findings")
    for finding in record.findings:
        print_finding(out, finding)
    if record.error:
        out.heading("Reason" if record.outcome in ("skipped", "stopped") else "Error")
        out.line(redact(record.error).rstrip(), indent=2)
    if record.log and sweep.dir:
        _print_log(out, TrialFiles(sweep.dir, record.number))


def _print_result(out: Printer, sweep: SweepFacts, record: TrialRecord) -> None:
    label = digest.outcome_label(record)
    if record.state == "RUNNING" and not sweep.driver_alive:
        label = "unfinished (no driver is running)"
    elif not record.feasible and label not in ("oom", "skipped"):
        label += ", but violates a constraint"
    out.line(f"Trial {record.number} of {one_line(sweep.name)}: {label}", "bold")
    rows = []
    if record.values and len(names := sweep.metric_names or []) == len(record.values):
        rows += [[one_line(n), str(value)] for n, value in zip(names, record.values, strict=True)]
    elif record.values:
        name = "value" if len(record.values) == 1 else "values"
        rows.append([name, ", ".join(map(str, record.values))])
    rows.append(["seed", UNKNOWN if record.seed is None else str(record.seed)])
    rows.append(["time", format_duration(record.duration_s)])
    if record.retry_of is not None:
        rows.append(["retry of", f"trial {record.retry_of}"])
    if record.generation is not None:
        rows.append(["generation", str(record.generation)])
        rows.append(["member", "none" if record.member is None else str(record.member)])
        rows.append(["parent", "none" if record.parent is None else f"trial {record.parent}"])
    if record.code:
        rows.append(["code", one_line(record.code)])
    out.table(rows)


def _print_changes(out: Printer, parent: TrialRecord, record: TrialRecord) -> None:
    whose = "" if parent.member in (None, record.member) else f", of member {parent.member}"
    out.heading(f"Changed from its parent (trial {parent.number}{whose})")
    rows = [
        [one_line(name), spelled(before), "->", spelled(after)]
        for name, before, after in schedules.changes(parent, record)
    ]
    out.table(rows or [["nothing"]], fold=False)


def _print_mapping(out: Printer, title: str, mapping: Mapping[str, object]) -> None:
    if mapping:
        out.heading(title)
        out.table([[one_line(k), spelled(v)] for k, v in mapping.items()], fold=False)


def _attempt_row(index: int, attempt: Attempt) -> list[str]:
    where = UNKNOWN
    if worker := attempt.worker:
        where = f"{worker.id} on {worker.node}, pid {worker.pid}"
        if worker.gpus:
            where += f", GPU {','.join(worker.gpus)}"
        if worker.trials_before:
            where += f", after {counted(worker.trials_before, 'trial')}"
    return [
        str(index),
        format_moment(attempt.started),
        format_duration(None if attempt.ended is None else attempt.ended - attempt.started),
        attempt.end or "none yet",
        one_line(where),
    ]


def _print_memory(out: Printer, record: TrialRecord) -> None:
    out.heading("Memory")
    memories = [record.memory, *record.ranks]
    shown = gauges.in_use(memories)
    rows = [[gauge.label, *(format_size(gauge.read(m)) for m in memories)] for gauge in shown]
    if record.ranks:
        rows.insert(0, ["", "largest", *(f"rank {rank}" for rank in range(len(record.ranks)))])
    rows += [[*row, *[""] * len(record.ranks)] for row in gauges.bound_rows(record)]
    out.table(rows, header_rows=1 if record.ranks else 0, figures=True)
    if record.profile:
        out.heading("Profile")
        out.table(gauges.profile_rows([record.profile]), figures=True)


def _print_log(out: Printer, files: TrialFiles) -> None:
    out.heading(f"End of the log: {one_line(str(files.log))}")
    try:
        lines = files.last_lines(LOG_LINES) or ["(empty)"]
    except OSError as error:
        lines = [f"(it cannot be read: {error.strerror})"]
    for line in as_a_terminal_shows("\n".join(lines)).split("\n"):
        out.line(shorten(line.expandtabs(), LOG_LINE_LENGTH), indent=2)

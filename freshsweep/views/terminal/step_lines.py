"""A trial's reports and metrics, as `show` prints them."""

import math
from collections.abc import Sequence

from freshsweep.model.record import Report, TrialRecord
from freshsweep.views.export import value_titles
from freshsweep.views.terminal.printer import Printer
from freshsweep.views.text import format_duration, format_size, format_value, one_line

MOST_ROWS = 20


def print_reports(out: Printer, record: TrialRecord, names: Sequence[str] | None) -> None:
    if not (reports := record.reports):
        return
    shown, count = _spread(reports), max(record.steps, len(reports))
    out.heading("Reports" if len(shown) == count else f"Reports ({len(shown)} of {count:,})")
    objectives = max(len(one.values or [one.value]) for one in shown)
    titles = list(map(one_line, value_titles(objectives, names)))
    figures: dict[str, list[tuple[float | None, str]]] = {
        "time": [(one.time_s, format_duration(one.time_s)) for one in shown],
        "host": [(one.host_bytes, format_size(one.host_bytes)) for one in shown],
        "GPU": [(one.gpu_bytes, format_size(one.gpu_bytes)) for one in shown],
    }
    known = {title: c for title, c in figures.items() if any(n is not None for n, _ in c)}
    rows = [["step", *titles, *known]]
    for index, report in enumerate(shown):
        values = list(map(format_value, report.values or [report.value]))
        values += [""] * (len(titles) - len(values))
        rows.append([str(report.step), *values, *(cells[index][1] for cells in known.values())])
    out.table(rows, header_rows=1, figures=True)


def print_metrics(out: Printer, record: TrialRecord) -> None:
    rows = []
    for name, points in record.metrics.items():
        numbers = [value for _, value in points if not math.isnan(value)] or [math.nan]
        figures = (points[0][1], points[-1][1], min(numbers), max(numbers))
        span = " to ".join(dict.fromkeys((str(points[0][0]), str(points[-1][0]))))
        rows.append([one_line(name), span, *map(format_value, figures)])
    if rows:
        out.heading("Metrics")
        titles = ["", "steps", "first", "last", "lowest", "highest"]
        out.table([titles, *rows], header_rows=1, figures=True)


def _spread(reports: Sequence[Report]) -> Sequence[Report]:
    """The first, the last, and those nearest to evenly spaced steps between them."""
    if len(reports) <= MOST_ROWS:
        return reports
    low, span = reports[0].step, reports[-1].step - reports[0].step
    places = {0, len(reports) - 1}
    for row in range(1, MOST_ROWS - 1):
        wanted = low + span * row // (MOST_ROWS - 1)
        free = (index for index in range(len(reports)) if index not in places)
        places.add(min(free, key=lambda index: abs(reports[index].step - wanted)))
    return [reports[index] for index in sorted(places)]

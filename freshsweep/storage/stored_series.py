"""A trial's reports and metrics as they are stored: thinned, in pages of JSON text.

A page maps a name to rows of `[index, step, value]`, where the index counts that name's points.
The rows of reports go on with the time, the host's bytes, the GPU's, and all objectives' values.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from optuna.trial import FrozenTrial

from freshsweep.model.record import Report

PAGE_PREFIX = "freshsweep.series."
REPORTS = ""
"""The name of the reports' series, which no metric can have."""
EMPTY_PAGE = "{}"
WHOLE = 1000
"""So many points of a series are all kept."""
_PER_DOUBLING = 250
_PAGE_CHARACTERS = 4000
_FIELDS = set(Report.model_fields)

SeriesRow = list[Any]
NamedRow = tuple[str, str]
"""A series' name, and a row as JSON."""


def is_kept(index: int) -> bool:
    """It depends on nothing that comes later, so what is stored is never rewritten."""
    return index < WHOLE or index % (1 << (index // _PER_DOUBLING).bit_length() - 1) == 0


def named_row(name: str, row: SeriesRow) -> NamedRow:
    return name, json.dumps(row, separators=(",", ":"))


def paged(rows: Iterable[NamedRow]) -> Iterator[list[NamedRow]]:
    """Each fits the smallest attribute that any storage has."""
    page: list[NamedRow] = []
    size = 0
    for row in rows:
        if size > _PAGE_CHARACTERS:
            yield page
            page, size = [], 0
        page.append(row)
        size += len(row[0]) + len(row[1])
    if page:
        yield page


def page_text(rows: Iterable[NamedRow]) -> str:
    by_name: dict[str, list[str]] = {}
    for name, row in rows:
        by_name.setdefault(name, []).append(row)
    return "{" + ",".join(f"{json.dumps(n)}:[{','.join(r)}]" for n, r in by_name.items()) + "}"


def page_keys(trial: FrozenTrial) -> list[str]:
    return [key for key in trial.system_attrs if str(key).startswith(PAGE_PREFIX)]


def series_of(trial: FrozenTrial) -> dict[str, list[SeriesRow]]:
    """In the order of their arrival. A row may be on two pages."""
    found: dict[str, dict[int, SeriesRow]] = {}
    keys = page_keys(trial) if trial.datetime_start else []  # Else they are another trial's.
    for key in sorted(keys, key=lambda key: (len(key), key)):
        for name, rows in json.loads(trial.system_attrs[key]).items():
            found.setdefault(name, {}).update((row[0], row) for row in rows)
    return {name: [rows[index] for index in sorted(rows)] for name, rows in found.items()}


def series_fields(trial: FrozenTrial) -> dict[str, Any]:
    """A record's `steps`, `reports` and `metrics`."""
    series, values = series_of(trial), trial.intermediate_values
    rows = series.pop(REPORTS, [])
    steps = rows[-1][0] + 1 if rows else 0
    reports = [_report(*row[1:]) for row in rows]
    if len(values) > steps or (values and rows[0][0]):
        reports = _completed(reports, values)
    return {
        "steps": max(steps, len(values)),
        "reports": reports,
        "metrics": {name: [(row[1], row[2]) for row in rows] for name, rows in series.items()},
    }


def _report(
    step: int,
    value: float,
    time_s: float | None = None,
    host: int | None = None,
    gpu: int | None = None,
    values: list[float] | None = None,
) -> Report:
    """A study may have millions. With one set of fields for all, each is a third of the size."""
    return Report.model_construct(
        _FIELDS,
        step=step,
        value=float(value),
        time_s=time_s,
        host_bytes=host,
        gpu_bytes=gpu,
        values=values,
    )


def _completed(reports: list[Report], values: Mapping[int, float]) -> list[Report]:
    """With the steps that only Optuna has: those from before format 2, or the very latest."""
    known, last = {report.step: report for report in reports}, len(values) - 1
    return [
        known.get(step) or _report(step, value)
        for index, (step, value) in enumerate(values.items())
        if is_kept(index) or index == last or step in known
    ]

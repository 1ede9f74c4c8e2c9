"""The data of the table of trials, which the page sorts and filters."""

import math
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NotRequired, TypedDict

from freshsweep.model import standings
from freshsweep.model.record import TrialRecord
from freshsweep.model.sweep import Sweep
from freshsweep.views import digest, gauges
from freshsweep.views.page.columns import distinct_labels
from freshsweep.views.page.failure_causes import FailureGroup
from freshsweep.views.text import (
    first_line,
    format_duration,
    format_size,
    format_value,
    one_line,
    shorten,
)

LONGEST_CELL = 36
LONGEST_KEY = 300
MOST_EXTRA_COLUMNS = 8

Cell = tuple[str, float | str | None] | str | int | None
"""The text, and what it sorts and is filtered by; only one of them where the other follows from it.

A key of None sorts last in both directions.
"""
ColumnKind = Literal["own", "value", "param", "attr", "metric", "memory"]


class Heading(TypedDict):
    name: str
    kind: ColumnKind
    aliases: list[str]
    """Other names in the filter."""
    unit: NotRequired[Literal["bytes", "seconds"]]
    hint: NotRequired[str]


class SortableTable(TypedDict):
    columns: list[Heading]
    rows: list[tuple[Cell, ...]]
    """Each begins with the trial's number and its outcome."""
    best: list[int]
    causes: list[list[int]]
    """The trials of each group of failures."""


def of(sweep: Sweep, failures: Sequence[FailureGroup]) -> SortableTable:
    records = sweep.records
    columns: list[Heading] = []
    cells: list[list[Cell]] = []

    def add(name: str, kind: ColumnKind, column: Iterable[Cell], *aliases: str) -> Heading:
        columns.append(
            Heading(name=one_line(name), kind=kind, aliases=list(map(one_line, aliases)))
        )
        cells.append(list(column))
        return columns[-1]

    def add_sizes(name: str, gauge: gauges.Gauge, *aliases: str) -> None:
        sizes = [gauge.read(record.memory) for record in records]
        if any(size is not None for size in sizes):
            heading = add(name, "memory", (_figure(size, format_size) for size in sizes), *aliases)
            heading.update({"unit": "bytes", "hint": gauge.label})

    add("trial", "own", (record.number for record in records), "number")
    add("outcome", "own", (_outcome(sweep, record) for record in records), "state")
    for index in range(len(sweep.directions)):
        values = [dict(enumerate(record.values or ())) for record in records]
        column = (_cell(own[index]) if index in own else None for own in values)
        aliases = [f"value {index}", f"values.{index}"] + ["value"] * (len(sweep.directions) == 1)
        add(digest.objective_name(sweep, index), "value", column, *aliases)
    if any(record.generation is not None for record in records):
        for name in ("generation", "member", "parent"):
            add(name, "own", (getattr(record, name) for record in records), f"population.{name}")
    add_sizes("peak", gauges.needed(record.memory for record in records), "memory")
    params = [record.params for record in records]
    for name in dict.fromkeys(name for own in params for name in own):
        add(name, "param", _column(name, params), f"params.{name}")
    times = (_figure(record.duration_s, format_duration) for record in records)
    add("time", "own", times, "duration")["unit"] = "seconds"
    latest = [{name: one[-1][1] for name, one in r.metrics.items() if one} for r in records]
    for name in _commonest(latest):
        add(name, "metric", _column(name, latest), f"metrics.{name}")["hint"] = "as last logged"
    attrs = [{k: v for k, v in r.user_attrs.items() if _is_brief(v)} for r in records]
    for name in _commonest(attrs):
        add(name, "attr", _column(name, attrs), f"user_attrs.{name}")["hint"] = "user attribute"
    for gauge in gauges.in_use(record.memory for record in records):
        add_sizes(gauge.label, gauge)
    add("remarks", "own", map(_remarks, records), "error")
    return SortableTable(
        columns=columns,
        rows=list(zip(*cells, strict=True)),
        best=[record.number for record in standings.best_trials(records, sweep.directions)],
        causes=[group.trials for group in failures],
    )


def _outcome(sweep: Sweep, record: TrialRecord) -> str:
    label = digest.outcome_label(record)
    return "unfinished" if label == "running" and not sweep.driver_alive else label


def _is_brief(value: object) -> bool:
    return isinstance(value, int | float) or (isinstance(value, str) and len(value) <= 100)


def _commonest(mappings: Sequence[Mapping[str, object]]) -> list[str]:
    counts = Counter(name for mapping in mappings for name in mapping)
    return [name for name, _ in counts.most_common(MOST_EXTRA_COLUMNS)]


def _column(name: str, mappings: Sequence[Mapping[str, object]]) -> list[Cell]:
    cells = [_cell(mapping[name]) if name in mapping else None for mapping in mappings]
    texts = sorted({cell for cell in cells if isinstance(cell, str)})
    brief: dict[Cell, Cell] = {
        text: (label, text[:LONGEST_KEY])
        for text, label in zip(texts, distinct_labels(texts, LONGEST_CELL), strict=True)
        if label != text
    }
    return [brief.get(cell, cell) for cell in cells]


def _cell(value: object) -> Cell:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return format_value(value)
    if isinstance(value, int) and abs(value) < 2**53:
        return value
    text = shorten(format_value(value), LONGEST_CELL)
    if isinstance(value, float) and math.isnan(value):
        return text, None
    return text, max(min(value, sys.float_info.max), -sys.float_info.max)  # JSON has no inf.


def _figure(value: float | None, format: Callable[[float | None], str]) -> Cell:
    return format(value), value and round(value, 3)


def _remarks(record: TrialRecord) -> Cell:
    remarks = [
        "violates a constraint" if digest.breaks_a_constraint(record) else "",
        f"retry of trial {record.retry_of}" if record.retry_of is not None else "",
        f"{record.attempts} attempts" if record.attempts > 1 else "",
        first_line(record.error),
        *(f"{finding.kind}: {finding.where}" for finding in record.findings if not finding.library),
    ]
    return shorten("; ".join(filter(None, remarks)), 300) or None

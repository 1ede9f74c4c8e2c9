"""Records as JSON and CSV, for other programs."""

import csv
import functools
import io
import json
import math
import re
from collections.abc import Mapping, Sequence

from pydantic import BaseModel, JsonValue

from freshsweep.model.record import Finding, Memory, Report, TrialRecord, Worker
from freshsweep.passwords import redact
from freshsweep.views.text import clean, first_line

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_FIRST_COLUMNS = {"number": int, "state": str, "outcome": str, "feasible": bool}
_RUN_COLUMNS = {"seed": int, "attempts": int, "duration_s": float}
_LATER_COLUMNS = {"predicted_bytes": int, "retry_of": int, "steps": int}
_POPULATION_COLUMNS = {"parent": int, "generation": int, "member": int}
_REPORT_COLUMNS = {"step": int, "value": float, "time_s": float}
_REPORT_COLUMNS |= {"host_bytes": int, "gpu_bytes": int}

Names = Sequence[str] | None
"""Those of the objectives, from `set_metric_names`."""
FlatTable = tuple[dict[str, type], list[dict[str, object]]]
"""The columns in their order, each with its type, and for each row the cells that it has."""


def to_json(items: Sequence[BaseModel], names: Names = None) -> str:
    """A strictly valid JSON list, in ASCII, ending in a newline."""
    listed = [plain(item) for item in items]
    for item, fields in zip(items, listed, strict=True):
        if names and isinstance(item, TrialRecord) and isinstance(fields, dict):
            fields["named_values"] = plain(item.values and _named(names, item.values))
    return json.dumps(listed, indent=2, allow_nan=False) + "\n"


def to_csv(records: Sequence[TrialRecord], names: Names = None, *, steps: bool = False) -> str:
    """It ends in a newline. What is unknown is an empty cell."""
    columns, rows = (step_table if steps else flat_table)(records, names)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows((_cell(row.get(column)) for column in columns) for row in rows)
    return text.getvalue()


def flat_table(records: Sequence[TrialRecord], names: Names = None) -> FlatTable:
    """One row for each trial, with the last of its reports and of each metric."""
    objectives = max((len(record.values or ()) for record in records), default=1)
    values = value_titles(objectives)
    params = sorted({f"params.{name}" for record in records for name in record.params})
    attrs = sorted({f"user_attrs.{name}" for record in records for name in record.user_attrs})
    worker = Worker.model_fields.items()
    columns: dict[str, type] = {
        **_FIRST_COLUMNS,
        **dict.fromkeys(values, float),
        **dict.fromkeys([*params, *attrs], object),
        **_RUN_COLUMNS,
        **dict.fromkeys(Memory.model_fields, int),
        **{f"worker.{name}": int if field.annotation is int else str for name, field in worker},
        **dict.fromkeys(("compute_dtype", "findings", "error", "log", "code"), str),
        **_LATER_COLUMNS,
        **{f"last_report.{name}": kind for name, kind in _REPORT_COLUMNS.items()},
        **dict.fromkeys((f"objectives.{name}" for name in names or ()), float),
        **dict.fromkeys(sorted({f"metrics.{n}" for r in records for n in r.metrics}), float),
        **_POPULATION_COLUMNS,
    }
    rows = [_flatten(r) | dict(zip(values, r.values or (), strict=False)) for r in records]
    for row, record in zip(rows, records, strict=True):
        row |= {f"objectives.{n}": v for n, v in _named(names, record.values).items()}
    return columns, rows


def step_table(records: Sequence[TrialRecord], names: Names = None) -> FlatTable:
    """One row for each value that was reported or logged."""
    columns = {"number": int, "source": str, "name": str, **_REPORT_COLUMNS}
    rows: list[dict[str, object]] = []
    for record in records:
        for report in record.reports:
            values = report.values or [report.value]
            row = {"number": record.number, "source": "report", **vars(report)}
            named = _named(value_titles(len(values), names), values)
            rows += [row | {"name": name, "value": value} for name, value in named.items()]
        for name, points in record.metrics.items():
            row = {"number": record.number, "source": "log", "name": name}
            rows += [row | {"step": step, "value": value} for step, value in points]
    return columns, rows


def value_titles(count: int, names: Names = None) -> Sequence[str]:
    """For so many values. The objectives' names serve only if there is a value for each."""
    if names and len(names) == count:
        return names
    return [f"values.{index}" for index in range(count)] if count > 1 else ["value"]


def _named(names: Names, values: Sequence[float] | None) -> dict[str, float]:
    return dict(zip(names or (), values or (), strict=False))


def plain(value: object, *, strict: bool = True, parents: tuple[int, ...] = ()) -> JsonValue:
    """A copy made of JSON's types, without passwords. Unless `strict`, NaN and infinities stay."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        # JSON has no such numbers. These strings are read back by float() and by Number().
        return json.dumps(value) if strict and not math.isfinite(value) else float(value)
    if isinstance(value, str):
        return _text(value)
    if isinstance(value, Report):  # There may be millions.
        fields = vars(value).items()
        return {n: plain(v, strict=strict) for n, v in fields if v is not None or n != "values"}
    if id(value) in parents:
        return "..."
    inner = functools.partial(plain, strict=strict, parents=(*parents, id(value)))
    if isinstance(value, Finding):
        return inner(value.model_dump())
    if isinstance(value, BaseModel):
        return {name: inner(field) for name, field in value}
    if isinstance(value, Mapping):
        return {_text(str(key)): inner(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return list(map(inner, sorted(value, key=repr)))
    if isinstance(value, list | tuple):
        return list(map(inner, value))
    if callable(tolist := getattr(value, "tolist", None)) and not isinstance(value, type):
        return inner(tolist())
    return _text(str(value))


def _text(text: str) -> str:
    """Strict parsers refuse a lone surrogate even as an escape, so it is spelled out."""
    return redact(text).encode("utf-8", "backslashreplace").decode()


def _flatten(record: TrialRecord) -> dict[str, object]:
    fields = (*_FIRST_COLUMNS, *_RUN_COLUMNS, *_LATER_COLUMNS, *_POPULATION_COLUMNS)
    row: dict[str, object] = {name: getattr(record, name) for name in fields}
    row |= {f"params.{name}": value for name, value in record.params.items()}
    row |= {f"user_attrs.{name}": value for name, value in record.user_attrs.items()}
    row |= dict(record.memory)
    if record.worker:
        row |= {f"worker.{name}": value for name, value in record.worker}
        row["worker.gpus"] = " ".join(record.worker.gpus) or None
    row["compute_dtype"] = record.profile.compute_dtype if record.profile else None
    row["findings"] = "; ".join(f"{one.kind}: {one.where}" for one in record.findings) or None
    row["error"] = first_line(record.error) or None
    row["log"] = record.log
    row["code"] = record.code
    if record.reports:
        row |= {f"last_report.{name}": value for name, value in record.reports[-1]}
    row |= {f"metrics.{name}": points[-1][1] for name, points in record.metrics.items() if points}
    return row


def _cell(value: object) -> str:
    if isinstance(value, float):
        return repr(float(value))
    if (content := plain(value)) is None:
        return ""
    text = clean(content) if isinstance(content, str) else json.dumps(content)
    formula = text.startswith("\t") or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if formula and not _NUMBER.fullmatch(text) else text

"""Records as JSON and CSV, for other programs."""

import csv
import io
import json
import math
import re
from collections.abc import Mapping, Sequence

from pydantic import BaseModel, JsonValue

from freshsweep.model.record import Finding, Memory, TrialRecord, Worker
from freshsweep.passwords import redact
from freshsweep.views.text import clean, first_line

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_FIRST_COLUMNS = ("number", "state", "outcome", "feasible")
_RUN_COLUMNS = ("seed", "attempts", "duration_s")


def to_json(items: Sequence[BaseModel]) -> str:
    """A strictly valid JSON list, in ASCII, ending in a newline."""
    return json.dumps([_plain(item) for item in items], indent=2, allow_nan=False) + "\n"


def to_csv(records: Sequence[TrialRecord]) -> str:
    """One row for each trial, ending in a newline. What is unknown is an empty cell."""
    objectives = max((len(record.values or ()) for record in records), default=1)
    values = [f"values.{index}" for index in range(objectives)] if objectives > 1 else ["value"]
    columns = [
        *_FIRST_COLUMNS,
        *values,
        *sorted({f"params.{name}" for record in records for name in record.params}),
        *sorted({f"user_attrs.{name}" for record in records for name in record.user_attrs}),
        *_RUN_COLUMNS,
        *Memory.model_fields,
        *(f"worker.{name}" for name in Worker.model_fields),
        *("compute_dtype", "findings", "error", "log", "code"),
    ]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    for record in records:
        row = _flatten(record) | dict(zip(values, record.values or (), strict=False))
        writer.writerow(_cell(row.get(column)) for column in columns)
    return text.getvalue()


def _plain(value: object, parents: tuple[int, ...] = ()) -> JsonValue:
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        # JSON has no such numbers. These strings are read back by float() and by Number().
        return float(value) if math.isfinite(value) else json.dumps(value)
    if isinstance(value, str):
        return _text(value)
    if id(value) in parents:
        return "..."
    parents = (*parents, id(value))
    if isinstance(value, Finding):
        return _plain(value.model_dump(), parents)
    if isinstance(value, BaseModel):
        return {name: _plain(field, parents) for name, field in value}
    if isinstance(value, Mapping):
        return {_text(str(key)): _plain(item, parents) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return [_plain(item, parents) for item in sorted(value, key=repr)]
    if isinstance(value, list | tuple):
        return [_plain(item, parents) for item in value]
    if callable(tolist := getattr(value, "tolist", None)) and not isinstance(value, type):
        return _plain(tolist(), parents)
    return _text(str(value))


def _text(text: str) -> str:
    """Strict parsers refuse a lone surrogate even as an escape, so it is spelled out."""
    return redact(text).encode("utf-8", "backslashreplace").decode()


def _flatten(record: TrialRecord) -> dict[str, object]:
    row: dict[str, object] = {n: getattr(record, n) for n in (*_FIRST_COLUMNS, *_RUN_COLUMNS)}
    row |= {f"params.{name}": value for name, value in record.params.items()}
    row |= {f"user_attrs.{name}": value for name, value in record.user_attrs.items()}
    row |= dict(record.memory)
    if record.worker:
        row |= {f"worker.{name}": value for name, value in record.worker}
        row["worker.gpus"] = " ".join(record.worker.gpus)
    row["compute_dtype"] = record.profile.compute_dtype if record.profile else None
    row["findings"] = "; ".join(f"{finding.kind}: {finding.where}" for finding in record.findings)
    row["error"] = first_line(record.error)
    row["log"] = record.log
    row["code"] = record.code
    return row


def _cell(value: object) -> str:
    if isinstance(value, float):
        return repr(float(value))
    plain = _plain(value)
    if plain is None:
        return ""
    text = clean(plain) if isinstance(plain, str) else json.dumps(plain)
    formula = text.startswith("\t") or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if formula and not _NUMBER.fullmatch(text) else text

"""What a tracker is told of a trial."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from optuna.trial import FrozenTrial

from freshsweep.model.record import TrialRecord
from freshsweep.orchestrator.tracking.deliveries import Ending, Point, TrackedTrial
from freshsweep.passwords import redact, redact_within
from freshsweep.storage.format import record_of

_ENDINGS: dict[str, Ending] = {
    "complete": "finished",
    "pruned": "finished",
    "skipped": "finished",
    "stopped": "killed",
}
_LONGEST_TEXT = 4000
_FACTS = ("seed", "attempts", "feasible", "retry_of", "parent", "generation", "code", "error")


def tracked(trial: FrozenTrial, sweep: str, metric_names: Sequence[str] | None) -> TrackedTrial:
    record = record_of(trial)
    ended = trial.datetime_complete.timestamp() if trial.datetime_complete else 0.0
    started = trial.datetime_start.timestamp() if trial.datetime_start else ended
    outcome = record.outcome or "failed"
    facts = {"sweep": sweep, "trial": record.number, "outcome": outcome}
    facts |= {name: value for name in _FACTS if (value := getattr(record, name)) is not None}
    facts |= {f"user_attrs.{name}": value for name, value in record.user_attrs.items()}
    results = _results(record)
    names = list(map(_text, metric_names or ()))
    last_start = record.history[-1].started if record.history else started
    curves = _curves(record, names, last_start, ended)
    for name, points in record.metrics.items():
        name = _text(name)
        name = f"log/{name}" if name in results or name in curves else name
        curves[name] = [Point(step, value, ended) for step, value in points]
    for name, value in zip(names, _values(record), strict=False):
        if name not in curves:
            results.setdefault(name, value)
    return TrackedTrial(
        number=record.number,
        ending=_ENDINGS.get(outcome, "failed"),
        started=started,
        ended=ended,
        params=_simple(record.params),
        facts=_simple(facts),
        results=results,
        curves=curves,
    )


def _values(record: TrialRecord) -> list[float]:
    """Optuna also gives a value to a trial that was cut short: its last report."""
    return (record.values or []) if record.outcome in ("complete", "pruned") else []


def _results(record: TrialRecord) -> dict[str, float]:
    values = _values(record)
    figures = {f"values.{at}" if values[1:] else "value": one for at, one in enumerate(values)}
    measured = {f"memory/{name}": size for name, size in record.memory}
    measured["duration_s"] = record.duration_s
    return figures | {name: one for name, one in measured.items() if one is not None}


def _curves(
    record: TrialRecord, names: Sequence[str], started: float, ended: float
) -> dict[str, list[Point]]:
    curves: dict[str, list[Point]] = {}
    for report in record.reports:
        time = ended if report.time_s is None else started + report.time_s
        values = report.values or [report.value]
        labels = [f"report.{at}" for at in range(len(values))] if values[1:] else ["report"]
        labels = [f"report/{name}" for name in names] if len(names) == len(values) else labels
        for name, value in (
            *zip(labels, values, strict=True),
            ("memory/host_bytes", report.host_bytes),
            ("memory/gpu_bytes", report.gpu_bytes),
        ):
            if value is not None:
                curves.setdefault(name, []).append(Point(report.step, value, time))
    return curves


def _simple(values: Mapping[str, Any]) -> dict[str, Any]:
    return {_text(str(name)): _as_json(value) for name, value in values.items()}


def _as_json(value: Any) -> Any:
    """A study in memory may hold any object, which a sender could not unpickle."""
    try:
        value = json.loads(json.dumps(value, default=_stand_in))
    except (TypeError, ValueError):  # Keys that are no text, or a cycle.
        value = str(value)
    if isinstance(value, str):
        return _text(value)
    value = redact_within(value)
    return value if len(text := json.dumps(value)) <= _LONGEST_TEXT else _text(text)


def _stand_in(value: object) -> object:
    tolist = None if isinstance(value, type) else getattr(value, "tolist", None)
    return tolist() if callable(tolist) else str(value)


def _text(text: str) -> str:
    """A long one keeps both ends, as an error needs."""
    text = redact(text).encode(errors="backslashreplace").decode().replace("\0", "\\x00")
    half = _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]} ... {text[-half:]}"

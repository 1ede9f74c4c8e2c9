"""The part of `status` that is about this moment: running trials, time left, and requests."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from freshsweep.model.record import TrialRecord
from freshsweep.model.sweep import AnySweep
from freshsweep.views import digest
from freshsweep.views.text import (
    format_duration,
    format_numbers,
    format_params,
    format_size,
    format_values,
    one_line,
)

if TYPE_CHECKING:
    from freshsweep.storage.notices.glimpse import Glimpse
    from freshsweep.storage.notices.requests import SweepRequest


@dataclass(frozen=True)
class StatusNotices:
    """What a study holds for `status` beside its trials."""

    glimpse: Glimpse | None = None
    requests: list[SweepRequest] = field(default_factory=list)
    verdict: str | None = None

    def _current(self, sweep: AnySweep) -> Glimpse | None:
        started = sweep.driver.started if sweep.driver and sweep.driver_alive else None
        return self.glimpse if self.glimpse and self.glimpse.driver_started == started else None

    def time_left(self, sweep: AnySweep) -> str | None:
        glimpse = self._current(sweep)
        if glimpse is None or glimpse.ends is None:
            return None
        return format_duration(round(max(glimpse.ends - time.time(), 0)))

    def waiting_requests(self) -> list[str]:
        return [
            f"{one.action.removesuffix('_trial')} {format_numbers(one.numbers)}"
            + format_params(one.values)
            for one in self.requests
        ]

    def running_table(self, sweep: AnySweep, records: list[TrialRecord]) -> list[list[str]]:
        """With its headings. A column that is empty is left out."""
        glimpse = self._current(sweep)
        memory = glimpse.memory if glimpse else {}
        rows = [_cells(sweep, one, *memory.get(one.number, (None, None))) for one in records]
        headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
        return [headings, *([row[heading] for heading in headings] for row in rows)]


def _cells(
    sweep: AnySweep, record: TrialRecord, host: int | None, gpu: int | None
) -> dict[str, str]:
    step, value = _latest(record)
    cells = {"": f"trial {record.number}"}
    for name, count in (("generation", record.generation), ("step", step)):
        cells[name] = "" if count is None else f"{count:,}"
    cells |= {f"latest {digest.objective_names(sweep)}": value, "time": "", "GPU": "", "host": ""}
    is_running = sweep.driver_alive and record.history and record.history[-1].end is None
    if is_running:
        cells["time"] = format_duration(round(max(time.time() - record.history[-1].started, 0)))
        cells |= {name: format_size(size) for name, size in (("GPU", gpu), ("host", host)) if size}
    is_queued = sweep.driver_alive and record.seed is not None and not is_running
    where = "waits for room" if is_queued else _place(record)
    return cells | {"where": where, "parameters": format_params(record.params)}


def _latest(record: TrialRecord) -> tuple[int | None, str]:
    """Its last report, or else the first two names that it has logged."""
    if record.reports:
        last = record.reports[-1]
        return last.step, format_values(last.values or [last.value])
    latest = {name: points[-1] for name, points in record.metrics.items() if points}
    shown = {name: value for name, (_, value) in list(latest.items())[:2]}
    return max((step for step, _ in latest.values()), default=None), format_params(shown)


def _place(record: TrialRecord) -> str:
    words = []
    if worker := record.worker:
        words = [worker.node, *[f"GPU {','.join(worker.gpus)}"] * bool(worker.gpus)]
    return one_line(", ".join(words + [f"attempt {record.attempts}"] * (record.attempts > 1)))

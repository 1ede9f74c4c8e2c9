"""The `growth` finding: how fast a trial's memory rises, where that ends, and what holds it."""

import math

from freshsweep.config import Settings
from freshsweep.model.record import Finding, MemoryKind
from freshsweep.model.units import format_bytes
from freshsweep.orchestrator.decide.memory_trend import Climb, MemoryTrend
from freshsweep.storage.stored_series import REPORTS
from freshsweep.wire.attempt_result import Result
from freshsweep.wire.calls import Reading, Rising, Suspect

_MOST_TRENDS = 8
_ENOUGH_REPORTS = 5
# Where no variable has gained objects, it takes more to rule out chance and the allocators' moods.
_SURE_RISES = 4
_SURE_BYTES = 64 << 20
_NAMES: dict[MemoryKind, str] = {"gpu": "GPU memory", "host": "host memory"}
_ADVICE = {
    "graph": "Keep loss.item() or tensor.detach() instead, and evaluate under torch.no_grad().",
    "optimizer": "An optimizer holds its model's weights and gradients too. Keep only the score,"
    " and save the rest in freshsweep.trial_dir().",
    "data": "Keep only what you need of it, or save it in freshsweep.trial_dir().",
}
_NO_SUSPECT = (
    "No variable was seen to hold it. Look for a list or a cache that is added to each time, and"
    " for a loss that is kept or summed without .item()."
)


class GrowthWatch:
    """One attempt's. It is in the driver, so that it outlasts a trial that is killed."""

    def __init__(self) -> None:
        self._trends = {REPORTS: MemoryTrend()}
        self._risings: dict[MemoryKind, Rising] = {}

    def add(self, series: str, step: int, reading: Reading) -> None:
        if series not in self._trends and len(self._trends) < _MOST_TRENDS:
            self._trends[series] = MemoryTrend()
        if trend := self._trends.get(series):
            trend.add(step, reading)

    def hear(self, rising: Rising) -> None:
        self._risings[rising.memory] = rising

    def findings(self, result: Result, settings: Settings) -> list[Finding]:
        trend = self._trends[REPORTS]
        if trend.count < _ENOUGH_REPORTS:
            trend = max(self._trends.values(), key=lambda one: one.count)
        found: dict[str, Finding] = {}
        for memory, name in _NAMES.items():
            rising = self._risings.get(memory) or Rising(memory, None, None)
            suspect = rising.suspect
            if (climb := trend.climb(memory)) and _is_sure(climb, rising):
                where = suspect.where if suspect else name
                detail = (
                    f"The trial's {name} grows by {format_bytes(climb.rate)} a {climb.unit}"
                    f"{_outlook(climb, rising, result, settings)}. {_blame(suspect)}"
                )
                finding = Finding(
                    kind="growth", where=where, bytes=round(climb.rate), detail=detail
                )
                found.setdefault(where, finding)
        return list(found.values())


def _is_sure(climb: Climb, rising: Rising) -> bool:
    if rising.suspect and rising.suspect.has_gained_objects:
        return True
    is_exact = climb.memory == "gpu" and not rising.is_from_outside
    return climb.rises >= _SURE_RISES and (is_exact or climb.total >= _SURE_BYTES)


def _outlook(climb: Climb, rising: Rising, result: Result, settings: Settings) -> str:
    def at(position: int) -> str:
        return f"{climb.unit} {position:,}" + " (counting from 0)" * (climb.unit != "step")

    reached = f", to {format_bytes(climb.size)} at {at(climb.position)}"
    if result.outcome == "oom" and (result.exhausted or "").startswith(climb.memory):
        return f"{reached}, after which it ran out"
    peaks, on_gpu = result.measured.memory, climb.memory == "gpu"
    cap = settings.gpu_memory if on_gpu else settings.host_memory
    if not (room := min(filter(None, (cap, rising.room_bytes)), default=None)):
        return reached
    peak = max(
        climb.size, (peaks.gpu_peak_allocated_bytes if on_gpu else peaks.host_peak_bytes) or 0
    )
    limit = f"{climb.memory}_memory" if room == cap else "the card" if on_gpu else "the host"
    if on_gpu and room != cap:  # CUDA's context takes its share.
        process, reserved = peaks.gpu_peak_process_bytes, peaks.gpu_peak_reserved_bytes
        peak += max(0, process - reserved) if process and reserved else 0
    full = climb.position + max(1, math.ceil((room - peak) / climb.rate))
    return (
        f"{reached}. At that rate {limit} ({format_bytes(room)}) is full at {climb.unit} {full:,}"
    )


def _blame(suspect: Suspect | None) -> str:
    if suspect is None:
        return _NO_SUSPECT
    return f"It is held by {suspect.name}, which keeps {suspect.keeps}. {_ADVICE[suspect.kind]}"

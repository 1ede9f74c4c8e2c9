"""Whether an attempt's memory rises from step to step, or from fold to fold."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from freshsweep.model.record import MemoryKind
from freshsweep.wire.calls import BYTES_A_REPORT, Reading

Unit = Literal["step", "fold", "report"]

_MOST_POINTS = 256
_LEVELS = 16
"""A rise is a gain of this fraction of the whole."""
_LEAST_BYTES: dict[MemoryKind, int] = {"gpu": 4 << 20, "host": 16 << 20}


class _Sample(NamedTuple):
    place: int
    step: int
    size: int


@dataclass(frozen=True)
class Climb:
    memory: MemoryKind
    unit: Unit
    rate: float
    """Bytes for each unit."""
    total: int
    rises: int
    position: int
    """The last step, fold or report."""
    size: int
    """The memory by then."""


class _Floor:
    """The least memory in each stretch of a trial. Stretches double, so it stays small."""

    def __init__(self) -> None:
        self.samples: list[_Sample] = []
        self._width = 1

    def add(self, place: int, step: int, size: int) -> None:
        samples = self.samples
        if not samples or samples[-1].place // self._width != place // self._width:
            samples.append(_Sample(place, step, size))
        elif size < samples[-1].size:
            samples[-1] = _Sample(place, step, size)
        if len(samples) > _MOST_POINTS:
            self.samples, self._width = [], 2 * self._width
            for sample in samples:
                self.add(*sample)


class MemoryTrend:
    """Of the readings that are taken at one place in a trial's loop."""

    def __init__(self) -> None:
        self.count = 0
        self._fold = 0
        self._first_step = self._step = 0
        self._is_in_order = True
        self._sizes: dict[MemoryKind, int] = {}
        self._floors = {memory: (_Floor(), _Floor()) for memory in _LEAST_BYTES}

    def add(self, step: int, reading: Reading) -> None:
        if not self.count:
            self._first_step = step
        elif step < self._step:
            self._is_in_order = False
            self._fold += step <= self._first_step
        self._step = step
        sizes: dict[MemoryKind, int | None] = {"host": reading[1], "gpu": reading[2]}
        for memory, size in sizes.items():
            if size is not None:
                self._sizes[memory] = size
                by_report, by_fold = self._floors[memory]
                by_report.add(self.count, step, size)
                by_fold.add(self._fold, step, size)
        self.count += 1

    def climb(self, memory: MemoryKind) -> Climb | None:
        by_report, by_fold = self._floors[memory]
        least = _LEAST_BYTES[memory] + BYTES_A_REPORT * self.count * (memory == "host")
        unit: Unit = "fold"
        if not (marks := _steady_rise(by_fold.samples, least)):
            if not (marks := _steady_rise(by_report.samples, least)):
                return None
            unit = "step" if self._is_in_order and marks[1].step < marks[-1].step else "report"
        first, last = marks[1], marks[-1]  # The first stretch may be part of a longer one.
        span = last.step - first.step if unit == "step" else last.place - first.place
        position = {"step": self._step, "fold": self._fold, "report": self.count - 1}[unit]
        rate, total = (last.size - first.size) / span, last.size - marks[0].size
        return Climb(memory, unit, rate, total, len(marks) - 1, position, self._sizes[memory])


def _steady_rise(samples: Sequence[_Sample], least: int) -> list[_Sample]:
    """The points at which memory rose for good, if it did so at a steady pace up to the end."""
    lows = list(itertools.accumulate((sample.size for sample in reversed(samples)), min))
    floor = [one._replace(size=low) for one, low in zip(samples, reversed(lows), strict=True)]
    count = len(samples)
    for start in sorted({0, 1, count // 4, count // 2}):  # What comes before it is warm-up.
        window = floor[start:]
        if len(window) < 3 or (total := window[-1].size - window[0].size) < least:
            continue
        # Noise, and memory that is freed after each epoch, have been as high before.
        early = sorted(sample.size for sample in samples[: start + len(window) // 4 + 1])
        if window[len(window) * 3 // 4].size - early[len(early) * 3 // 4] < total / 4:
            continue
        marks = [window[0]]
        for sample in window:
            if sample.size - marks[-1].size >= total / _LEVELS:
                marks.append(sample)
        if len(marks) > (2 if start < 2 else 4) and _keeps_pace(marks, window[-1].place):
            return marks
    return []


def _keeps_pace(marks: Sequence[_Sample], end: int) -> bool:
    pairs = list(itertools.pairwise(marks))
    gaps = [later.place - earlier.place for earlier, later in pairs]
    total = marks[-1].size - marks[0].size
    largest = max(later.size - earlier.size for earlier, later in pairs)
    if largest > total * (0.56 if len(pairs) == 2 else 0.45) or max(gaps) > 0.6 * sum(gaps):
        return False  # Something was made once.
    if end - marks[-1].place > 1.25 * max(gaps):
        return False  # It has levelled off.
    late = marks[-1 - max(1, len(pairs) // 4)]
    return (marks[-1].size - late.size) / (marks[-1].place - late.place) >= 0.65 * total / sum(gaps)

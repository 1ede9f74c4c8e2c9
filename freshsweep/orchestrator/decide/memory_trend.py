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
_FEWEST_RISES, _MANY_RISES = 2, 4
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
    count = len(samples)
    if count < 3:
        return []
    for tried, fewest in ((samples, _FEWEST_RISES), (_without_jump(samples), _MANY_RISES)):
        for start in sorted({0, 1, count // 4, count // 2}):  # What comes before it is warm-up.
            marks = _marks(tried, start, least)
            if len(marks) > (fewest if start < 2 else _MANY_RISES) and _keeps_pace(marks, tried):
                return marks
    return []


def _lows(samples: Sequence[_Sample]) -> list[int]:
    """For each sample, what memory has not fallen below since."""
    return list(itertools.accumulate((sample.size for sample in reversed(samples)), min))[::-1]


def _without_jump(samples: Sequence[_Sample]) -> list[_Sample]:
    """Something large that was made once would hide a slow rise."""
    lows = _lows(samples)
    at = max(range(1, len(lows)), key=lambda index: lows[index] - lows[index - 1])
    if (jump := lows[at] - lows[at - 1]) < (lows[-1] - lows[0]) / 3:
        return list(samples)
    return [*samples[:at], *(one._replace(size=one.size - jump) for one in samples[at:])]


def _marks(samples: Sequence[_Sample], start: int, least: int) -> list[_Sample]:
    floor = [s._replace(size=low) for s, low in zip(samples, _lows(samples), strict=True)][start:]
    if (total := floor[-1].size - floor[0].size) < least:
        return []
    # Noise, and memory that is freed after each epoch, have been as high before.
    early = sorted(sample.size for sample in samples[: start + len(floor) // 4 + 1])
    if floor[len(floor) * 3 // 4].size - early[len(early) * 3 // 4] < total / 4:
        return []
    marks = [floor[0]]
    for sample in floor:
        if sample.size - marks[-1].size >= total / _LEVELS:
            marks.append(sample)
    return marks


def _keeps_pace(marks: Sequence[_Sample], samples: Sequence[_Sample]) -> bool:
    def pace(first: int, last: int) -> float:
        return (marks[last].size - marks[first].size) / (marks[last].place - marks[first].place)

    pairs = list(itertools.pairwise(marks))
    gaps = [later.place - earlier.place for earlier, later in pairs]
    largest = max(later.size - earlier.size for earlier, later in pairs)
    share = largest / (marks[-1].size - marks[0].size)
    if share > (0.56 if len(pairs) == 2 else 0.45) or max(gaps) > 0.6 * sum(gaps):
        return False  # Something was made once.
    if samples[-1].place + 1 - marks[-1].place > 1.25 * max(gaps):
        return False  # It has levelled off.
    middle, late = len(pairs) // 2, -1 - max(1, len(pairs) // 4)
    return pace(middle, -1) >= 0.8 * pace(0, middle) and pace(late, -1) >= 0.65 * pace(0, -1)
